// Adds up the streams' counters.
#include "stats/ledger.hpp"

#include <utility>

namespace millpond::detail {
namespace {

void raise(std::uint64_t& peak, Bytes value) noexcept { peak = std::max(peak, value); }

}  // namespace

void Ledger::Window::add(Usage& usage, Bytes owned, bool pinned) noexcept {
  sum_.live += usage.live;
  sum_.wasted += usage.wasted;
  sum_.pending += usage.pending;
  sum_.leased += usage.leased;
  sum_.most_leased += usage.most_leased;
  sum_.allocations += usage.allocations;
  sum_.most_live += usage.most_live;
  sum_.most_wasted += usage.most_wasted;
  const Bytes least_live = excess(usage.least_taken, usage.most_wasted + usage.pending);
  least_live_ += least_live;
  raise(widest_swing_, excess(usage.most_live, least_live));
  least_not_cached_ += pinned ? owned : usage.least_taken;
  if (pinned) {
    pinned_ += owned - usage.taken();
    most_pinned_ += owned - usage.least_taken;
  }
  usage.begin_window();
}

void Ledger::close(const Window& window, const BackingCounters& backing) noexcept {
  const Usage& sum = window.sum_;
  stats_.live_bytes = sum.live;
  stats_.wasted_bytes = sum.wasted;
  stats_.pending_bytes = sum.pending - parked_;
  stats_.pinned_bytes = window.pinned_ + parked_;
  stats_.leased_bytes = sum.leased;
  stats_.held_bytes = backing.held;
  stats_.cached_bytes = backing.held - sum.taken() - window.pinned_;

  raise(stats_.peak_live_bytes, std::min(sum.most_live, backing.held));
  raise(stats_.peak_wasted_bytes, sum.most_wasted);
  raise(stats_.peak_cached_bytes, backing.held - window.least_not_cached_);
  raise(stats_.peak_pinned_bytes, window.most_pinned_ + std::exchange(most_parked_, parked_));
  raise(stats_.peak_leased_bytes, std::min(sum.most_leased, backing.held));
  raise(stats_.peak_held_bytes, backing.held);
  raise(sure_peak_live_, std::max(sum.live, window.least_live_ + window.widest_swing_));

  stats_.address_bytes = backing.addresses;
  stats_.allocations += sum.allocations;
  stats_.pages_created = backing.created;
  stats_.pages_moved = backing.moved;
  stats_.pages_released = backing.released;
}

void Ledger::note_pending(Bytes total) noexcept {
  raise(stats_.peak_pending_bytes, total - parked_);
}

void Ledger::note_parked(Bytes total) noexcept { raise(most_parked_, parked_ = total); }

}  // namespace millpond::detail
