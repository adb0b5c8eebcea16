// Giving segments back to the driver, which may wait for the whole device.
#pragma once

#include "host/host_blocks.hpp"
#include "streams/wait.hpp"

namespace millpond::detail {

/// A segment counts against the limit until its release has ended, but leaves the books before
/// that begins. So whoever finds no room must be able to wait for every release.
class HostReleases {
 public:
  /// Releases what `take` gives, on another thread, and returns its bytes.
  Bytes begin(const std::function<HostSegments()>& take);

  /// On any device. One is under way from before its `take` is called.
  [[nodiscard]] bool any_under_way() const noexcept { return *under_way_ != 0; }
  /// Until none is. False if the time runs out.
  bool wait(Deadline deadline) const;  // NOLINT(modernize-use-nodiscard)

 private:
  class Release;
  using Count = std::shared_ptr<std::atomic<unsigned>>;  // A release may outlive its pool.

  Count under_way_ = std::make_shared<std::atomic<unsigned>>(0);
};

}  // namespace millpond::detail
