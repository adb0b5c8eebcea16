// Opens and merges a course's stretches.
#include "cli/report/course.hpp"

namespace millpond::cli {
namespace {

constexpr std::size_t kMostStretches = 96;
constexpr std::size_t kMostFloors = 128;

template <typename Name>
void lower(std::vector<Portion<Name>>& floors, const std::vector<Portion<Name>>& next) {
  for (Portion<Name>& floor : floors)
    floor.bytes = std::min(floor.bytes, bytes_of(floor.name, next));
  std::erase_if(floors, [](const auto& floor) { return floor.bytes == 0 || floor.others; });
}

}  // namespace

void Course::Looks::extend(const Looks& next) {
  count += next.count;
  allocations = std::max(allocations, next.allocations);
  peak = std::max(peak, next.peak);
  most_paused = std::max(most_paused, next.most_paused);
  if (next.floor >= floor) return;
  floor = next.floor;
  floor_t = next.floor_t;
}

void Course::Stretch::extend(const Looks& next, const std::vector<TagShare>& next_tags,
                             const std::vector<StackShare>& next_sites) {
  if (count == 0) {
    tags = largest(next_tags, kMostFloors);
    sites = largest(next_sites, kMostFloors);
  }
  Looks::extend(next);
  lower(tags, next_tags);
  lower(sites, next_sites);
}

void Course::add(const Looks& looks, const std::vector<TagShare>& tags,
                 const std::vector<StackShare>& sites) {
  if (stretches_.empty() || stretches_.back().count >= stride_) {
    if (stretches_.size() == kMostStretches) double_stride();
    stretches_.emplace_back();
  }
  stretches_.back().extend(looks, tags, sites);
}

void Course::double_stride() {
  stride_ *= 2;
  std::vector<Stretch> merged;
  for (std::size_t index = 0; index < stretches_.size(); index += 2) {
    const Stretch& second = stretches_[index + 1];
    merged.emplace_back(std::move(stretches_[index])).extend(second, second.tags, second.sites);
  }
  stretches_ = std::move(merged);
}

}  // namespace millpond::cli
