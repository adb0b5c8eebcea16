// Placing and finding blocks in host segments.
#include "host/host_arena.hpp"

#include <utility>

#include "placement/invariant.hpp"

namespace millpond::detail {

HostArena::HostArena(const DriverContext& context, InChild in_child)
    : context_{context.shared_from_this()}, in_child_{in_child} {
  heap_.use_one_zone(false);
  heap_.records().find(0);  // Makes the hash, so that a free needs no host memory.
}

Placement HostArena::place(const HostRequest& request, bool in_any_zone) {
  if (last_ != kNone && (request.zone() == Zone::coarse || in_any_zone)) {
    Record& last = record(last_);
    if (last.size() == request.size && (last.address & (request.alignment - 1)) == 0) {
      last.life = Life::live;
      return heap_.placement_of(std::exchange(last_, kNone));
    }
    free_last();
  }
  heap_.records().reserve();
  if (notes_.size() < heap_.records().capacity()) notes_.resize(heap_.records().capacity());
  heap_.ignore_zones(in_any_zone);
  return heap_.allocate(request, 0);
}

void HostArena::free_last() noexcept {
  if (last_ != kNone) heap_.free(std::exchange(last_, kNone), ticks_);
}

Placement HostArena::take(const HostRequest& request, std::uint64_t id, bool in_any_zone) {
  const Placement placement = place(request, in_any_zone);
  if (!placement) return placement;
  notes_[placement.record] = {request.owner, request.flags, id, nullptr};
  try {
    if (in_order_) in_order_->emplace(placement.address, placement.record);
  } catch (const std::bad_alloc&) {
    in_order_.reset();
  }
  return placement;
}

void HostArena::give_back(Index block) noexcept {
  if (in_order_) in_order_->erase(record(block).address);
  if (Request{record(block).size()}.zone() == Zone::fine) return heap_.free(block, ticks_);
  free_last();
  record(block).life = Life::pending;
  last_ = block;
}

Index HostArena::block_at(Address address) {
  const Index block = heap_.records().find(address);
  return block != kNone && record(block).is_live() ? block : kNone;
}

Index HostArena::block_around(Address address) {
  if (const Index block = block_at(address); block != kNone || !contains(address)) return block;
  if (!in_order_) {
    std::map<Address, Index> all;
    for (const Index block : live_blocks()) all.emplace(record(block).address, block);
    in_order_ = std::move(all);
  }
  const auto after = in_order_->upper_bound(address);
  if (after == in_order_->begin()) return kNone;
  const auto [start, block] = *std::prev(after);
  return record(block).is_live() && address - start < record(block).size() ? block : kNone;
}

bool HostArena::contains(Address address) const noexcept {
  const auto after = segments_.upper_bound(address);
  if (after == segments_.begin()) return false;
  const auto& [start, segment] = *std::prev(after);
  return address - start < segment->size();
}

std::vector<Index> HostArena::live_blocks() const {
  std::vector<Index> blocks;
  for (Index block = 0; block < heap_.records().capacity(); ++block) {
    if (heap_.records()[block].is_live()) blocks.push_back(block);
  }
  return blocks;
}

void HostArena::add(const std::shared_ptr<HostSegment>& segment, Zone zone) {
  const Address begin = segment->address();
  heap_.reserve(1);
  segments_.emplace(begin, segment);
  heap_.add({begin, begin + segment->size(), make_base(begin, zone)}, ticks_);
  held_.at(static_cast<std::size_t>(zone)) += segment->size();
}

void HostArena::list_idle(std::vector<IdleSegment>& list) {
  free_last();
  heap_.shed();
  for (const FreeExtent& free : heap_.extents().free_extents(kHugePage, kUnlimited)) {
    if (free.range.size() == segments_.at(start_of(free.range.base))->size())
      list.push_back({this, free, ticks_ - free.stamp});
  }
}

std::shared_ptr<HostSegment> HostArena::remove(const FreeExtent& idle) {
  heap_.extents().withdraw(idle.node);
  held_.at(static_cast<std::size_t>(idle.range.zone())) -= idle.range.size();
  return std::move(segments_.extract(idle.range.begin).mapped());
}

Bytes HostArena::validate() const {
  heap_.validate();
  invariant(heap_.extents().runs().size() == segments_.size(), "each segment is one run");
  invariant(heap_.extents().owned_bytes() == held(Zone::fine) + held(Zone::coarse),
            "the zones add up");
  Bytes taken = 0;
  for (Index block = 0; block < heap_.records().capacity(); ++block) {
    if (block != last_ && heap_.records()[block].is_live_or_pending()) taken += taken_by(block);
  }
  return taken;
}

}  // namespace millpond::detail
