// Byte counts and power-of-two arithmetic.
#pragma once

#include <bit>
#include <cstdint>

namespace millpond::detail {

using Bytes = std::uint64_t;
using Address = std::uint64_t;

inline constexpr Bytes kKiB = Bytes{1} << 10;
inline constexpr Bytes kMiB = Bytes{1} << 20;
inline constexpr Bytes kGiB = Bytes{1} << 30;
inline constexpr Bytes kUnlimited = ~Bytes{0};

constexpr Bytes align_down(Bytes value, Bytes power_of_two) { return value & ~(power_of_two - 1); }

constexpr Bytes align_up(Bytes value, Bytes power_of_two) {
  return align_down(value + power_of_two - 1, power_of_two);
}

/// a - b, or zero if that would be negative.
constexpr Bytes excess(Bytes a, Bytes b) { return a > b ? a - b : 0; }

constexpr unsigned lowest_bit(std::uint64_t word) {
  return static_cast<unsigned>(std::countr_zero(word));
}

constexpr unsigned floor_log2(std::uint64_t value) {
  return 63U - static_cast<unsigned>(std::countl_zero(value | 1U));
}

constexpr unsigned ceil_log2(std::uint64_t value) {
  return value <= 1 ? 0 : floor_log2(value - 1) + 1;
}

/// Stores only when it must, which for a peak is seldom.
constexpr void raise_to(std::uint64_t& most, std::uint64_t value) noexcept {
  if (value > most) most = value;  // NOLINT(readability-use-std-min-max)
}

}  // namespace millpond::detail
