// The dial between memory and time: how far a pool may grow past its peak live to spare moves.
#pragma once

#include <optional>

#include "backing/plan.hpp"
#include "stats/ledger.hpp"

namespace millpond::detail {

/// A pool always creates pages up to a little over its recent peak live. Past that it moves idle
/// ones. A job that keeps it moving earns an *overdraft*, more growth, until it settles or reaches
/// the option's ceiling. Needs the pool's lock.
class Slack {
 public:
  /// How much a miss may create although there are idle pages; see Terms.
  struct Room {
    Bytes cheap = 0;
    Bytes settling = 0;
  };

  static constexpr double kDefaultPercent = 10;

  /// `percent` is the option, or empty for no ceiling.
  explicit Slack(std::optional<double> percent) noexcept;

  void note_window(const Ledger::Window& window) noexcept;
  void note_pages(std::uint64_t created, std::uint64_t moved) noexcept;
  /// For when the program has given memory back on purpose. Right after a reading.
  void forget(const Stats& stats) noexcept;

  /// The recent peak live, counting a request that is about to be served.
  [[nodiscard]] Bytes demand(const Stats& stats, Bytes request) const noexcept {
    return std::max(recent_peak(), stats.live_bytes + request);
  }
  [[nodiscard]] Room room(const Stats& stats, Bytes request) const noexcept;
  /// How far past the option's ceiling that many more bytes would take the pool.
  [[nodiscard]] Bytes overshoot(const Stats& stats, Bytes request, Bytes created) const noexcept;
  /// What the option allows over the recent peak live, or 0 if there is no ceiling.
  [[nodiscard]] Bytes allowance() const noexcept;
  /// A size of page, made smaller if the option is too low for what such pages would strand.
  [[nodiscard]] Bytes scale_page(Bytes usual) const noexcept;

 private:
  [[nodiscard]] Bytes least() const noexcept;
  [[nodiscard]] Bytes recent_peak() const noexcept { return std::max(peak_, earlier_peak_); }

  std::optional<double> share_;
  // The peaks of this epoch and of the one before. An epoch is a fixed number of allocations.
  Bytes peak_ = 0;
  Bytes earlier_peak_ = 0;
  std::uint64_t allocations_in_epoch_ = 0;
  double free_moves_ = 0;  // Those that would add nothing to the overdraft.
  Bytes overdraft_ = 0;
  Bytes peak_at_fresh_start_ = 0;
};

}  // namespace millpond::detail
