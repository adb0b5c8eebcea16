// Waiting for fences: on the host, for a bounded time, holding no lock.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <future>
#include <vector>

#include "streams/context_fence.hpp"

namespace millpond::detail {

/// What would bring memory back.
struct Outstanding {
  std::vector<Ticket> tickets;
  std::shared_future<bool> release;  ///< The backing's, if one is under way.
};

/// A release takes time even on an idle device, which max_wait=0 is not meant to forbid.
inline Deadline allowing_a_release(Deadline deadline) {
  return std::max(deadline, Deadline::clock::now() + std::chrono::seconds{1});
}

enum class Until : std::uint8_t { any, all };

/// An interpreter's lock, which other threads may need before what we wait for can happen.
struct HostLock {
  void* (*release)();  ///< Null if this thread does not have it.
  void (*restore)(void* released);
};

inline std::atomic<const HostLock*> g_host_lock{nullptr};

/// Its destructor may end the thread, as Python does to a daemon thread at exit.
class WithoutHostLock {
 public:
  WithoutHostLock() : released_{lock_ != nullptr ? lock_->release() : nullptr} {}
  WithoutHostLock(const WithoutHostLock&) = delete;
  WithoutHostLock& operator=(const WithoutHostLock&) = delete;
  ~WithoutHostLock() noexcept(false) {
    if (released_ != nullptr) lock_->restore(released_);
  }

 private:
  const HostLock* lock_ = g_host_lock.load();
  void* released_;
};

/// False if there was nothing to wait for, or the time ran out.
///
/// A stream is never made to wait on the GPU: a lazy fence also covers work enqueued after the
/// free, which may itself be waiting for the caller.
bool wait_for(Outstanding outstanding, Until until, Deadline deadline);

/// Waits until the context's attached streams have run all that they have so far. False at once if
/// one cannot be fenced, as in a capture.
bool wait_for_attached_streams(const DriverContext& context, Deadline deadline);

/// Passes all that the timeline has so far, by waiting for its whole context.
bool wait_for_all_of(const TimelinePtr& timeline, Deadline deadline);

}  // namespace millpond::detail
