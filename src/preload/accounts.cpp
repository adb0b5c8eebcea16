// Keeps the driver pools' accounts, and releases memory on their behalf.
#include "preload/accounts.hpp"

namespace millpond::detail {
namespace {

constinit thread_local bool t_ending = false;

/// Hands a thread's shares on when it ends.
struct Shares {
  std::map<int, OwnShare> by_device;

  ~Shares() {
    t_ending = true;
    remembered().share = {};
    for (const auto& [device, own] : by_device) own.share->taken = false;
  }
};

/// For the next call's fast path. Needs the mutex of Accounts.
void take_own_share(Account& account) {
  if (t_ending) return;
  thread_local Shares shares;
  auto found = shares.by_device.find(account.device);
  if (found == shares.by_device.end()) {
    const OwnShare own{account.device, &account.gauge, &account.gauge.take_share()};
    found = shares.by_device.emplace(account.device, own).first;
  }
  remembered().share = found->second;
}

/// Releases up to `bytes` that are idle now, and returns how many of them need no further try.
Bytes release(int device, Bytes bytes) {
  const Pool* open = find_default_pool(device);
  if (open == nullptr) return bytes;
  PoolCore& pool = *Access::inside(*open).core;
  const Stats stats = pool.observer().stats();
  // The rest has gone already, or serves other allocations.
  const Bytes there = std::min(bytes, stats.cached_bytes + stats.pending_bytes);
  // Long enough for a new fence on an idle stream. It is short, since every synchronize may pay it.
  const Deadline soon = Deadline::clock::now() + std::chrono::microseconds{200};
  const Bytes released = there != 0 ? pool.trimmer().trim(stats.held_bytes - there, soon) : 0;
  if (released >= there) return bytes;
  // What waits for a stream can go later. What shares a page with a live block cannot.
  const Reading left = pool.observer().census({.ask_driver = false});
  const Bytes later = left.stats.cached_bytes + left.stats.pending_bytes - left.stranded;
  return bytes - std::min(there - released, later);
}

}  // namespace

const AccountPtr& Accounts::default_of(int device) {
  AccountPtr& account = defaults[device];
  if (!account) account = std::make_shared<Account>(device);
  return account;
}

AccountPtr account_of(CUmemoryPool pool, int device) {
  auto& accounts = immortal<Accounts>();
  std::unique_lock lock{accounts.mutex};
  if (pool == nullptr) {
    const auto chosen = accounts.current.find(device);
    if (chosen == accounts.current.end()) return accounts.default_of(device);
    pool = chosen->second;
  }
  if (const auto made = accounts.made.find(pool); made != accounts.made.end())
    return made->second->device == device ? made->second : nullptr;
  lock.unlock();
  CUmemoryPool usual = nullptr;
  if (api().cuDeviceGetDefaultMemPool(&usual, device) != CUDA_SUCCESS || pool != usual)
    return nullptr;
  lock.lock();
  return accounts.default_of(device);
}

std::optional<CUmemoryPool> driver_pool_of(int device, Address address, Bytes size) {
  auto& accounts = immortal<Accounts>();
  std::unique_lock lock{accounts.mutex};
  if (const auto owner = accounts.owners.find(address); owner != accounts.owners.end())
    return owner->second->destroyed ? nullptr : owner->second->made;
  // To keep hits quick, nothing lists the default driver pool's blocks. Its total must do.
  Account& usual = *accounts.default_of(device);
  usual.refresh();
  if (usual.used < size) return std::nullopt;
  lock.unlock();
  CUmemoryPool pool = nullptr;
  check(api().cuDeviceGetDefaultMemPool(&pool, device), "cuDeviceGetDefaultMemPool");
  return pool;
}

void charge_slowly(AccountPtr account, int device, Address address, Bytes size) {
  auto& accounts = immortal<Accounts>();
  const std::lock_guard lock{accounts.mutex};
  if (!account || account == accounts.default_of(device)) {
    account = accounts.default_of(device);
    take_own_share(*account);
  } else {
    accounts.owners[address] = account;
    g_any_made_pool_blocks = true;
  }
  account->gauge.raise(account->common, size);
}

void refund_slowly(const AccountPtr& account, int device, Bytes size) {
  auto& accounts = immortal<Accounts>();
  const std::lock_guard lock{accounts.mutex};
  Account& payee = account ? *account : *accounts.default_of(device);
  Gauge::lower(payee.common, size);
  if (!account) take_own_share(payee);
}

AccountPtr take_owner(Address address) {
  auto& accounts = immortal<Accounts>();
  const std::lock_guard lock{accounts.mutex};
  auto entry = accounts.owners.extract(address);
  if (accounts.owners.empty()) g_any_made_pool_blocks = false;
  return entry ? std::move(entry.mapped()) : nullptr;
}

void restore_owner(Address address, const AccountPtr& account) noexcept try {
  auto& accounts = immortal<Accounts>();
  const std::lock_guard lock{accounts.mutex};
  accounts.owners[address] = account;
  g_any_made_pool_blocks = true;
} catch (const std::exception& error) {
  warn_noexcept("a driver pool's figures have lost a block", error);
}

void release_past_thresholds() {
  auto& accounts = immortal<Accounts>();
  std::unique_lock lock{accounts.mutex};
  for (const AccountPtr& account : std::vector{accounts.releasing}) {
    account->refresh();
    const Bytes over = excess(account->kept, std::max(account->used, account->threshold));
    if (over == 0) continue;
    account->kept -= over;  // First, so that no other thread releases the same bytes.
    lock.unlock();
    const Bytes done = release(account->device, over);
    lock.lock();
    account->kept += over - done;
  }
  std::erase_if(accounts.releasing, [](const AccountPtr& account) {
    return account->destroyed ? account->kept == 0 : account->threshold == kUnlimited;
  });
  g_any_pool_releasing = !accounts.releasing.empty();
}

}  // namespace millpond::detail
