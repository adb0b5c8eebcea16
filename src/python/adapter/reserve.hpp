// What one device's pool holds, as PyTorch's memory_stats counts it.
#pragma once

#include <algorithm>
#include <chrono>

#include "allocations.hpp"

namespace millpond::torch {

/// Each figure is the highest of its readings, which are taken whenever pages change and whenever
/// someone asks. The pool has one store for all sizes, so it all counts as PyTorch's large pool.
class Reserve {
 public:
  explicit Reserve(const Pool& pool) : pool_{pool}, changes_{bridge::page_changes(pool)} {}

  /// Once for each change.
  bool pages_changed() {
    const std::uint64_t now = changes_.load(std::memory_order_relaxed);
    return seen_.load(std::memory_order_relaxed) != now && seen_.exchange(now) != now;
  }

  /// `elsewhere` is what MemPools with their own allocators have. Returns the bytes reserved.
  std::size_t read(const Allocations::Counts& counts, std::size_t elsewhere) {
    const std::lock_guard lock{mutex_};
    return read_locked(pool_.stats(), counts, elsewhere);
  }

  void note_failure(bool for_good) {
    const std::lock_guard lock{mutex_};
    ++(for_good ? stats_.num_ooms : stats_.num_alloc_retries);
  }

  api::DeviceStats report(const Allocations::Counts& counts, std::size_t elsewhere) {
    const std::lock_guard lock{mutex_};
    const Stats now = bridge::settled_stats(pool_);
    look_for_stranded();
    read_locked(now, counts, elsewhere);
    move_to(stats_.inactive_split_bytes, std::min<std::size_t>(stranded_, now.cached_bytes));
    api::DeviceStats stats = stats_;
    stats.allocation = stats.active = counts.blocks;
    stats.allocated_bytes = stats.active_bytes = counts.rounded;
    stats.requested_bytes = counts.requested;
    for (const std::size_t type : kTypes) {
      Stat& reserved = stats.reserved_bytes[type];
      reserved.peak = std::max(reserved.peak, counts.rounded[type].peak);
      Stat& active = stats.active_bytes[type];
      active.current += static_cast<std::int64_t>(now.pending_bytes);
      active.freed -= std::min(active.freed, static_cast<std::int64_t>(now.pending_bytes));
      most_active_[type] = active.peak =
          std::max({active.peak, active.current, most_active_[type]});
    }
    stats.max_split_size = -1;
    return stats;
  }

  void reset_peaks() {
    const std::lock_guard lock{mutex_};
    for_each_stat([](Stat& stat) { stat.reset_peak(); });
    most_active_ = {};
  }

  void reset_totals() {
    const std::lock_guard lock{mutex_};
    for_each_stat([](Stat& stat) { stat.reset_accumulated(); });
    stats_.num_ooms = stats_.num_alloc_retries = stats_.num_sync_all_streams = 0;
    stats_.num_device_alloc = stats_.num_device_free = 0;
  }

 private:
  using Stat = c10::CachingAllocator::Stat;
  using StatType = c10::CachingAllocator::StatType;
  using Clock = std::chrono::steady_clock;

  static constexpr std::array kTypes{static_cast<std::size_t>(StatType::AGGREGATE),
                                     static_cast<std::size_t>(StatType::LARGE_POOL)};

  static void move_to(c10::CachingAllocator::StatArray& stats, std::size_t value) {
    for (const std::size_t type : kTypes) {
      const auto present = static_cast<std::size_t>(stats[type].current);
      value > present ? stats[type].increase(value - present)
                      : stats[type].decrease(present - value);
    }
  }

  template <typename Change>
  void for_each_stat(Change change) {
    for (auto* stats : {&stats_.reserved_bytes, &stats_.segment, &stats_.inactive_split_bytes}) {
      std::for_each(stats->begin(), stats->end(), change);
    }
  }

  std::size_t read_locked(const Stats& now, const Allocations::Counts& counts,
                          std::size_t elsewhere) {
    // Programs take reserved less allocated for room, which stranded and wasted bytes are not.
    // Pinned ones are room for their own pool, as on PyTorch's allocator.
    const std::size_t spare = now.cached_bytes -
                              std::min<std::size_t>(now.cached_bytes, stranded_) +
                              now.pending_bytes + now.pinned_bytes;
    const auto allocated = static_cast<std::size_t>(counts.rounded[0].current);
    // A block that was freed between the two readings is in both.
    const std::size_t most = now.held_bytes + now.paused_bytes + now.overflowed_bytes;
    const std::size_t reserved =
        std::max(std::min(counts.rounded_in_pool + spare, most) + elsewhere, allocated);
    move_to(stats_.reserved_bytes, reserved);
    if (now.held_bytes > last_.held_bytes) note_growth(now, counts, elsewhere);
    move_to(stats_.segment, now.pages_created - now.pages_released);
    const auto since = [&](std::uint64_t Stats::* count) {
      return static_cast<std::int64_t>(now.*count - last_.*count);
    };
    stats_.num_device_alloc += since(&Stats::pages_created);
    stats_.num_device_free += since(&Stats::pages_released);
    stats_.num_sync_all_streams += since(&Stats::waits);
    last_ = now;
    return reserved;
  }

  /// People size a card by the peak, so that leaves out only other libraries' blocks.
  void note_growth(const Stats& now, const Allocations::Counts& counts, std::size_t elsewhere) {
    const std::size_t all = now.live_bytes + now.paused_bytes + now.overflowed_bytes;
    const std::size_t others =
        std::min<std::size_t>(now.live_bytes, all - std::min(all, counts.in_pool));
    for (const std::size_t type : kTypes) {
      std::int64_t& peak = stats_.reserved_bytes[type].peak;
      peak = std::max(peak, static_cast<std::int64_t>(now.held_bytes - others + elsewhere));
    }
  }

  /// It looks at every block, which a loop on memory_allocated should hardly pay for. So looks get
  /// a twentieth of the time, and may save up a second's share: a few in a row are all exact.
  void look_for_stranded() {
    const Clock::time_point start = Clock::now();
    if (start < next_look_) return;
    stranded_ = bridge::stranded_bytes(pool_);
    next_look_ =
        std::max(next_look_, start - std::chrono::seconds{1}) + 20 * (Clock::now() - start);
  }

  Pool pool_;
  const std::atomic<std::uint64_t>& changes_;
  std::atomic<std::uint64_t> seen_{0};

  std::mutex mutex_;
  api::DeviceStats stats_;
  Stats last_;
  std::array<std::int64_t, 3> most_active_{};
  std::size_t stranded_ = 0;
  Clock::time_point next_look_;
};

}  // namespace millpond::torch
