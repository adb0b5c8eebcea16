// Adds up the streams' counters, and keeps the peaks.
#pragma once

#include <array>
#include <chrono>
#include <vector>

#include "backing/backing.hpp"
#include "millpond/stats.hpp"
#include "stats/tag_book.hpp"
#include "stats/usage.hpp"

namespace millpond::detail {

/// The moment of peak live.
struct PeakMoment {
  std::chrono::steady_clock::time_point seen;  ///< At the first reading after it.
  Bytes live = 0;
  Bytes held = 0;
  std::vector<Bytes> live_by_tag;
};

/// A *window* runs from one reading to the next, and a reading is taken before held changes.
/// A peak is the largest sum of the streams' own peaks in one window. That is exact if one stream
/// was at work in it; otherwise it is high by at most what the others swung.
class Ledger {
 public:
  /// The sums for one reading.
  class Window {
   public:
    Window();

    /// Also begins the cache's next window.
    void add(Usage& usage, TagBook& tags, Bytes owned, bool pinned) noexcept;

   private:
    friend class Ledger;

    Usage sum_;
    std::vector<TagBook::Peaks> tags_;
    Bytes pinned_ = 0;
    Bytes most_pinned_ = 0;
    Bytes least_not_cached_ = 0;
    Bytes least_live_ = 0;
    Bytes widest_swing_ = 0;
  };

  void close(const Window& window, const BackingCounters& backing);
  /// Right after a reading.
  void reset_peaks();

  /// All that is freed and not back in its cache.
  void note_pending(Bytes total) noexcept;
  /// The part of that which waits only for graphs to go, and so counts as pinned.
  void note_parked(Bytes total) noexcept;
  [[nodiscard]] Bytes parked() const noexcept { return parked_; }
  void note_miss() noexcept { ++stats_.misses; }
  void note_driver_time(std::chrono::nanoseconds time) noexcept {
    stats_.driver_nanoseconds += static_cast<std::uint64_t>(time.count());
  }
  void note_wait(std::chrono::nanoseconds time) noexcept {
    ++stats_.waits;
    stats_.wait_nanoseconds += static_cast<std::uint64_t>(time.count());
  }
  void note_failure() noexcept { ++stats_.failed_allocations; }

  /// As of the last reading.
  [[nodiscard]] const Stats& stats() const noexcept { return stats_; }

  [[nodiscard]] const PeakMoment& peak() const noexcept { return peak_; }
  [[nodiscard]] const std::array<Bytes, 3>& peak_live_by_tier() const noexcept {
    return tier_peaks_;
  }
  [[nodiscard]] const std::vector<Bytes>& peak_live_by_tag() const noexcept { return tag_peaks_; }

  // The same as if the peaks had never been reset, which is what a log wants.
  [[nodiscard]] Stats lifetime_stats() const noexcept;
  [[nodiscard]] const PeakMoment& lifetime_peak() const noexcept {
    return peak_.live > earlier_peak_.live ? peak_ : earlier_peak_;
  }

  /// Peak live estimated from below. Policy uses it, since growth must not feed on an overestimate.
  [[nodiscard]] Bytes sure_peak_live() const noexcept { return sure_peak_live_; }

 private:
  Stats stats_;
  PeakMoment peak_;
  std::array<Bytes, 3> tier_peaks_{};
  std::vector<Bytes> tag_peaks_;
  Stats earlier_stats_;  // The peaks before the last reset.
  PeakMoment earlier_peak_;
  Bytes sure_peak_live_ = 0;
  Bytes parked_ = 0;
  Bytes most_parked_ = 0;
};

}  // namespace millpond::detail
