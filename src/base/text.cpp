// Formatting, and small string helpers.
#include "base/text.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>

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

std::string valid_utf8(std::string_view input) {
  std::string result;
  while (!input.empty()) {
    const auto first = static_cast<unsigned char>(input.front());
    const auto length = static_cast<std::size_t>(first < 0x80 ? 1 : std::countl_one(first));
    std::uint32_t code = length == 1 ? first : first & (0xFFU >> length);
    bool valid = first < 0x80 || (length >= 2 && length <= 4 && length <= input.size());
    for (std::size_t i = 1; valid && i < length; ++i) {
      const auto next = static_cast<unsigned char>(input[i]);
      valid = next >> 6U == 2;
      code = code << 6U | (next & 63U);
    }
    constexpr std::array<std::uint32_t, 5> kLeast{0, 0, 0x80, 0x800, 0x10000};
    valid = valid && code >= kLeast.at(length) && code <= 0x10FFFF && code >> 11U != 0xD800 >> 11U;
    result += valid ? input.substr(0, length) : "\uFFFD";
    input.remove_prefix(valid ? length : 1);
  }
  return result;
}

std::string without_controls(std::string_view input) {
  std::string result;
  for (std::size_t i = 0; i < input.size(); ++i) {
    const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(input[at]); };
    if (byte(i) == 0xC2 && i + 1 < input.size() && byte(i + 1) >> 5U == 4) {
      result += text("\\xc2\\x{:02x}", byte(++i));
    } else if (byte(i) < 0x20 || byte(i) == 0x7F) {
      result += text("\\x{:02x}", byte(i));
    } else {
      result += input[i];
    }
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
