// Formatting, and small string helpers.
#include "base/text.hpp"

#include <fmt/format.h>

namespace millpond::detail {

std::string format_text(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string_view trimmed(std::string_view input) {
  const auto blank = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  while (!input.empty() && blank(input.front())) input.remove_prefix(1);
  while (!input.empty() && blank(input.back())) input.remove_suffix(1);
  return input;
}

std::string lower_case(std::string_view input) {
  std::string result{input};
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

std::string quote(std::string_view input) {
  constexpr std::size_t kLongest = 48;
  std::string result = "'";
  for (const char c : input.substr(0, kLongest)) {
    if (c >= ' ' && c <= '~') {
      result += c;
    } else {
      result += text("\\x{:02x}", static_cast<unsigned char>(c));
    }
  }
  return result + (input.size() > kLongest ? "...'" : "'");
}

}  // namespace millpond::detail
