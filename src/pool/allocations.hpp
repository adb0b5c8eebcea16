// Allocations that are no hits, and the stages of recovery before one fails.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "base/quota.hpp"
#include "pool/direct_slack.hpp"
#include "pool/frees.hpp"
#include "pool/overflow.hpp"
#include "pool/released_pools.hpp"

namespace millpond::detail {

/// Hold no lock or turn.
class Allocations {
 public:
  /// Trims the device's other pools, waiting up to the deadline.
  using AskSiblings = void (*)(const Store& asker, int device, Deadline deadline);
  enum class Patience : bool { none, max_wait };

  Allocations(Store& store, DeviceBinding& binding, Observer& observer, Frees& frees,
              const Settings& settings, AskSiblings ask_siblings)
      : leases_{settings.lease_limit.bytes},
        store_{store},
        binding_{binding},
        observer_{observer},
        frees_{frees},
        settings_{settings},
        ask_siblings_{ask_siblings} {}

  /// Checks the request, and finds its stream and its scope. `scope` is a private pool's, or null.
  Order prepare(const Want& want, const Caller& caller, const ScopePtr& scope);

  /// No handler runs, and failing is no error.
  Outcome serve(const Order& order, Patience patience);
  /// Serves it, or throws.
  void insist(const Order& order);
  /// Repeats an attempt to grow by `size`, after each thing that may have made room: other pools'
  /// idle memory, the fences that the attempt listed, released pools, and the neighbours.
  Outcome persist(Bytes size, Patience patience,
                  const std::function<Outcome(Outstanding&)>& attempt);
  /// Serves as much of the request as takes no wait, if that is more than `least`.
  bool serve_most(Order order, Bytes least);
  /// One whole cuMemAlloc. A null stream is none.
  void allocate_shareable(Bytes size, const Caller* stream, Block& block);

  /// True if the out-of-memory handler wants another try.
  bool ask_handler(Bytes size);
  void set_handler(OutOfMemoryHandler handler);

  /// What is left of the lease_limit. It is kept only if there is one.
  Quota& leases() noexcept { return leases_; }
  ReleasedPools& released_pools() noexcept { return released_pools_; }

 private:
  Outcome serve_with_waits(const Order& order, Patience patience);
  bool from_own_cache(const Order& order);
  Outcome attempt(const Order& order, Patience patience, Outstanding& worth_waiting_for);
  /// Calls `finish`. If that throws, the order's block is freed again.
  void finish_or_free(const Order& order, const std::function<void()>& finish);

  Quota leases_;
  Store& store_;
  DeviceBinding& binding_;
  Observer& observer_;
  Frees& frees_;
  const Settings& settings_;
  AskSiblings ask_siblings_;
  DirectSlack direct_slack_{store_, observer_};
  Overflow overflow_{store_, binding_, observer_, settings_};
  ReleasedPools released_pools_{binding_};
  std::mutex handler_mutex_;  // A leaf.
  std::shared_ptr<const OutOfMemoryHandler> handler_;
};

}  // namespace millpond::detail
