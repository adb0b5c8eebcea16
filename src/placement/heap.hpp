// One stream's placement: slabs in buddy blocks in extents, and a record for each block.
#pragma once

#include <algorithm>

#include "placement/buddy.hpp"
#include "placement/extents.hpp"
#include "placement/recent.hpp"
#include "placement/records.hpp"
#include "placement/slabs.hpp"

namespace millpond::detail {

/// Whether ranges may be split into many blocks, or are each handed out whole.
enum class Carving : std::uint8_t { split, whole };

/// What a heap that may split its ranges does with them.
enum class Style : std::uint8_t {
  tiers,
  extents,  ///< No slabs and no buddy.
  guarded,  ///< The same, with bytes to spare after each block and, if it splits, before.
};

struct Placement {
  Index record = kNone;
  Tier tier = Tier::extent;
  Bytes offset = 0;
  Address address = 0;
  Address base = 0;
  Bytes taken = 0;

  explicit operator bool() const { return record != kNone; }
};

class Heap {
 public:
  static constexpr Bytes kLargestBuddyBlock = kMiB;

  explicit Heap(Carving carving, Style style = Style::tiers)
      : carving_{carving},
        small_tiers_{carving == Carving::split && style == Style::tiers},
        guarded_{style == Style::guarded} {}

  /// The size is 1 to Bins::kLargest, and the alignment at least kGrain. Empty on a miss.
  [[gnu::always_inline]] Placement allocate(Request request, std::uint32_t serial) {
    if (request.size > kLargestBuddyBlock) return allocate_extent(request, serial);
    const Index index = recent_.revive(records_, Record::pack(request), serial);
    if (index == kNone) return allocate_small(request, serial);
    const Record& record = records_[index];
    return {index, record.tier(), 0, record.address, base_of_small(record), taken_by(record)};
  }

  // Leases come one after another, in many sizes, between library calls that leave the processor's
  // caches cold. So the extent that one leaves is kept whole for the next, which takes its start
  // with no search, split or merge. It is given up as soon as anything else wants the bytes.

  [[gnu::always_inline]] Placement allocate(Request request, Holder holder, std::uint32_t serial) {
    const Range& range = scratch_.range;
    if (holder != Holder::lease || request.size > range.size() || scratch_.user != kNone ||
        (range.begin & (request.alignment - 1)) != 0 || request.size < scratch_.least) {
      return allocate(request, serial);
    }
    records_.reserve();
    scratch_.user = records_.add({range.begin, Record::pack(request), scratch_.node, kNone, serial,
                                  Record::kInScratch, 0, Life::live});
    return {scratch_.user, Tier::extent, 0,
            range.begin,   range.base,   align_up(request.size, kGrain)};
  }

  [[gnu::always_inline]] void free_lease(Index index, Stamp stamp) noexcept {
    const bool may_become_scratch = records_[index].size_class == Record::kInExtent;
    may_become_scratch ? free_or_keep_as_scratch(index, stamp) : free(index, stamp);
  }

  /// False if there was none.
  bool give_up_scratch();

  [[gnu::always_inline]] void free(Index index, Stamp stamp) noexcept {
    Record& record = records_[index];
    note(stamp);
    if (record.tier() != Tier::extent) {
      if (const Index older = recent_.keep(record, index); older != kNone) free_small(older);
    } else if (record.size_class == Record::kInExtent) {
      const Index node = record.node;
      records_.remove(index);
      extents_.give_back(node, stamp);
    } else {
      scratch_.user = kNone;
      records_.remove(index);
    }
  }

  /// Empty unless those bytes are free extents, which is all that a heap with no small tiers has.
  Placement allocate_at(Address address, Request request, std::uint32_t serial);

  /// Gives all of `range`, which is new here, to one block.
  Placement occupy(Range range, Bytes size, std::uint32_t serial);
  /// Undoes occupy.
  void vacate(Index index);
  /// Gives an extent's block `range` in place of what it has. If that is the start of what it has,
  /// the rest is freed with `stamp`. Otherwise all that it adds is new here, and all that it leaves
  /// is given up.
  Placement reseat(Index index, Range range, Bytes size, Stamp stamp);

  [[nodiscard]] Placement placement_of(Index index) const noexcept;

  [[nodiscard]] Bytes taken_by(const Record& record) const noexcept {
    if (record.tier() == Tier::slab) return kSizeClasses[record.size_class].slot_bytes;
    if (record.tier() == Tier::buddy) return align_up(record.size(), Buddy::kUnit);
    if (record.size_class == Record::kInScratch) return align_up(record.size(), kGrain);
    return extents_.range(record.node).size();
  }

