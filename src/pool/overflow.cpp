// Placing blocks on the host, and releasing their pages.
#include "pool/overflow.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "pool/miss.hpp"

namespace millpond::detail {
namespace {

// A host page starts at a multiple of this, and of nothing larger that we can ask for.
constexpr Bytes kLargestHostAlignment = 2 * kMiB;
// A block may wait for several streams, one after another.
constexpr int kMostOverflowWaits = 4;

}  // namespace

std::optional<Order> Overflow::divert(const Order& order, Outcome outcome) const {
  // A graph would keep the host's addresses for good, and other scopes have rules of their own.
  if (settings_.overflow.bytes == 0 || order.scope ||
      (outcome != Outcome::at_limit && outcome != Outcome::device_full) ||
      order.want.request.alignment > kLargestHostAlignment) {
    return std::nullopt;
  }
  Order diverted = order;
  diverted.scope = Scopes::overflow();
  diverted.key.scope = diverted.scope->id();
  return diverted;
}

bool Overflow::serve(const Order& order) try {
  if (order.want.request.size > settings_.overflow.bytes) return false;
  release_overflow(store_, observer_, {});
  if (!place(order)) {
    release_overflow(store_, observer_, Deadline::clock::now() + settings_.max_wait);
    if (!place(order)) return false;
  }
  if (!has_warned_.exchange(true)) {
    try {
      warn(
          text("the pool on device {} has no room for {}, so that block is in host memory, as "
               "others may be up to overflow={}; kernels can be 70 times slower on them",
               binding_.device(), format_size(order.want.request.size),
               format_exact_size(settings_.overflow.bytes)));
    } catch (const std::bad_alloc&) {
      has_warned_ = false;  // The block is served all the same.
    }
  }
  return true;
} catch (const Error& error) {
  if (error.driver_status() != CUDA_ERROR_OUT_OF_MEMORY &&
      error.driver_status() != CUDA_ERROR_NOT_SUPPORTED &&
      error.driver_status() != CUDA_ERROR_INVALID_VALUE) {
    throw;
  }
  if (!has_told_of_refusal_.exchange(true))
    warn_noexcept("the driver gave no host pages to overflow to", error);
  return false;
}

bool Overflow::place(const Order& order) {
  const ContextPtr context = binding_.context();
  // Exclusive, so that nobody else is adding to what the host holds.
  StoreLock lock{store_, Turn::exclusive};
  const Miss miss{lock, *context, order};
  StreamCache& cache = miss.cache();
  const Want& want = order.want;
  Backing& host = store_.overflow();
  const Plan plan = host.plan({align_up(want.request.size, kGrain)}, {},
                              {excess(settings_.overflow.bytes, host.counters().held)});
  if (plan.shortage != Shortage::none) return false;
  const std::unique_ptr<Work> work = host.begin(plan);
  lock.run(*work);
  const std::lock_guard cache_lock{cache};
  cache.heap().reserve(2);
  AddressMap::assign(work->result(), {&store_, cache.index()});

  // Nothing fails from here on.
  lock.commit(*work);
  cache.seat_uncached(work->result(), want.request.size, want.holder, want.block);
  store_.ledger().note_miss();
  store_.ledger().note_overflow();
  return true;
}

void release_overflow(Store& store, Observer& observer, Deadline deadline) {
  if (observer.settings().overflow.bytes == 0 ||
      StoreLock{store, Turn::none}->overflow().counters().held == 0)
    return;
  for (int waits = 0;; ++waits) {
    Outstanding outstanding;
    {
      StoreLock lock{store, Turn::shared};
      store.read();
      for (const CachePtr& cache : caches_in(store.roster().lenders)) {
        if (!cache->rules().on_host) continue;
        collect_blocks(lock, *cache, kAll);
        const std::lock_guard cache_lock{*cache};
        cache->pending().list_all(outstanding.tickets, true);
      }
      lock.clear();
    }
    if (waits == kMostOverflowWaits || !observer.wait(std::move(outstanding), Until::all, deadline))
      return;
  }
}

}  // namespace millpond::detail
