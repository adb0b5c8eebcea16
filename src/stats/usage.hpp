// The counters that one stream's cache keeps for itself, so that hits share no cache line.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/bits.hpp"

namespace millpond::detail {

struct Usage {
  Bytes live = 0;
  Bytes wasted = 0;
  Bytes pending = 0;
  Bytes leased = 0;  ///< Part of live.

  // Since the window began; see Ledger.
  std::uint64_t allocations = 0;
  Bytes most_live = 0;
  Bytes most_wasted = 0;
  Bytes most_leased = 0;
  Bytes least_taken = 0;

  [[nodiscard]] Bytes taken() const noexcept { return live + wasted + pending; }

  void allocate(Bytes size, Bytes taken_bytes) noexcept {
    live += size;
    wasted += taken_bytes - size;
    ++allocations;
    most_live = std::max(most_live, live);
    most_wasted = std::max(most_wasted, wasted);
  }

  void lease(Bytes size) noexcept { most_leased = std::max(most_leased, leased += size); }

  void free(Bytes size, Bytes taken_bytes) noexcept {
    live -= size;
    wasted -= taken_bytes - size;
    least_taken = std::min(least_taken, taken());
  }

  void make_pending(Bytes size, Bytes taken_bytes) noexcept {
    pending += taken_bytes;
    free(size, taken_bytes);
  }

  void settle(Bytes taken_bytes) noexcept {
    pending -= taken_bytes;
    least_taken = std::min(least_taken, taken());
  }

  void begin_window() noexcept {
    allocations = 0;
    most_live = live;
    most_wasted = wasted;
    most_leased = leased;
    least_taken = taken();
  }
};

}  // namespace millpond::detail
