// Granting and withdrawing a lock's bias.
#include "base/biased_lock.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/process.hpp"

namespace millpond::detail {
namespace {

bool membarrier(int command) noexcept { return syscall(SYS_membarrier, command, 0, 0) == 0; }

std::atomic<bool> g_registered{false};

/// The kernel takes many milliseconds over it, which no allocation should wait for.
void register_soon() noexcept try {
  static std::atomic<bool> begun{false};
  if (begun.exchange(true)) return;
  start_background("millpond-start",
                   [] { g_registered = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED); });
} catch (const std::exception&) {
  return;  // Then no lock is ever biased.
}

}  // namespace

BiasedLock::BiasedLock() noexcept { register_soon(); }

void BiasedLock::lock() noexcept {
  spin_.lock();
  Seat* seat = bias_.load(std::memory_order_relaxed);
  if (seat == nullptr || seat->thread == this_thread()) return;
  bias_.store(nullptr, std::memory_order_relaxed);
  seat->biased_to.store(nullptr);
  run_ = 0;
  if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
    // A sandbox has closed the call since. No store stays unseen across several timer ticks.
    can_bias_ = false;
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds{50};
    std::this_thread::sleep_until(end);
  }
  spin_until([seat] { return !seat->inside.load(std::memory_order_acquire); });
}

void BiasedLock::lock_and_count() noexcept {
  lock();
  run_ = runner_ == this_thread() ? run_ + 1 : 1;
  runner_ = this_thread();
  if (run_ % kHitsForBias != 0 || !can_bias_ || !g_registered) return;
  for (Seat& seat : seats_) {
    if (seat.thread == nullptr) seat.thread = runner_;
    if (seat.thread != runner_) continue;
    bias_.store(&seat, std::memory_order_relaxed);
    seat.biased_to.store(runner_, std::memory_order_relaxed);
    return;
  }
}

}  // namespace millpond::detail
