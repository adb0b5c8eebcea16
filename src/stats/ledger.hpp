// Adds up the streams' counters, and keeps the peaks.
#pragma once

#include "backing/backing.hpp"
#include "millpond/stats.hpp"
#include "stats/usage.hpp"

namespace millpond::detail {

/// A *window* runs from one reading to the next, and a reading is taken before held changes.
/// A peak is the largest sum of the streams' own peaks in one window. That is exact if one stream
/// was at work in it; otherwise it is high by at most what the others swung.
class Ledger {
 public:
  /// The sums for one reading.
  class Window {
   public:
    /// Also begins the cache's next window.
    void add(Usage& usage, Bytes owned, bool pinned) noexcept;

   private:
    friend class Ledger;

    Usage sum_;
    Bytes pinned_ = 0;
    Bytes most_pinned_ = 0;
    Bytes least_not_cached_ = 0;
    Bytes least_live_ = 0;
    Bytes widest_swing_ = 0;
  };

  void close(const Window& window, const BackingCounters& backing) noexcept;

  /// All that is freed and not back in its cache.
  void note_pending(Bytes total) noexcept;
  /// The part of that which waits only for graphs to go, and so counts as pinned.
  void note_parked(Bytes total) noexcept;
  [[nodiscard]] Bytes parked() const noexcept { return parked_; }
  void note_miss() noexcept { ++stats_.misses; }
  void note_failure() noexcept { ++stats_.failed_allocations; }

  /// As of the last reading.
  [[nodiscard]] const Stats& stats() const noexcept { return stats_; }

  /// Peak live estimated from below. Policy uses it, since growth must not feed on an overestimate.
  [[nodiscard]] Bytes sure_peak_live() const noexcept { return sure_peak_live_; }

 private:
  Stats stats_;
  Bytes sure_peak_live_ = 0;
  Bytes parked_ = 0;
  Bytes most_parked_ = 0;
};

}  // namespace millpond::detail
