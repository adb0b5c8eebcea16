// What the mempool and direct backings share.
#include "backing/segments.hpp"

#include "placement/window.hpp"

namespace millpond::detail {

Plan SegmentBacking::plan(Request request, const Offers& offers, const Terms& terms) const {
  Plan plan;
  if (carving() == Carving::split) {
    if (const auto window = choose_window(request, offers.usable, {}, kGrain)) {
      plan.result = window->range;
      plan.consumed = {window->range};
      return plan;
    }
  }
  plan.created_bytes = segment_size(request.padded_size(), terms.room);
  return plan.created_bytes <= terms.room ? plan : Plan{Shortage::memory};
}

Range SegmentBacking::carry_out(const Plan& plan) {
  if (plan.created_bytes == 0) return plan.result;
  const Address begin = allocate_segment(plan.created_bytes);
  segments_.emplace(begin, plan.created_bytes);
  counters_.held += plan.created_bytes;
  counters_.created_bytes += plan.created_bytes;
  counters_.addresses = counters_.held;
  ++counters_.created;
  return {begin, begin + plan.created_bytes, begin};
}

void SegmentBacking::release(std::span<const Range> idle, Bytes goal, RangeSet& listed) {
  std::vector<Range> released;
  Bytes held = counters_.held - releasing_bytes();
  for (const Range& free : idle) {
    if (held <= goal || !is_segment(free)) continue;
    held -= free.size();
    released.push_back(free);
  }
  free_segments(released);
  // Each is a whole range of the list, so this takes no node.
  for (const Range& segment : released) {
    segments_.erase(segment.begin);
    listed.remove(segment);
  }
}

Bytes SegmentBacking::tradable(std::span<const Range> idle) const {
  Bytes bytes = releasing_bytes();
  for (const Range& free : idle) bytes += is_segment(free) ? free.size() : 0;
  return bytes;
}

bool SegmentBacking::owns(Address address) const {
  const auto after = segments_.upper_bound(address);
  return after != segments_.begin() && address - std::prev(after)->first < std::prev(after)->second;
}

bool SegmentBacking::is_segment(const Range& range) const {
  const auto segment = segments_.find(range.begin);
  return segment != segments_.end() && segment->second == range.size();
}

void SegmentBacking::count_releases(std::size_t count, Bytes size) noexcept {
  counters_.addresses = counters_.held -= size;
  counters_.released += count;
}

std::vector<Range> SegmentBacking::ranges() const {
  std::vector<Range> all;
  all.reserve(segments_.size());
  for (const auto& [begin, size] : segments_) all.push_back({begin, begin + size, begin});
  return all;
}

void SegmentBacking::forget_segments() noexcept {
  counters_.released += segments_.size();
  counters_.held = counters_.addresses = 0;
  segments_.clear();
}

}  // namespace millpond::detail
