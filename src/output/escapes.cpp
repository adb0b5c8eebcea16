// The escapes of traces and metrics.
#include "output/escapes.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>

#include "base/text.hpp"

namespace millpond::detail {
namespace {

// Begins a field in which any byte may be escaped.
constexpr std::string_view kMark = "\\x00";

std::string with_each(std::string words, std::string_view old, std::string_view fresh) {
  for (std::size_t at = 0; (at = words.find(old, at)) != std::string::npos; at += fresh.size()) {
    words.replace(at, old.size(), fresh);
  }
  return words;
}

/// Every \xNN in the result stands for one byte.
std::string with_escapes(std::string words) {
  return without_controls(with_each(std::move(words), "\\x", "\\x5cx"));
}

bool starts_formula(std::string_view cell) {
  // East Asian spreadsheets take the full-width forms too.
  constexpr std::array<std::string_view, 8> kSigns{"=",      "+",      "-",      "@",
                                                   "\uFF1D", "\uFF0B", "\uFF0D", "\uFF20"};
  cell.remove_prefix(std::min(cell.find_first_not_of(" \""), cell.size()));
  return std::ranges::any_of(kSigns, [&](std::string_view sign) { return cell.starts_with(sign); });
}

/// A spreadsheet that expects semicolons starts a cell at each, whatever the quotes say.
bool has_formula(std::string_view words) {
  for (std::size_t start = 0; !starts_formula(words.substr(start));) {
    start = words.find(';', start) + 1;
    if (start == 0) return false;
  }
  return true;
}

std::string unquoted_field(std::string_view words) {
  std::string field = with_escapes(std::string{words});
  const bool needs_mark = has_formula(words) || field.starts_with(kMark) ||
                          field.find("\\x5c") != std::string::npos ||
                          field.find("\\xc2") != std::string::npos;
  return needs_mark ? std::string{kMark} + with_each(std::move(field), ";", "\\x3b") : field;
}

/// Unless `any_byte`, only controls were escaped, so \x41 is those four characters.
std::string without_escapes(std::string_view field, bool any_byte) {
  std::string words;
  while (!field.empty()) {
    unsigned char code = 0;
    const char* at = std::to_address(field.begin());
    const bool is_escape = field.size() >= 4 && field.starts_with("\\x") &&
                           std::from_chars(at + 2, at + 4, code, 16).ptr == at + 4 &&
                           (any_byte || code < ' ' || code == 0x7f);
    words += is_escape ? static_cast<char>(code) : field.front();
    field.remove_prefix(is_escape ? 4 : 1);
  }
  return words;
}

}  // namespace

std::string trace_field(std::string_view words) {
  return '"' + with_each(unquoted_field(words), "\"", "\"\"") + '"';
}

std::string words_in_trace_field(std::string_view field) {
  if (field.starts_with(kMark)) {
    // The first release had no mark, and its tags may begin in the same way.
    std::string words = without_escapes(field.substr(kMark.size()), true);
    if (unquoted_field(words) == field) return words;
  }
  return without_escapes(field, false);
}

std::string label_value(std::string_view words) {
  const std::string value = with_each(with_escapes(std::string{words}), "\\x0a", "\n");
  return with_each(with_each(with_each(value, "\\", "\\\\"), "\"", "\\\""), "\n", "\\n");
}

}  // namespace millpond::detail