  /// The least range whose addition, in a zone that suits it, makes `request` succeed.
  /// Unless `exactly`, a heap with no slabs asks for more, or its small blocks would each miss.
  [[nodiscard]] Request shortfall(Request request, bool exactly = false) const noexcept;

  void add(Range range, Stamp stamp) {
    note(stamp);
    extents_.add(range, stamp);
  }

  /// Really frees the recent blocks. False if there was none.
  bool flush_recent() noexcept;
  /// Returns the recent blocks, the kept empty slabs and region, and the scratch.
  void shed();

  /// What the slabs, the rest of the buddy regions and the rest of the extents have, used or free.
  [[nodiscard]] std::array<Bytes, 3> bytes_by_tier() const noexcept {
    return {slabs_.slab_bytes(), buddy_.region_bytes() - slabs_.slab_bytes(),
            extents_.owned_bytes() - buddy_.region_bytes()};
  }
  /// The free extents of a MiB or more, and an idle scratch.
  [[nodiscard]] std::vector<Range> large_free_ranges() const;

  /// No free byte here has a later stamp. Slabs and regions keep none, and go back with this one.
  [[nodiscard]] Stamp newest() const noexcept { return newest_; }
  void note(Stamp stamp) noexcept { raise_to(newest_, stamp); }

  /// While this is on, any block may lie in either zone.
  void ignore_zones(bool ignore) noexcept { ignores_zones_ = ignore; }
  /// While this is on, large blocks may lie in the fine zone.
  void use_one_zone(bool one) noexcept { has_one_zone_ = one; }

  /// After this, a new record and that many changes to the extents cannot throw.
  void reserve(std::size_t changes) {
    records_.reserve();
    extents_.reserve(changes);
  }

  [[nodiscard]] Carving carving() const noexcept { return carving_; }
  Extents& extents() noexcept { return extents_; }
  [[nodiscard]] const Extents& extents() const noexcept { return extents_; }
  Records& records() noexcept { return records_; }
  [[nodiscard]] const Records& records() const noexcept { return records_; }

  void validate() const;

 private:
  [[nodiscard]] bool suits_slab(Request request) const noexcept {
    return request.size <= kLargestSlot && request.alignment <= Buddy::kUnit && small_tiers_;
  }

  [[nodiscard]] Bytes lead_for(Request request) const noexcept {
    return guarded_ && carving_ == Carving::split ? request.alignment : 0;
  }

  /// The extent that a block takes.
  [[nodiscard]] Request in_grains(Request request) const noexcept {
    const Bytes guards = guarded_ ? lead_for(request) + kGrain : 0;
    return {align_up(request.size, kGrain) + guards, request.alignment};
  }

  struct Scratch {
    Range range;
    Index node = kNone;
    Index user = kNone;  ///< The record of the lease at its start.
    Bytes least = 0;     ///< The smallest lease that may have it.
  };

  void free_or_keep_as_scratch(Index index, Stamp stamp) noexcept;
  Index take_extent(Request request);
  Index take_extent_elsewhere(Request request);
  Placement record_extent(Index node, Request request, std::uint32_t serial) noexcept;
  Placement allocate_extent(Request request, std::uint32_t serial);
  Placement allocate_small(Request request, std::uint32_t serial);
  void free_small(Index index) noexcept;
  [[nodiscard]] Address base_of_small(const Record& record) const noexcept {
    return record.tier() == Tier::slab ? slabs_.base(record.node) : buddy_.base(record.node);
  }
  Buddy::Spot place_in_buddy(Request request);
  Buddy::Spot take_from_buddy(Request request) noexcept;
  void give_back_to_buddy(const Buddy::Piece& piece) noexcept;
  [[nodiscard]] Bytes next_region_size(Request request) const noexcept;
  bool add_region(Bytes size);
  bool add_slab(unsigned size_class);
  void remove_slab(Index slab) noexcept;

  Carving carving_;
  bool small_tiers_;  ///< Whether slabs and the buddy are used.
  bool guarded_;
  bool ignores_zones_ = false;
  bool has_one_zone_ = true;
  Stamp newest_ = kPassed;
  Index kept_region_ = kNone;  ///< The one region that is empty, if any.
  Scratch scratch_;
  /// The last small lease that was left behind in a coarse scratch, where it keeps a large page. A
  /// heap allows one at a time.
  Address stray_address_ = 0;
  Index stray_record_ = kNone;
  Records records_;
  Slabs slabs_;
  RecentBlocks recent_;  ///< Really freed before the buddy grows.
  Buddy buddy_;
  Extents extents_;
};

}  // namespace millpond::detail
