// When to create pages and when to move them. docs/design.md gives the reason for each rule.
#include "store/slack.hpp"

#include <algorithm>

namespace millpond::detail {
namespace {

// How far held may exceed peak live before pages move rather than being created. A miss below the
// peak is one that a loop will repeat, so ending it for good is worth more.
constexpr double kShareAtNewPeak = 0.0125;
constexpr double kShareBelowPeak = 0.028;
// A small pool's shares come to less than a page, and it would move one back and forth for ever.
// So unless the option is 0, a miss below the peak may create this much.
constexpr Bytes kLeastBelowPeak = 6 * kMiB;

// The constants here suit the option's default. Whoever sets more wants time rather than memory, so
// each point over it adds two that need not be earned. Whoever sets less gets smaller pages.
constexpr double kDefaultShare = Slack::kDefaultPercent / 100;
constexpr double kSmallestPageScale = 1.0 / 8;

// A free move is earned by each page created, and by this many allocations.
constexpr double kAllocationsPerMove = 20;
// A peak that is a quarter higher is taken for a new job, which starts with this many.
constexpr double kFreeMovesAtStart = 512;
constexpr double kMostFreeMoves = 8192;
// This many further moves earn all of the option's slack.
constexpr double kMovesForAllSlack = 5000;

// Many steps of a training loop, so that the peak of a step never fades within one.
constexpr std::uint64_t kEpoch = 1U << 17U;

Bytes share_of(Bytes bytes, double share) {
  return static_cast<Bytes>(static_cast<double>(bytes) * share);
}

/// No move could make use of pending or pinned bytes, so they do not count against the slack.
Bytes counted_bytes(const Stats& stats) {
  return stats.held_bytes - stats.pending_bytes - stats.pinned_bytes;
}

}  // namespace

Slack::Slack(std::optional<double> percent) noexcept {
  if (percent) share_ = *percent / 100;
}

void Slack::note_window(const Ledger::Window& window) noexcept {
  // A higher peak brings room of its own, so what an earlier, smaller job earned is used up.
  overdraft_ = excess(overdraft_, excess(window.sure_peak_live, recent_peak()));
  if (window.sure_peak_live > peak_at_fresh_start_ + peak_at_fresh_start_ / 4) {
    peak_at_fresh_start_ = window.sure_peak_live;
    free_moves_ = kFreeMovesAtStart;
  }
  raise_to(peak_, window.sure_peak_live);
  free_moves_ += static_cast<double>(window.allocations) / kAllocationsPerMove;
  allocations_in_epoch_ += window.allocations;
  if (allocations_in_epoch_ < kEpoch) return;
  earlier_peak_ = allocations_in_epoch_ < 2 * kEpoch ? peak_ : 0;
  peak_ = 0;
  allocations_in_epoch_ %= kEpoch;
}

void Slack::note_pages(std::uint64_t created, std::uint64_t moved) noexcept {
  free_moves_ = std::min(free_moves_ + static_cast<double>(created), kMostFreeMoves) -
                static_cast<double>(moved);
  if (free_moves_ >= 0) return;
  const Bytes most = allowance();
  overdraft_ = std::min(overdraft_ + share_of(most, -free_moves_ / kMovesForAllSlack), most);
  free_moves_ = 0;
}

void Slack::forget(const Stats& stats) noexcept {
  peak_ = stats.live_bytes;
  earlier_peak_ = overdraft_ = peak_at_fresh_start_ = 0;
}

Slack::Room Slack::room(const Stats& stats, Bytes request) const noexcept {
  if (!share_) return {kUnlimited, kUnlimited};
  const Bytes peak = demand(stats, request);
  const Bytes most = std::max(share_of(peak, *share_), least());
  const Bytes usual = share_of(peak, 2 * std::max(*share_ - kDefaultShare, 0.0)) +
                      (peak > recent_peak() ? share_of(peak, kShareAtNewPeak)
                                            : std::max(share_of(peak, kShareBelowPeak), least()));
  const Bytes overdraft = excess(overdraft_, peak - recent_peak());
  return {excess(peak + std::min(most, usual), counted_bytes(stats)),
          excess(peak + std::min(most, usual + overdraft), counted_bytes(stats))};
}

Bytes Slack::scale_page(Bytes usual) const noexcept {
  if (!share_) return usual;
  return share_of(usual, std::clamp(*share_ / kDefaultShare, kSmallestPageScale, 1.0));
}

Bytes Slack::least() const noexcept { return share_ != 0.0 ? kLeastBelowPeak : 0; }

Bytes Slack::allowance() const noexcept { return share_of(recent_peak(), share_.value_or(0)); }

Bytes Slack::overshoot(const Stats& stats, Bytes request, Bytes created) const noexcept {
  if (!share_) return 0;
  const Bytes peak = demand(stats, request);
  return excess(counted_bytes(stats) + created,
                std::max(share_of(peak, 1 + *share_), peak + least()));
}

}  // namespace millpond::detail
