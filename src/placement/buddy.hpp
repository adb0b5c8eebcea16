// Buddy placement in 4 KiB units, in which a block keeps only the units it needs.
#pragma once

#include <array>
#include <cstdint>

#include "placement/node_pool.hpp"
#include "placement/range.hpp"

namespace millpond::detail {

class Buddy {
 public:
  static constexpr Bytes kUnit = 4 * kKiB;
  static constexpr unsigned kOrders = 10;
  static constexpr Bytes kLargestRegion = kUnit << (kOrders - 1);

  struct Spot {
    Index region = kNone;
    Address address = 0;

    explicit operator bool() const { return region != kNone; }
  };

  struct Piece {
    Spot spot;
    Bytes size = 0;
  };

  Buddy() { heads_.fill(kNone); }

  /// Call before add_region, which then cannot fail.
  void reserve_region() { regions_.reserve(1); }
  /// `range` is a power of two in size, and aligned to it. `cookie` comes back on removal.
  void add_region(Range range, Index cookie) noexcept;
  /// The region must be empty.
  Index remove_region(Index index) noexcept;

  /// The size is a multiple of kUnit. The rest of its power of two stays free.
  Spot take(Request request) noexcept;
  void give_back(Spot spot, Bytes size) noexcept;

  [[nodiscard]] bool is_empty(Index index) const noexcept {
    return regions_[index].counts[regions_[index].order] != 0;
  }
  [[nodiscard]] Address base(Index index) const noexcept { return regions_[index].base; }
  [[nodiscard]] Bytes region_bytes() const noexcept { return region_bytes_; }
  [[nodiscard]] Bytes free_bytes() const noexcept { return free_bytes_; }

  void validate() const;

 private:
  // Where each order's bits start: one bit for each block that is free at exactly that order.
  static constexpr std::array<unsigned, kOrders + 1> kFirstWord{0,  8,  12, 14, 15, 16,
                                                                17, 18, 19, 20, 21};

  struct Region {
    Address begin = 0;
    Address base = 0;
    Index cookie = kNone;
    Index next = kNone;
    unsigned order = 0;
    std::array<std::uint16_t, kOrders> counts{};
    std::array<Link, kOrders> links{};  ///< Among the regions with a free block of each order.
    std::array<std::uint64_t, kFirstWord[kOrders]> bits{};

    [[nodiscard]] bool is_free(unsigned at_order, unsigned unit) const {
      const unsigned bit = unit >> at_order;
      return ((bits[kFirstWord[at_order] + bit / 64] >> (bit % 64)) & 1U) != 0;
    }
    void flip(unsigned at_order, unsigned unit) {
      const unsigned bit = unit >> at_order;
      bits[kFirstWord[at_order] + bit / 64] ^= std::uint64_t{1} << (bit % 64);
    }
  };

  void list(Index index, unsigned order, unsigned unit) noexcept;
  void unlist(Index index, unsigned order, unsigned unit) noexcept;

  NodePool<Region> regions_;
  std::array<Index, kOrders> heads_{};
  unsigned occupied_orders_ = 0;
  Bytes region_bytes_ = 0;
  Bytes free_bytes_ = 0;
};

}  // namespace millpond::detail
