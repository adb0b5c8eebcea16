// The program's streams and captures, whose ends the hooks see.
#pragma once

#include "preload/contexts.hpp"

namespace millpond::detail {

struct ServedStream {
  Served* context = nullptr;               ///< Null if its allocations are the driver's.
  const Attachment* attachment = nullptr;  ///< Null if it must be treated as bare.
};

/// Attaches it at first sight. It must not be capturing.
ServedStream serve_stream(CUstream handle);

CUresult destroy_stream(CUresult (*real)(CUstream), CUstream handle);
void forget_streams_of_ended_contexts();

/// Counted from before the call that begins one until after the call that ends it.
inline std::atomic<std::size_t> g_captures{0};

inline std::atomic<bool> g_ever_captured{false};

/// Around the call that begins a capture. It waits, for a bounded time, for every NoCapture that
/// holds.
void before_capture();
void after_beginning(CUresult status) noexcept;
CUresult end_capture(decltype(&cuStreamEndCapture) real, CUstream handle, CUgraph* graph);

/// If it holds, no capture is open and none begins for a while, so calls on a whole context are
/// safe.
class NoCapture {
 public:
  NoCapture() noexcept;
  NoCapture(const NoCapture&) = delete;
  NoCapture& operator=(const NoCapture&) = delete;
  ~NoCapture();

  explicit operator bool() const noexcept { return holds_; }

 private:
  bool holds_;
};

}  // namespace millpond::detail
