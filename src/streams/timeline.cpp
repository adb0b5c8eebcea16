// Recording and polling one stream's fences.
#include "streams/timeline.hpp"

#include <algorithm>
#include <mutex>

#include "driver/context_use.hpp"
#include "streams/stream_group.hpp"

// NOLINTBEGIN(misc-no-recursion): a grouped timeline polls plain ones, which poll no others.
namespace millpond::detail {
namespace {

// With this many in flight, the newest is moved later instead.
constexpr std::size_t kMostFences = 64;
// A poll that gives up makes the pool grow, so it outwaits any ordinary event call by the holder.
constexpr auto kPatienceForLock = std::chrono::microseconds{200};

bool surely_not_capturing(CUstream handle) noexcept {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return api().cuStreamIsCapturing(handle, &status) == CUDA_SUCCESS &&
         status == CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace

void Timeline::attach(CUstream handle) {
  const std::lock_guard lock{lock_};
  handle_ = handle;
  ++attachments_;
}

void Timeline::detach(bool stream_ends) noexcept {
  const ContextUse use{*context_};
  const std::lock_guard lock{lock_};
  if (attachments_ == 1 && handle_ != nullptr && can_touch_stream(use)) {
    ended_ = stream_ends;
    record_attached(now(), true);
  }
  if (is_attached()) --attachments_;  // The end of the context may have done it.
}

void Timeline::follow_with(OwnedStream follower) {
  follower_ = std::move(follower);
  attach(follower_.get());
}

void Timeline::end_at_last_fence() noexcept {
  const std::lock_guard lock{lock_};
  // A free that came after that fence has a higher stamp, and so stays unfenced.
  now_ = std::min(now(), recorded_.load());
  ended_ = true;
}

bool Timeline::fence_bare(CUstream handle, bool exact) noexcept {
  const std::lock_guard lock{lock_};
  return record(handle, exact);
}

void Timeline::fence_attached(Stamp stamp, bool exact) noexcept {
  const ContextUse use{*context_, std::try_to_lock};
  const std::lock_guard lock{lock_};
  if (stamp > recorded_ && can_touch_stream(use)) record_attached(stamp, exact);
}

std::optional<Stamp> Timeline::fence_now() noexcept {
  const ContextUse use{*context_, std::try_to_lock};
  const std::unique_lock lock{lock_, kPatienceForLock};
  if (!lock || use.gave_up()) return std::nullopt;
  if (!can_touch_stream(use)) {
    return is_attached() ? std::nullopt : std::optional{ended_ ? now() : recorded_.load()};
  }
  const Stamp stamp = now();
  record_attached(stamp, true);
  return stamp <= recorded_ ? std::optional{stamp} : std::nullopt;
}

Timeline::Mark Timeline::mark() {
  const ContextUse use{*context_};
  std::optional<ContextScope> scope;
  if (is_green_default() && !context_->gone()) scope.emplace(context_->handle());
  const std::lock_guard lock{lock_};
  if (!can_touch_stream(use)) return {};
  Mark mark{make_event(context_), capture_of(handle_).id};
  check(api().cuEventRecord(mark.event.get(), handle_), "cuEventRecord");
  return mark;
}

std::optional<Capture> Timeline::capture() {
  const ContextUse use{*context_};
  const std::lock_guard lock{lock_};
  if (!can_touch_stream(use) || !is_capturing(handle_)) return std::nullopt;
  return capture_of(handle_);
}

Progress Timeline::poll(Stamp stamp) noexcept {
  if (stamp <= passed()) return Progress::passed;
  const ContextUse use{*context_, std::try_to_lock};
  const std::unique_lock lock{lock_, kPatienceForLock};
  if (!lock || use.gave_up()) return Progress::waiting;
  const bool touchable = can_touch_stream(use);
  if (stamp <= passed()) return Progress::passed;
  if (stamp > recorded_ && (touchable || group_)) record_attached(stamp, true);
  const Progress oldest = retire_passed_fences();
  if (stamp <= passed()) return Progress::passed;
  return stamp <= recorded_ ? oldest : Progress::unfenced;
}

Stamp Timeline::close() noexcept {
  const std::lock_guard lock{lock_};
  return ended_ ? kEveryStamp : now_++;
}

std::vector<Ticket> Timeline::awaited_members() {
  const std::lock_guard lock{lock_};
  return fences_.empty() ? std::vector<Ticket>{} : fences_.back().members;
}

void Timeline::pass(Stamp stamp) noexcept {
  const std::lock_guard lock{lock_};
  pass_locked(stamp);
}

std::optional<Stamp> Timeline::try_close() noexcept {
  const std::unique_lock lock{lock_, kPatienceForLock};
  if (!lock) return std::nullopt;
  return ended_ ? kEveryStamp : now_++;
}

void Timeline::try_pass(Stamp stamp) noexcept {
  if (const std::unique_lock lock{lock_, kPatienceForLock}; lock) pass_locked(stamp);
}

void Timeline::pass_locked(Stamp stamp) noexcept {
  passed_ = std::max(passed(), stamp);
  recorded_ = std::max(recorded_.load(), stamp);
}

/// Also takes note of a context that has ended.
bool Timeline::can_touch_stream(const ContextUse& use) noexcept {
  if (use.gave_up()) return false;
  if (!use) {
    passed_ = recorded_ = kEveryStamp;
    attachments_ = 0;
    fences_.clear();
  } else if (context_->is_green() && context_->gone()) {
    // Destroying it did not wait for its work, so nothing has passed. No more can come.
    ended_ = true;
    attachments_ = 0;
  }
  return is_attached() && (!is_green_default() || context_->is_current());
}

bool Timeline::record(CUstream handle, bool exact) noexcept {
  if (fences_.empty() || (fences_.back().exact && fences_.size() < kMostFences)) {
    try {
      // With room for every event in both lists, none is ever destroyed under the lock.
      if (spare_events_.empty()) {
        fences_.reserve(std::bit_ceil(fences_.size() + 1));
        spare_events_.reserve(fences_.capacity());
        spare_events_.push_back(make_event(context_));
      }
    } catch (const std::exception&) {
      return false;
    }
    fences_.push_back({kPassed, std::move(spare_events_.back()), false});
    spare_events_.pop_back();
  }
  Fence& fence = fences_.back();
  // Closed first: whoever took this stamp had enqueued their work by then.
  fence.stamp = close_locked();
  fence.exact = exact;
  const CUresult status = handle != nullptr
                              ? api().cuEventRecord(fence.event.get(), handle)
                              : api().record_context(context_->handle(), fence.event.get());
  if (status != CUDA_SUCCESS) {
    remove_fences(fences_.size() - 1, 1);
    return false;
  }
  recorded_.store(fence.stamp, std::memory_order_relaxed);
  return true;
}

void Timeline::record_attached(Stamp stamp, bool exact) noexcept {
  if (group_) return record_group(stamp);
  // The stream's owner may begin a capture at any moment. An event recorded in one marks nothing,
  // and querying it would invalidate the capture.
  if (surely_not_capturing(handle_) && record(handle_, exact) && !surely_not_capturing(handle_)) {
    remove_fences(fences_.size() - 1, 1);
  }
}

void Timeline::record_group(Stamp stamp) noexcept {
  try {
    fences_.reserve(fences_.size() + 1);
  } catch (const std::bad_alloc&) {
    return;
  }
  Fence fence;
  fence.stamp = group_->fence(*this, stamp, fence.members).value_or(kPassed);
  if (fence.stamp <= recorded_) return;
  if (fences_.size() == kMostFences) fences_.pop_back();
  recorded_.store(fence.stamp, std::memory_order_relaxed);
  fences_.push_back(std::move(fence));
}

/// Empty if the driver fails, which may mean that a whole capture fell between the two checks in
/// record_attached.
std::optional<Progress> Timeline::query(Fence& fence) const noexcept {
  if (!group_) {
    const CUresult status = api().cuEventQuery(fence.event.get());
    if (status == CUDA_ERROR_NOT_READY) return Progress::waiting;
    return status == CUDA_SUCCESS ? std::optional{Progress::passed} : std::nullopt;
  }
  for (auto& members = fence.members; !members.empty(); members.pop_back()) {
    const auto& [member, stamp] = members.back();
    if (const Progress progress = member->poll(stamp); progress != Progress::passed)
      return progress;
  }
  return Progress::passed;
}

/// Returns the state of the oldest fence that is left.
Progress Timeline::retire_passed_fences() noexcept {
  // Fences pass in order. The newest is asked first, and then the rest are bisected.
  Progress oldest = Progress::waiting;
  std::size_t passed_count = 0;
  for (std::size_t end = fences_.size(), at = end - 1; passed_count < end;
       at = (passed_count + end) / 2) {
    const std::optional<Progress> progress = query(fences_[at]);
    if (!progress) {
      remove_fences(at, 1);
      --end;
    } else if (progress == Progress::passed) {
      passed_ = std::max(passed(), fences_[at].stamp);
      passed_count = at + 1;
    } else {
      oldest = *progress;
      end = at;
    }
  }
  remove_fences(0, passed_count);
  // Someone is waiting now, so a busy stream must not keep moving its last fence on.
  if (!fences_.empty()) fences_.back().exact = true;
  return oldest;
}

void Timeline::remove_fences(std::size_t first, std::size_t count) noexcept {
  const auto begin = fences_.begin() + static_cast<std::ptrdiff_t>(first);
  const auto end = begin + static_cast<std::ptrdiff_t>(count);
  for (auto fence = begin; fence != end; ++fence) {
    if (fence->event) spare_events_.push_back(std::move(fence->event));
  }
  fences_.erase(begin, end);
  recorded_ = std::max(passed(), fences_.empty() ? kPassed : fences_.back().stamp);
}

}  // namespace millpond::detail
// NOLINTEND(misc-no-recursion)
