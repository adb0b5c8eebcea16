// Slab placement: equal slots in a buddy block, found with one bit scan.
#pragma once

#include <array>
#include <cstdint>

#include "placement/buddy.hpp"
#include "placement/node_pool.hpp"
#include "placement/size_classes.hpp"

namespace millpond::detail {

class Slabs {
 public:
  struct Slot {
    Index slab = kNone;
    unsigned number = 0;
    Address address = 0;
    Address base = 0;
  };

  Slabs() {
    open_.fill(kNone);
    kept_.fill(kNone);
  }

  /// Call before add_slab, which then cannot fail.
  void reserve_slab() { slabs_.reserve(1); }
  void add_slab(unsigned size_class, Buddy::Spot spot, Address base) noexcept;
  /// The slab must be empty. Returns what it was carved from.
  Buddy::Piece remove_slab(Index index) noexcept;

  [[nodiscard]] bool has_slot(unsigned size_class) const noexcept {
    return open_[size_class] != kNone;
  }

  Slot take(unsigned size_class) noexcept {
    const Index index = open_[size_class];
    Slab& slab = slabs_[index];
    const unsigned number = lowest_bit(slab.free);
    slab.free &= slab.free - 1;
    if (slab.free == 0) [[unlikely]]
      close(index);
    const Bytes offset = Bytes{number} * kSizeClasses[size_class].slot_bytes;
    return {index, number, slab.begin + offset, slab.base};
  }

  /// True if the slab is now empty and should be removed. A class keeps one empty slab, so
  /// that a loop of one allocation and one free does not make and unmake it.
  [[nodiscard]] bool give_back(Index index, unsigned number) noexcept {
    Slab& slab = slabs_[index];
    if (slab.free == 0) [[unlikely]]
      open(index);
    slab.free |= std::uint64_t{1} << number;
    if (!is_empty(slab) || kept_[slab.size_class] == index) return false;
    if (kept_slab(slab.size_class) != kNone) return true;
    kept_[slab.size_class] = index;
    return false;
  }

  /// The empty slab that a class has kept, or kNone.
  [[nodiscard]] Index kept_slab(unsigned size_class) const noexcept;

  [[nodiscard]] Address base(Index index) const noexcept { return slabs_[index].base; }

  /// The buddy bytes that all slabs take.
  [[nodiscard]] Bytes slab_bytes() const noexcept { return slab_bytes_; }

  /// Returns the number of slots taken.
  [[nodiscard]] std::uint64_t validate() const;

 private:
  struct Slab {
    Address begin = 0;
    Address base = 0;
    std::uint64_t free = 0;
    Link link;  ///< Among its class's open slabs: those with a free slot.
    Index region = kNone;
    Index next = kNone;
    unsigned size_class = kClassCount;
  };

  static bool is_empty(const Slab& slab) noexcept {
    return slab.free == kSizeClasses[slab.size_class].all_slots;
  }
  void open(Index index) noexcept;
  void close(Index index) noexcept;

  NodePool<Slab> slabs_;
  std::array<Index, kClassCount> open_{};
  std::array<Index, kClassCount> kept_{};  ///< The one slab that may be empty.
  Bytes slab_bytes_ = 0;
};

}  // namespace millpond::detail
