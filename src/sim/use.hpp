// Which pieces of device work are known to come before which.
#pragma once

#include <cstdint>
#include <map>
#include <memory>

namespace millpond::sim {

/// Counts driver calls.
using Tick = std::uint64_t;
inline constexpr Tick kNever = ~Tick{0};

/// For each stream id, how many of its operations come first.
using Clock = std::map<std::uint64_t, std::uint64_t>;

/// One operation on a stream, as the memory that it touched remembers it.
struct Use {
  std::uint64_t stream = 0;
  std::uint64_t number = 0;
  Tick known_at = kNever;  ///< When the host learnt that it was done.
};

using UsePtr = std::shared_ptr<Use>;

/// An operation that is running.
struct Actor {
  UsePtr use;
  Tick enqueued_at = 0;
  Clock clock;
  int device = 0;

  /// By stream order, by waits for events, or because the host had seen it end.
  [[nodiscard]] bool follows(const Use& earlier) const {
    if (earlier.known_at <= enqueued_at) return true;
    const auto seen = clock.find(earlier.stream);
    return seen != clock.end() && seen->second >= earlier.number;
  }
};

}  // namespace millpond::sim
