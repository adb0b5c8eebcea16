// Giving back memory that has been idle for release_after.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <map>
#include <memory>

#include "pool/store.hpp"

namespace millpond::detail {

/// Hits keep no times. What a cache has beyond the most that it took in the last few ticks was idle
/// for all of them, and so was the least that lay outside the caches.
class IdleMemory {
 public:
  /// In release_after.
  static constexpr std::size_t kTicks = 4;

  /// Needs the pool's lock and relaxed capture mode. Never waits.
  void tick(Store& store);

 private:
  using Ticks = std::array<Bytes, kTicks>;

  struct Demand {
    Ticks most_taken{};
    Ticks allocations{};
  };

  std::size_t next_ = 0;
  std::map<CacheKey, Demand> demands_;
  Ticks least_outside_{};
};

/// Calls a function at intervals, from a thread of its own, until it is destroyed or the process
/// exits. Both wait for a call that is under way, so hold no pool's lock.
class Ticker {
 public:
  Ticker(std::chrono::microseconds interval, std::function<void()> tick);
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  ~Ticker();

 private:
  std::shared_ptr<bool> stopped_ = std::make_shared<bool>(false);
};

}  // namespace millpond::detail
