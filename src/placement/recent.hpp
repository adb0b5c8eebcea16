// The small blocks that were freed last, by size and alignment: a loop asks for the same again.
#pragma once

#include <algorithm>
#include <array>
#include <utility>

#include "placement/records.hpp"

namespace millpond::detail {

/// Lists records that still have their slot or their buddy block. Taking one back needs no search,
/// and changes neither the tier's lists nor the hash by address.
class RecentBlocks {
 public:
  RecentBlocks() { entries_.fill(kNone); }

  /// Makes one live again, or returns kNone. `packed` is the request's.
  Index revive(Records& records, std::uint64_t packed, std::uint32_t serial) noexcept {
    Index& entry = entry_for(shape_of(packed));
    if (entry == kNone) return kNone;
    Record& record = records[entry];
    if (record.packed != shape_of(packed)) return kNone;
    const Index index = std::exchange(entry, kNone);
    record.packed = packed;
    record.serial = serial;
    record.life = Life::live;
    return index;
  }

  /// Returns the one whose place it takes, or kNone.
  [[nodiscard]] Index keep(Record& record, Index index) noexcept {
    const std::uint64_t shape = shape_of(record.packed & Record::kAllButTag);
    record.packed = shape;
    record.life = Life::recent;
    record.holder = Holder::caller;
    any_ = true;
    return std::exchange(entry_for(shape), index);
  }

  /// Calls free(index) for each, and forgets them. False if there was none.
  template <typename Free>
  bool flush(Free free) noexcept {
    bool found = false;
    if (!std::exchange(any_, false)) return found;
    for (Index& entry : entries_) {
      if (entry == kNone) continue;
      free(std::exchange(entry, kNone));
      found = true;
    }
    return found;
  }

  [[nodiscard]] Index count() const noexcept {
    return static_cast<Index>(entries_.size()) -
           static_cast<Index>(std::count(entries_.begin(), entries_.end(), kNone));
  }

 private:
  static constexpr unsigned kBits = 6;

  /// Requests with the same grains and the same alignment take the same bytes in any tier.
  static constexpr std::uint64_t shape_of(std::uint64_t packed) { return align_up(packed, kGrain); }

  Index& entry_for(std::uint64_t shape) noexcept {
    return entries_[(shape * 0x9e3779b97f4a7c15U) >> (64 - kBits)];
  }

  std::array<Index, 1U << kBits> entries_{};
  bool any_ = false;  ///< May be true though they have all been taken again.
};

}  // namespace millpond::detail
