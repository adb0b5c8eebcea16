// The program's streams and captures, whose ends the hooks see.
#pragma once

#include "preload/remembered.hpp"

namespace millpond::detail {

/// Fills in `known`, if the answer will last.
ServedStream serve_stream_slowly(CUstream handle, std::uint64_t epoch, KnownStream& known);

/// Attaches it at first sight. It must not be capturing.
[[gnu::always_inline]] inline ServedStream serve_stream(CUstream handle, Remembered& own) {
  const std::size_t slot = reinterpret_cast<std::uintptr_t>(handle) * 0x9e3779b97f4a7c15U >> 61U;
  KnownStream& known = own.streams[slot];
  const std::uint64_t epoch = g_hooks_epoch.load();
  if (known.handle == handle && known.epoch == epoch) [[likely]]
    return known.stream;
  return serve_stream_slowly(handle, epoch, known);
}

CUresult destroy_stream(CUresult (*real)(CUstream), CUstream handle);
void forget_streams_of_ended_contexts();

CUresult end_capture(decltype(&cuStreamEndCapture) real, CUstream handle, CUgraph* graph);

}  // namespace millpond::detail
