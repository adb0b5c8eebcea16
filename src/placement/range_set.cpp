// Disjoint ranges that merge.
#include "placement/range_set.hpp"

#include <algorithm>
#include <iterator>

namespace millpond::detail {

void RangeSet::insert(Range range) {
  by_address_.insert(range);
  by_size_.emplace(range.size(), range);
  bytes_ += range.size();
}

RangeSet::Position RangeSet::erase(Position position) noexcept {
  by_size_.erase(std::pair{position->size(), *position});
  bytes_ -= position->size();
  return by_address_.erase(position);
}

void RangeSet::add(Range range) {
  if (range.size() == 0) return;
  auto next = by_address_.lower_bound(range);
  if (next != by_address_.end() && range.joins(*next)) {
    range.end = next->end;
    next = erase(next);
  }
  if (next != by_address_.begin() && std::prev(next)->joins(range)) {
    range.begin = std::prev(next)->begin;
    erase(std::prev(next));
  }
  insert(range);
}

void RangeSet::remove(Range range) {
  auto position = by_address_.lower_bound(range);
  if (position != by_address_.begin() && std::prev(position)->overlaps(range)) --position;
  while (position != by_address_.end() && position->overlaps(range)) {
    const Range old = *position;
    position = erase(position);
    if (old.begin < range.begin) insert(old.part(old.begin, range.begin));
    if (range.end < old.end) insert(old.part(range.end, old.end));
  }
}

std::optional<Range> RangeSet::best_fit(Request request, Bytes largest) const {
  for (auto position = by_size_.lower_bound(std::pair{request.size, Range{}});
       position != by_size_.end() && position->first <= largest; ++position) {
    if (request.fits(position->second.begin, position->second.end)) return position->second;
  }
  return std::nullopt;
}

std::vector<Range> merged(std::vector<Range> ranges) {
  std::sort(ranges.begin(), ranges.end());
  std::vector<Range> result;
  result.reserve(ranges.size());
  for (const Range& range : ranges) {
    if (!result.empty() && result.back().joins(range)) {
      result.back().end = range.end;
    } else {
      result.push_back(range);
    }
  }
  return result;
}

}  // namespace millpond::detail
