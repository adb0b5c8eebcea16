// Sizes and durations as people write them.
#include "base/units.hpp"

#include <array>
#include <span>

#include "base/text.hpp"

namespace millpond::detail {
namespace {

struct Unit {
  std::string_view name;
  std::uint64_t scale;
};

constexpr Bytes kTiB = kGiB * kKiB;
constexpr std::array<std::string_view, 7> kBinaryNames{"B",   "KiB", "MiB", "GiB",
                                                       "TiB", "PiB", "EiB"};

constexpr auto kSizeUnits = std::to_array<Unit>({
    {"", 1},
    {"b", 1},
    {"k", kKiB},
    {"ki", kKiB},
    {"kib", kKiB},
    {"kb", 1'000},
    {"m", kMiB},
    {"mi", kMiB},
    {"mib", kMiB},
    {"mb", 1'000'000},
    {"g", kGiB},
    {"gi", kGiB},
    {"gib", kGiB},
    {"gb", 1'000'000'000},
    {"t", kTiB},
    {"ti", kTiB},
    {"tib", kTiB},
    {"tb", 1'000'000'000'000},
});

constexpr auto kTimeUnits = std::to_array<Unit>({{"ms", 1}, {"s", 1'000}, {"min", 60'000}});

std::optional<std::uint64_t> scaled(const Quantity& quantity, std::span<const Unit> units,
                                    long double most) {
  for (const Unit& unit : units) {
    if (unit.name != quantity.unit) continue;
    const long double value = quantity.number * static_cast<long double>(unit.scale);
    if (!(value <= most)) return std::nullopt;
    const auto whole = static_cast<std::uint64_t>(value + 0.5L);  // NOLINT(*-incorrect-roundings)
    // A fraction of the smallest unit is a forgotten unit: "limit=0.8".
    if (unit.scale == 1 && static_cast<long double>(whole) != value) return std::nullopt;
    return whole;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Quantity> parse_quantity(std::string_view input) {
  // By hand, because strtold follows the locale and takes signs, exponents and "nan".
  input = trimmed(input);
  long double digits = 0;
  long double divisor = 1;
  bool any_digit = false;
  bool in_fraction = false;
  for (; !input.empty(); input.remove_prefix(1)) {
    const char c = input.front();
    if (c == '.' && !in_fraction) {
      in_fraction = true;
    } else if (c >= '0' && c <= '9') {
      any_digit = true;
      digits = digits * 10 + (c - '0');
      if (in_fraction) divisor *= 10;
    } else {
      break;
    }
  }
  if (!any_digit) return std::nullopt;
  return Quantity{digits / divisor, lower_case(trimmed(input))};
}

std::optional<Bytes> parse_size(std::string_view input) {
  const auto quantity = parse_quantity(input);
  return quantity ? scaled(*quantity, kSizeUnits, 0x1p62L) : std::nullopt;
}

std::optional<std::chrono::milliseconds> parse_duration(std::string_view input) {
  constexpr long double kYear = 365 * 24 * 3600e3L;  // Keeps deadlines far from overflow.
  const auto quantity = parse_quantity(input);
  if (!quantity) return std::nullopt;
  if (quantity->number == 0 && quantity->unit.empty()) return std::chrono::milliseconds{0};
  const auto count = scaled(*quantity, kTimeUnits, kYear);
  if (!count) return std::nullopt;
  return std::chrono::milliseconds{*count};
}

std::string format_size(Bytes bytes) {
  const unsigned unit = floor_log2(bytes) / 10;
  if (unit == 0) return text("{} B", bytes);
  const double value = static_cast<double>(bytes) / static_cast<double>(Bytes{1} << (10 * unit));
  return text("{:.2f} {}", value, kBinaryNames[unit]);
}

std::string format_exact_size(Bytes bytes) {
  const unsigned unit = bytes == 0 ? 0 : std::min(lowest_bit(bytes) / 10, 4U);
  return text("{}{}", bytes >> (10 * unit), kBinaryNames[unit]);
}

}  // namespace millpond::detail
