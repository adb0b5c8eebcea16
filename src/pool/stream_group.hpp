// Streams that may use each other's blocks without saying so.
#pragma once

#include <vector>

#include "pool/timeline.hpp"

namespace millpond::detail {

/// PyTorch's and CuPy's own allocators reuse a block only on its stream, or after a wait for the
/// whole device. Programs count on that: FSDP frees on one stream what another is still reading,
/// and makes the first wait before it allocates again. So a group's freed bytes go to another
/// stream or lose their address only once every member has passed the free.
class StreamGroup {
 public:
  /// It stays until it is detached and its last fence has passed.
  void add(const TimelinePtr& member);

  /// Fences all that the members have so far. False if one cannot be fenced now.
  bool fence(std::vector<Ticket>& tickets) noexcept;

 private:
  SpinLock lock_;  // After a grouped timeline's, and before a member's.
  std::vector<TimelinePtr> members_;
};

}  // namespace millpond::detail
