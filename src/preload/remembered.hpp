// What each thread remembers from its last stream-ordered calls, so that its next takes no lock.
#pragma once

#include <array>

#include "preload/contexts.hpp"
#include "preload/gauge.hpp"

namespace millpond::detail {

struct ServedStream {
  Served* context = nullptr;               ///< Null if its allocations are the driver's.
  const Attachment* attachment = nullptr;  ///< Null if it must be treated as bare.
};

/// It holds until g_hooks_epoch changes.
struct KnownStream {
  CUstream handle = nullptr;
  std::uint64_t epoch = 0;
  ServedStream stream;
};

/// A thread's share in the account of a device's default driver pool.
struct OwnShare {
  int device = -1;
  Gauge* gauge = nullptr;
  Gauge::Share* share = nullptr;
};

struct Remembered {
  std::array<KnownStream, 8> streams;
  OwnShare share;  ///< For the device that it used last.
};

/// This thread's. Finding it is a call into the loader, so a hook does that once.
[[gnu::always_inline]] inline Remembered& remembered() noexcept {
  static constinit thread_local Remembered own;
  Remembered* found = &own;
  asm("" : "+r"(found));  // Or GCC would make that call again at each use.
  return *found;
}

}  // namespace millpond::detail
