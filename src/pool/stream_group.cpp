// Fences over several streams.
#include "pool/stream_group.hpp"

#include <algorithm>
#include <mutex>

namespace millpond::detail {

void StreamGroup::add(const TimelinePtr& member) {
  std::vector<TimelinePtr> gone;  // Dropped after the lock, since they may destroy events.
  const std::lock_guard lock{lock_};
  gone.reserve(members_.size());
  const RelaxedCaptureMode relaxed;
  std::erase_if(members_, [&](const TimelinePtr& other) {
    const auto last = other->is_attached() ? std::nullopt : other->fence_now();
    if (!last || other->poll(*last) != Progress::passed) return false;
    gone.push_back(other);
    return true;
  });
  if (std::find(members_.begin(), members_.end(), member) == members_.end()) {
    members_.push_back(member);
  }
}

bool StreamGroup::fence(std::vector<Ticket>& tickets) noexcept try {
  const std::lock_guard lock{lock_};
  tickets.clear();
  for (const TimelinePtr& member : members_) {
    const std::optional<Stamp> stamp = member->fence_now();
    if (!stamp) return false;
    if (*stamp > member->passed()) tickets.push_back({member, *stamp});
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace millpond::detail
