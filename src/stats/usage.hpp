// The counters that one stream's cache keeps for itself, so that hits share no cache line.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "base/bits.hpp"

namespace millpond::detail {

/// A number of bytes, and its highest in the window.
struct Level {
  Bytes now = 0;
  Bytes most = 0;

  void raise(Bytes bytes) noexcept { raise_to(most, now += bytes); }
};

/// Counts requests by the power of two that they round up to, from 256 B.
struct Histogram {
  std::array<std::uint64_t, 37> counts{};

  void add(Bytes size) noexcept { ++counts[floor_log2((size - 1) | 255U) - 7]; }
  static constexpr Bytes bound(std::size_t index) { return Bytes{256} << index; }
};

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

  std::array<Level, 3> live_by_tier;
  Bytes peak_live = 0;  ///< Over the windows since the peaks were reset.

  /// Over the windows since release_after last looked.
  struct Recent {
    Bytes most_taken = 0;
    std::uint64_t allocations = 0;
  } recent;

  Recent take_recent() noexcept { return std::exchange(recent, {}); }

  [[nodiscard]] Bytes taken() const noexcept { return live + wasted + pending; }

  void allocate(Bytes size, Bytes taken_bytes) noexcept {
    raise_to(most_live, live += size);
    raise_to(most_wasted, wasted += taken_bytes - size);
    ++allocations;
  }

  void lease(Bytes size) noexcept { raise_to(most_leased, leased += size); }

  void free(Bytes size, Bytes taken_bytes) noexcept {
    live -= size;
    wasted -= taken_bytes - size;
    least_taken = std::min(least_taken, taken());
  }

  void settle(Bytes taken_bytes) noexcept {
    pending -= taken_bytes;
    least_taken = std::min(least_taken, taken());
  }

  void begin_window() noexcept {
    recent.most_taken = std::max(recent.most_taken, most_live + most_wasted + pending);
    recent.allocations += std::exchange(allocations, 0);
    most_live = live;
    most_wasted = wasted;
    most_leased = leased;
    for (Level& tier : live_by_tier) tier.most = tier.now;
    least_taken = taken();
  }
};

}  // namespace millpond::detail
