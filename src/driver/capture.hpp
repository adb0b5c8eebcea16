// Noticing graph captures, and staying out of their way.
#pragma once

#include <cstdint>
#include <memory>

#include "driver/api.hpp"

namespace millpond::detail {

/// Also true for a capture that was invalidated and has not been ended.
inline bool is_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  check(api().cuStreamIsCapturing(stream, &status), "cuStreamIsCapturing");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

struct Capture {
  std::uint64_t id = 0;
  CUgraph graph = nullptr;  ///< Null if the capture is not active.
};

Capture capture_of(CUstream stream);

/// Keeps `token` until the graph, its executables and their launches are all gone. A driver thread
/// may drop it, so its destructor must not call CUDA. Throws for the null graph of a capture that
/// was invalidated.
void keep_with_graph(CUgraph graph, std::shared_ptr<void> token);

/// While it lives, this thread's queries and allocations do not invalidate anyone's capture.
class RelaxedCaptureMode {
 public:
  RelaxedCaptureMode() noexcept { api().cuThreadExchangeStreamCaptureMode(&other_); }
  RelaxedCaptureMode(const RelaxedCaptureMode&) = delete;
  RelaxedCaptureMode& operator=(const RelaxedCaptureMode&) = delete;
  ~RelaxedCaptureMode() { api().cuThreadExchangeStreamCaptureMode(&other_); }

 private:
  CUstreamCaptureMode other_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace millpond::detail
