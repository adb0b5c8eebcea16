// Formatting and throwing. The formatter is compiled once, in text.cpp.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "base/private_api.hpp"
#include "millpond/error.hpp"

namespace millpond::detail {

MILLPOND_PRIVATE std::string format_text(fmt::string_view pattern, fmt::format_args arguments);

template <typename... Args>
std::string text(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_text(pattern, fmt::make_format_args(arguments...));
}

template <typename... Args>
[[noreturn, gnu::cold]] void fail(ErrorCode code, fmt::format_string<const Args&...> pattern,
                                  const Args&... arguments) {
  throw Error{code, format_text(pattern, fmt::make_format_args(arguments...))};
}

MILLPOND_PRIVATE std::string_view trimmed(std::string_view input);
MILLPOND_PRIVATE std::string lower_case(std::string_view input);

/// With U+FFFD for each byte that is not part of a UTF-8 character.
MILLPOND_PRIVATE std::string valid_utf8(std::string_view input);
/// With \xNN for each control character, and for the bytes of each in U+0080 to U+009F.
std::string without_controls(std::string_view input);

/// Quotes someone's input for a message: short, and with no control characters.
MILLPOND_PRIVATE std::string quote(std::string_view input);

}  // namespace millpond::detail
