// How the tiers of a heap feed one another.
#include "placement/heap.hpp"

#include "placement/invariant.hpp"

namespace millpond::detail {
namespace {

// A buddy block's tail serves only smaller blocks, so many blocks of one awkward size could leave
// half of every region idle. With this much idle, further blocks get exact extents instead.
constexpr Bytes kMostIdleInRegions = 2 * Buddy::kLargestRegion;

}  // namespace

inline Index Heap::take_extent(Request request) {
  const Index node = extents_.take(request, request.zone());
  return node != kNone ? node : take_extent_elsewhere(request);
}

Index Heap::take_extent_elsewhere(Request request) {
  const Zone zone = request.zone();
  const Index node = give_up_scratch() ? extents_.take(request, zone) : kNone;
  const bool may_cross = ignores_zones_ || (zone == Zone::coarse && has_one_zone_);
  if (node != kNone || !may_cross) return node;
  return extents_.take(request, zone == Zone::fine ? Zone::coarse : Zone::fine);
}

inline Placement Heap::record_extent(Index node, Request request, std::uint32_t serial) noexcept {
  if (node == kNone) return {};
  const Range range = extents_.range(node);
  const Address address = align_up(range.begin, request.alignment) + lead_for(request);
  const Index record = records_.add(
      {address, Record::pack(request), node, kNone, serial, Record::kInExtent, 0, Life::live});
  return {record, Tier::extent, address - range.begin, address, range.base, range.size()};
}

void Heap::free_or_keep_as_scratch(Index index, Stamp stamp) noexcept {
  const Record& record = records_[index];
  if (carving_ != Carving::split || scratch_.user != kNone ||
      record.size() <= scratch_.range.size()) {
    return free(index, stamp);
  }
  note(stamp);
  if (scratch_.node != kNone) extents_.give_back(scratch_.node, newest_);
  scratch_ = {extents_.range(record.node), record.node};
  records_.remove(index);
  if (stray_record_ != kNone && records_[stray_record_].is_live_or_pending() &&
      records_[stray_record_].address == stray_address_ && scratch_.range.zone() == Zone::coarse) {
    scratch_.least = kLargestFineBlock + 1;
  }
}

bool Heap::give_up_scratch() {
  if (scratch_.node == kNone) return false;
  if (scratch_.user == kNone) {
    extents_.give_back(scratch_.node, newest_);
  } else {
    Record& record = records_[scratch_.user];
    const Address end = record.address + taken_by(record);
    if (end != scratch_.range.end) extents_.shorten(scratch_.node, end, newest_);
    record.size_class = Record::kInExtent;
    if (Request{record.size()}.zone() < scratch_.range.zone()) {
      stray_address_ = record.address;
      stray_record_ = scratch_.user;
    }
  }
  scratch_ = {};
  return true;
}

std::vector<Range> Heap::large_free_ranges() const {
  std::vector<Range> ranges;
  for (const FreeExtent& free : extents_.free_extents(kMiB, kUnlimited))
    ranges.push_back(free.range);
  if (scratch_.node != kNone && scratch_.user == kNone) ranges.push_back(scratch_.range);
  return ranges;
}

Placement Heap::allocate_small(Request request, std::uint32_t serial) {
  records_.reserve();
  if (suits_slab(request)) {
    const unsigned size_class = class_of(align_up(request.size, request.alignment));
    if (!slabs_.has_slot(size_class) && !add_slab(size_class)) [[unlikely]]
      return {};
    const Slabs::Slot slot = slabs_.take(size_class);
    const Index record = records_.add({slot.address, Record::pack(request), slot.slab, kNone,
                                       serial, static_cast<std::uint8_t>(size_class),
                                       static_cast<std::uint8_t>(slot.number), Life::live});
    return {record, Tier::slab, 0, slot.address, slot.base, kSizeClasses[size_class].slot_bytes};
  }
  if (request.alignment <= kLargestBuddyBlock && small_tiers_) {
    const Request units{align_up(request.size, Buddy::kUnit), request.alignment};
    if (const Buddy::Spot spot = place_in_buddy(units)) {
      const Index record = records_.add({spot.address, Record::pack(request), spot.region, kNone,
                                         serial, Record::kInBuddy, 0, Life::live});
      return {record, Tier::buddy, 0, spot.address, buddy_.base(spot.region), units.size};
    }
  }
  return allocate_extent(request, serial);
}

Placement Heap::allocate_extent(Request request, std::uint32_t serial) {
  records_.reserve();
  const Request grains = in_grains(request);
  const Index node = carving_ == Carving::split ? take_extent(grains) : extents_.take_whole(grains);
  return record_extent(node, request, serial);
}

void Heap::free_small(Index index) noexcept {
  const Record& record = records_[index];
  if (record.tier() == Tier::buddy) {
    give_back_to_buddy({{record.node, record.address}, taken_by(record)});
  } else if (slabs_.give_back(record.node, record.slot)) [[unlikely]] {
    remove_slab(record.node);
  }
  records_.remove(index);
}

Placement Heap::allocate_at(Address address, Request request, std::uint32_t serial) {
  records_.reserve();
  const Range range{address, address + align_up(request.size, kGrain)};
  return record_extent(extents_.take_at(range, carving_ == Carving::whole), request, serial);
}

Placement Heap::occupy(Range range, Bytes size, std::uint32_t serial) {
  records_.reserve();
  const Index node = extents_.add_taken(range);
  const Index record = records_.add(
      {range.begin, Record::pack({size}), node, kNone, serial, Record::kInExtent, 0, Life::live});
  return {record, Tier::extent, 0, range.begin, range.base, range.size()};
}

void Heap::vacate(Index index) {
  extents_.withdraw(records_[index].node);
  records_.remove(index);
}

Placement Heap::reseat(Index index, Range range, Bytes size, Stamp stamp) {
  Record& record = records_[index];
  const Range old = extents_.range(record.node);
  if (range.begin != old.begin || range.end > old.end) {
    extents_.reserve(2);
    extents_.withdraw(record.node);
    record.node = extents_.add_taken(range);
    records_.readdress(index, range.begin);
  } else if (range.end < old.end) {
    extents_.shorten(record.node, range.end, stamp);
    note(stamp);
  }
  record.resize(size);
  return {index, Tier::extent, 0, range.begin, range.base, range.size()};
}

Placement Heap::placement_of(Index index) const noexcept {
  const Record& record = records_[index];
  Placement placement{index, record.tier(), 0, record.address, 0, taken_by(record)};
  if (record.tier() != Tier::extent) {
    placement.base = base_of_small(record);
  } else {
    const Range range = extents_.range(record.node);
    placement.base = range.base;
    placement.offset = record.address - range.begin;
  }
  return placement;
}

Request Heap::shortfall(Request request, bool exactly) const noexcept {
  if (!suits_slab(request)) {
    const bool in_bulk = !exactly && carving_ == Carving::split && !small_tiers_;
    const Bytes least = in_bulk ? std::min(extents_.owned_bytes(), Buddy::kLargestRegion) : 0;
    return {std::max(in_grains(request).size, least), request.alignment};
  }
  const unsigned size_class = class_of(align_up(request.size, request.alignment));
  const Bytes region = std::bit_ceil(Bytes{kSizeClasses[size_class].slab_bytes});
  return {region, region};
}

void Heap::shed() {
  give_up_scratch();
  flush_recent();
  for (unsigned size_class = 0; size_class < kClassCount; ++size_class) {
    if (const Index slab = slabs_.kept_slab(size_class); slab != kNone) remove_slab(slab);
  }
  if (kept_region_ != kNone) extents_.give_back(buddy_.remove_region(kept_region_), newest_);
  kept_region_ = kNone;
}

inline Buddy::Spot Heap::place_in_buddy(Request request) {
  Buddy::Spot spot = take_from_buddy(request);
  if (!spot && flush_recent()) spot = take_from_buddy(request);
  const bool grown =
      !spot && buddy_.free_bytes() < kMostIdleInRegions && add_region(next_region_size(request));
  return grown ? take_from_buddy(request) : spot;
}

bool Heap::flush_recent() noexcept {
  return recent_.flush([this](Index index) { free_small(index); });
}

Buddy::Spot Heap::take_from_buddy(Request request) noexcept {
  const Buddy::Spot spot = buddy_.take(request);
  if (spot.region == kept_region_) kept_region_ = kNone;
  return spot;
}

void Heap::give_back_to_buddy(const Buddy::Piece& piece) noexcept {
  const auto [spot, size] = piece;
  buddy_.give_back(spot, size);
  if (!buddy_.is_empty(spot.region)) return;
  if (kept_region_ != kNone) extents_.give_back(buddy_.remove_region(kept_region_), newest_);
  kept_region_ = spot.region;
}

Bytes Heap::next_region_size(Request request) const noexcept {
  // Regions double, so that a stream with a few small blocks does not keep a large one.
  const Bytes wanted = std::max({request.size, request.alignment, buddy_.region_bytes()});
  return std::min(std::bit_ceil(wanted), Buddy::kLargestRegion);
}

bool Heap::add_region(Bytes size) {
  buddy_.reserve_region();
  const Index node = take_extent({size, size});
  if (node != kNone) buddy_.add_region(extents_.range(node), node);
  return node != kNone;
}

bool Heap::add_slab(unsigned size_class) {
  slabs_.reserve_slab();
  const Request request{kSizeClasses[size_class].slab_bytes, Buddy::kUnit};
  Buddy::Spot spot = take_from_buddy(request);
  if (!spot && flush_recent()) {
    if (slabs_.has_slot(size_class)) return true;
    spot = take_from_buddy(request);
  }
  for (Bytes size = next_region_size(request); !spot && size >= request.size; size /= 2) {
    if (add_region(size)) spot = take_from_buddy(request);
  }
  if (spot) slabs_.add_slab(size_class, spot, buddy_.base(spot.region));
  return static_cast<bool>(spot);
}

void Heap::remove_slab(Index slab) noexcept { give_back_to_buddy(slabs_.remove_slab(slab)); }

void Heap::validate() const {
  std::uint64_t slots = 0;
  Bytes in_buddy = slabs_.slab_bytes();
  Index recent = 0;
  Bytes in_extents = buddy_.region_bytes() + scratch_.range.size();
  for (Index index = 0; index < records_.capacity(); ++index) {
    const Record& record = records_[index];
    if (record.life == Life::unused) continue;
    invariant(record.size() <= taken_by(record), "a block is as large as was asked");
    if (record.life == Life::recent) ++recent;
    if (record.tier() == Tier::slab) ++slots;
    if (record.tier() == Tier::buddy) in_buddy += taken_by(record);
    if (record.size_class == Record::kInExtent) in_extents += taken_by(record);
    invariant((record.size_class == Record::kInScratch) == (index == scratch_.user),
              "the scratch knows its user");
  }
  buddy_.validate();
  invariant(recent_.count() == recent, "every recent block is listed");
  invariant(slabs_.validate() == slots, "every taken slot has a record");
  invariant(buddy_.region_bytes() - buddy_.free_bytes() == in_buddy, "buddy blocks have owners");
  invariant(extents_.validate() == in_extents, "taken extents have owners");
  invariant(kept_region_ == kNone || buddy_.is_empty(kept_region_), "the kept region is empty");
}

}  // namespace millpond::detail
