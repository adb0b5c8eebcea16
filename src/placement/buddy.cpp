// Buddy placement.
#include "placement/buddy.hpp"

#include <algorithm>

#include "placement/invariant.hpp"

namespace millpond::detail {

inline void Buddy::list(Index index, unsigned order, unsigned unit) noexcept {
  Region& region = regions_[index];
  region.flip(order, unit);
  if (region.counts[order]++ != 0) return;
  push_front(heads_[order], index, [&](Index i) -> Link& { return regions_[i].links[order]; });
  occupied_orders_ |= 1U << order;
}

inline void Buddy::unlist(Index index, unsigned order, unsigned unit) noexcept {
  Region& region = regions_[index];
  region.flip(order, unit);
  if (--region.counts[order] != 0) return;
  unlink(heads_[order], index, [&](Index i) -> Link& { return regions_[i].links[order]; });
  if (heads_[order] == kNone) occupied_orders_ &= ~(1U << order);
}

void Buddy::add_region(Range range, Index cookie) noexcept {
  const Index index = regions_.acquire();
  const unsigned order = floor_log2(range.size() / kUnit);
  regions_[index] = Region{range.begin, range.base, cookie, kNone, order};
  list(index, order, 0);
  region_bytes_ += range.size();
  free_bytes_ += range.size();
}

Index Buddy::remove_region(Index index) noexcept {
  const Region& region = regions_[index];
  unlist(index, region.order, 0);
  region_bytes_ -= kUnit << region.order;
  free_bytes_ -= kUnit << region.order;
  regions_.release(index);
  return region.cookie;
}

Buddy::Spot Buddy::take(Request request) noexcept {
  const unsigned least = ceil_log2(std::max(request.size, request.alignment) / kUnit);
  const unsigned large_enough = occupied_orders_ >> least;
  if (large_enough == 0) return {};
  const unsigned order = least + lowest_bit(large_enough);
  const Index index = heads_[order];
  const Region& region = regions_[index];

  unsigned word = kFirstWord[order];
  while (region.bits[word] == 0) ++word;
  const unsigned unit = ((word - kFirstWord[order]) * 64 + lowest_bit(region.bits[word])) << order;
  unlist(index, order, unit);

  // Splitting and giving back the tail are one loop: the rest falls into ever larger buddies.
  for (auto at = static_cast<unsigned>(request.size / kUnit); at < (1U << order);) {
    const unsigned piece = lowest_bit(at);
    list(index, piece, unit + at);
    at += 1U << piece;
  }
  free_bytes_ -= request.size;
  return {index, region.begin + unit * kUnit};
}

void Buddy::give_back(Spot spot, Bytes size) noexcept {
  const Region& region = regions_[spot.region];
  const auto first = static_cast<unsigned>((spot.address - region.begin) / kUnit);
  // The block is one piece for each set bit of its size. They go back from the last, and
  // [first, end) is what is still to go.
  for (auto end = first + static_cast<unsigned>(size / kUnit); end != first;) {
    unsigned order = lowest_bit(end - first);
    end -= 1U << order;
    unsigned unit = end;
    for (; order < region.order; ++order) {
      const unsigned buddy = unit ^ (1U << order);
      if (buddy >= first && buddy < end) {
        end = buddy;
      } else if (region.is_free(order, buddy)) {
        unlist(spot.region, order, buddy);
      } else {
        break;
      }
      unit = std::min(unit, buddy);
    }
    list(spot.region, order, unit);
  }
  free_bytes_ += size;
}

void Buddy::validate() const {
  Bytes free = 0;
  for (unsigned order = 0; order < kOrders; ++order) {
    invariant((heads_[order] != kNone) == (((occupied_orders_ >> order) & 1U) != 0),
              "the mask of orders matches the lists");
    for (Index i = heads_[order]; i != kNone; i = regions_[i].links[order].after) {
      const Region& region = regions_[i];
      unsigned count = 0;
      for (unsigned unit = 0; unit < (1U << region.order); unit += 1U << order) {
        if (!region.is_free(order, unit)) continue;
        ++count;
        invariant(order == region.order || !region.is_free(order, unit ^ (1U << order)),
                  "free buddies are merged");
        for (unsigned above = order + 1; above <= region.order; ++above) {
          invariant(!region.is_free(above, unit), "no free block lies inside another");
        }
      }
      invariant(count != 0 && count == region.counts[order], "a region counts its free blocks");
      free += count * (kUnit << order);
    }
  }
  invariant(free == free_bytes_, "every free buddy block is listed");
}

}  // namespace millpond::detail
