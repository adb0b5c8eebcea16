// A lock that costs no atomic instruction for the thread that keeps taking it.
#pragma once

#include <array>
#include <atomic>

#include "base/spin_lock.hpp"

namespace millpond::detail {

/// After a long run of hits by one thread, the lock is *biased* to it: that thread enters with a
/// plain store and a load. Anyone else takes the spin lock, withdraws the bias, and has the kernel
/// run a memory barrier on every thread, after which either it sees the owner's store or the owner
/// sees the withdrawal. Without membarrier(2) this is just a spin lock.
class BiasedLock {
  /// A seat never changes thread, so a late store by a former owner harms nobody.
  struct Seat {
    std::atomic<const void*> biased_to{nullptr};  ///< Null, or `thread`.
    const void* thread = nullptr;
    std::atomic<bool> inside{false};
  };

 public:
  /// The lock if it is biased to this thread, or else nothing. It makes no call.
  class Seated {
   public:
    explicit Seated(BiasedLock& lock) noexcept : seat_{lock.try_sit()} {}
    Seated(const Seated&) = delete;
    Seated& operator=(const Seated&) = delete;
    ~Seated() {
      if (seat_ != nullptr) seat_->inside.store(false, std::memory_order_release);
    }

    explicit operator bool() const noexcept { return seat_ != nullptr; }

   private:
    Seat* seat_;
  };

  /// The lock in any case, counting towards a bias.
  class Hit {
   public:
    explicit Hit(BiasedLock& lock) noexcept : lock_{lock}, seated_{lock} {
      if (!seated_) lock.lock_and_count();
    }
    Hit(const Hit&) = delete;
    Hit& operator=(const Hit&) = delete;
    ~Hit() {
      if (!seated_) lock_.unlock();
    }

   private:
    BiasedLock& lock_;
    Seated seated_;
  };

  /// Withdrawing a bias costs microseconds, so it has to be earned by this many hits in a row.
  static constexpr unsigned kHitsForBias = 2048;

  BiasedLock() noexcept;

  void lock() noexcept;
  void unlock() noexcept { spin_.unlock(); }

  [[nodiscard]] bool is_biased() const noexcept { return bias_.load() != nullptr; }

 private:
  static const void* this_thread() noexcept { return __builtin_thread_pointer(); }

  Seat* try_sit() noexcept {
    // Found by branches rather than through bias_, so that no address here waits for a load.
    const void* self = this_thread();
#pragma GCC unroll 4
    for (Seat& seat : seats_) {
      if (seat.biased_to.load(std::memory_order_relaxed) != self) [[unlikely]]
        continue;
      seat.inside.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (seat.biased_to.load(std::memory_order_acquire) == self) [[likely]]
        return &seat;
      seat.inside.store(false, std::memory_order_release);
      break;
    }
    return nullptr;
  }

  void lock_and_count() noexcept;

  std::atomic<Seat*> bias_{nullptr};
  SpinLock spin_;  // Guards the rest, and every change of the bias.
  bool can_bias_ = true;
  unsigned run_ = 0;
  const void* runner_ = nullptr;
  std::array<Seat, 4> seats_;
};

}  // namespace millpond::detail
