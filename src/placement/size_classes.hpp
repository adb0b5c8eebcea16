// The slot sizes of slabs, and the shape of a slab for each.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "placement/buddy.hpp"
#include "placement/range.hpp"

namespace millpond::detail {

inline constexpr Bytes kLargestSlot = 32 * kKiB;
inline constexpr unsigned kClassCount = 64;

struct SizeClass {
  std::uint32_t slot_bytes = 0;
  std::uint32_t slab_bytes = 0;
  std::uint64_t all_slots = 0;  ///< One bit a slot.
};

/// Steps of 256 B to 8 KiB, 512 B to 16 KiB and 1 KiB to 32 KiB: rounding costs under 1 KiB.
constexpr unsigned class_of(Bytes size) {
  const Bytes grains = (size - 1) / kGrain;
  const unsigned shift = floor_log2(grains | 16U) - 4;
  return shift * 16 + static_cast<unsigned>(grains >> shift);
}

inline constexpr std::array<SizeClass, kClassCount> kSizeClasses = [] {
  std::array<SizeClass, kClassCount> classes{};
  for (Bytes slot = kGrain; slot <= kLargestSlot; slot += kGrain) {
    // Small, since one live slot keeps a slab; doubled while too much of it would be left over.
    Bytes span = std::max(std::bit_ceil(slot * 8), 16 * kKiB);
    while (span % slot > span / 32 && span * 2 / slot <= 64 && span < 512 * kKiB) span *= 2;
    const Bytes slots = span / slot;
    classes[class_of(slot)] = {static_cast<std::uint32_t>(slot),
                               static_cast<std::uint32_t>(align_up(slots * slot, Buddy::kUnit)),
                               ~std::uint64_t{0} >> (64 - slots)};
  }
  return classes;
}();

}  // namespace millpond::detail
