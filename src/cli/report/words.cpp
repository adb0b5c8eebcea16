// Words names, times and numbers.
#include "cli/report/words.hpp"

#include "base/text.hpp"
#include "base/units.hpp"

namespace millpond::cli {
namespace {

using detail::text;

/// The bytes in the first character, or 0 if it should not reach a terminal.
std::size_t harmless_length(std::string_view input) {
  const auto lead = static_cast<unsigned char>(input.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return lead >= ' ' && lead != 0x7f ? 1 : 0;
  if (length == 1 || length > 4 || length > input.size()) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char c : input.substr(1, length - 1)) {
    if ((static_cast<unsigned char>(c) & 0xc0U) != 0x80) return 0;
    code = code << 6U | (static_cast<unsigned char>(c) & 0x3fU);
  }
  constexpr std::array<char32_t, 5> kLeast{0, 0, 0xa0, 0x800, 0x10000};  // Below 0xa0 are controls.
  const auto within = [&](char32_t first, char32_t last) { return code >= first && code <= last; };
  const bool reorders = within(0x2028, 0x202e) || within(0x2066, 0x2069);
  return within(kLeast[length], 0x10ffff) && !within(0xd800, 0xdfff) && !reorders ? length : 0;
}

}  // namespace

std::string printable(std::string_view input, std::size_t most) {
  std::string result;
  for (; !input.empty() && most != 0; --most) {
    const std::size_t length = harmless_length(input);
    result += length != 0 ? std::string{input.substr(0, length)}
                          : text("\\x{:02x}", static_cast<unsigned char>(input.front()));
    input.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return input.empty() ? result : result + "...";
}

std::string tag_label(const TagShare& share) {
  if (share.others) return "other tags";
  return share.name.empty() ? "untagged" : '"' + printable(share.name, 80) + '"';
}

std::string frame_label(const detail::StackFrame& frame) {
  constexpr std::size_t kLongestPath = 60;
  std::string_view file = frame.file;
  std::string_view lead;
  // A long path loses whole folders from its start.
  while (file.size() > kLongestPath && file.find('/') != std::string_view::npos) {
    file.remove_prefix(file.find('/') + 1);
    lead = ".../";
  }
  const std::string function = printable(frame.function, 80);
  if (file.empty()) return function.empty() ? "an unknown function" : function;
  return text("{}{}{}{}", lead, printable(file), frame.line != 0 ? text(":{}", frame.line) : "",
              function.empty() ? "" : " in " + function);
}

std::string site_label(const StackShare& share, const StackTable& table) {
  if (share.others) return "other sites";
  const StackTable::Site& site = table.site(share.name);
  return (site.frame != 0 ? frame_label(table.frame(site.frame)) : "no stack recorded") +
         (site.backward ? " (backward)" : "");
}

std::string duration(double seconds) {
  if (seconds < 0.9995) return text("{:.3g} ms", seconds * 1000);
  if (seconds < 60) return text("{:.3g} s", seconds);
  const auto whole = static_cast<std::uint64_t>(seconds);
  if (whole < 3600) return text("{} min {:02} s", whole / 60, whole % 60);
  return text("{} h {:02} min", whole / 3600, whole / 60 % 60);
}

std::string when(const Digest& digest, double t) {
  return digest.has_clock ? duration(t) : text("{} {:.0f}", digest.torch ? "entry" : "line", t);
}

std::string span_of(const Digest& digest) {
  const bool opened_late = digest.begin > digest.end / 100 && digest.begin < digest.end;
  return opened_late ? text("from {} to {}", when(digest, digest.begin), when(digest, digest.end))
                     : when(digest, digest.end);
}

std::string bounds_of(const Digest& digest) {
  const std::optional<Bytes>& limit = digest.header.limit_bytes;
  const std::string option = limit ? "limit " + detail::format_size(*limit) : "";
  if (!digest.cap) return limit ? option : "no limit";
  return text("{}{}capped{} by its framework", option, limit ? ", " : "",
              *digest.cap != 0 ? " at " + detail::format_size(*digest.cap) : "");
}

std::string percent(double part, double whole) {
  return text("{:.1f}%", whole == 0 ? 0 : 100 * part / whole);
}

std::string percent(std::uint64_t part, std::uint64_t whole) {
  return percent(static_cast<double>(part), static_cast<double>(whole));
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace millpond::cli
