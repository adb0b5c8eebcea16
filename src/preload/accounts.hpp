// An account for each driver pool that we stand in for. Their memory all comes from the device's
// default pool, so only these know what each has in use and would have kept.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "api/defaults.hpp"
#include "preload/remembered.hpp"

namespace millpond::detail {

struct Account {
  explicit Account(int ordinal) noexcept : device{ordinal} {}

  /// Brings the figures below up to date.
  void refresh() {
    const Gauge::Level level = gauge.read();
    used = level.now;
    for (Bytes* mark : {&used_high, &reserved_high, &kept}) *mark = std::max(*mark, level.peak);
  }

  const int device;
  Gauge gauge;
  // The rest needs the mutex of Accounts.
  Gauge::Share& common = gauge.take_share();  ///< For changes that are made under that mutex.
  Bytes used = 0;
  Bytes used_high = 0;
  Bytes reserved_high = 0;
  Bytes kept = 0;  ///< What the driver's pool would hold: the most in use since it last released.
  Bytes threshold = kUnlimited;  ///< Until the program sets one.
  CUmemoryPool made = nullptr;   ///< Its handle, if the program made it.
  bool destroyed = false;
};
using AccountPtr = std::shared_ptr<Account>;

struct Accounts {
  std::mutex mutex;                         // Not held over a call of the driver or a pool.
  std::map<CUmemoryPool, AccountPtr> made;  // The plain pools that the program made.
  std::map<int, AccountPtr> defaults;       // By device. These are never removed.
  std::map<int, CUmemoryPool> current;      // Where the program chose one.
  std::vector<AccountPtr> releasing;        // Those with a threshold, and the destroyed.
  // The live blocks of made pools. Any other stream-ordered block is a default driver pool's.
  std::unordered_map<Address, AccountPtr> owners;

  /// Needs the mutex.
  const AccountPtr& default_of(int device);
};

// These spare most programs the mutex.
inline std::atomic<bool> g_any_pool_chosen{false};
inline std::atomic<bool> g_any_made_pool_blocks{false};
inline std::atomic<bool> g_any_pool_releasing{false};

/// The account of a driver pool on that device, where null names its current pool. Null if the
/// driver is to serve that pool.
AccountPtr account_of(CUmemoryPool pool, int device);

/// The driver pool that a live stream-ordered block came from. Null once that is destroyed. Empty
/// for a block that a framework or a buffer took from millpond itself.
std::optional<CUmemoryPool> driver_pool_of(int device, Address address, Bytes size);

void charge_slowly(AccountPtr account, int device, Address address, Bytes size);
void refund_slowly(const AccountPtr& account, int device, Bytes size);
AccountPtr take_owner(Address address);
void restore_owner(Address address, const AccountPtr& account) noexcept;

/// Counts a new block. A null account is that of the device's default driver pool.
[[gnu::always_inline]] inline void charge(const AccountPtr& account, int device, Address address,
                                          Bytes size, const OwnShare& own) {
  if (account || own.device != device) [[unlikely]]
    return charge_slowly(account, device, address, size);
  own.gauge->raise(*own.share, size);
}

/// Counts a block off. Make it before the free, after which the address may be another block's.
class Refund {
 public:
  [[gnu::always_inline]] explicit Refund(Address address) : address_{address} {
    if (g_any_made_pool_blocks.load(std::memory_order_relaxed)) [[unlikely]]
      account_ = take_owner(address);
  }
  Refund(const Refund&) = delete;
  Refund& operator=(const Refund&) = delete;
  [[gnu::always_inline]] ~Refund() {
    if (account_) [[unlikely]]
      restore_owner(address_, account_);  // The free was refused.
  }

  [[gnu::always_inline]] void pay(int device, Bytes size,
                                  const OwnShare& own = remembered().share) {
    if (account_ || own.device != device) [[unlikely]]
      return refund_slowly(std::exchange(account_, nullptr), device, size);
    Gauge::lower(*own.share, size);
  }

 private:
  Address address_;
  AccountPtr account_;
};

/// Gives back what driver pools keep beyond their thresholds, as the driver does after a wait.
void release_past_thresholds();

}  // namespace millpond::detail
