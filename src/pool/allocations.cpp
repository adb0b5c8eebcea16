// The slow path of an allocation.
#include "pool/allocations.hpp"

#include "base/text.hpp"
#include "pool/miss.hpp"
#include "pool/neighbours.hpp"
#include "pool/region_entry.hpp"

namespace millpond::detail {
namespace {

// Other threads' frees keep giving a reason to try again, even when it will never be enough. So
// past this many tries, the deadline ends them.
constexpr int kMostWaits = 256;

/// Every free in such a cache waits for its fences, so no stream can be using these bytes.
void inspect_new(StoreLock& lock, StreamCache& cache, const Block& block) {
  const Index record = Access::ref(block).record;
  std::unique_lock cache_lock{cache};
  cache.keep_off_fast_path(record);
  const Inspector::Subject subject = cache.subject(record);
  cache_lock.unlock();
  lock.unlocked([&] { lock->inspector().prepare(subject); });
}

}  // namespace

Order Allocations::prepare(const Want& want, const Caller& caller, const ScopePtr& scope) {
  if (want.request.size > Bins::kLargest) {
    fail(ErrorCode::invalid_value,
         "cannot allocate {} bytes: no device has that many; is it a negative or overflowed size?",
         want.request.size);
  }
  const std::optional<SiteId> site = observer_.site_for(want.request.size);
  Order order{want, {caller.key(), kMainScope}, caller.timeline(), scope, 0, {}};
  order.site = site;
  const int device = binding_.device();
  if (const int own = order.timeline->context()->device(); own != device) {
    fail(ErrorCode::invalid_value, "the stream is on device {}, but the pool is on device {}", own,
         device);
  }
  // Blocks of this stream that were freed elsewhere get their fence now that we have its handle.
  if (caller.is_bare() && !order.timeline->is_attached()) {
    order.timeline->fence_bare(caller.handle(), false);
  }
  std::optional<Capture> capture = caller.capture();
  const Attachment* given = caller.attachment();
  if (const ContextPtr green = given != nullptr ? given->green_in_its_place() : nullptr) {
    // The program's work on this handle goes to the green context's stream, and ours to the legacy
    // one. So the block must be ready for both, and its free must wait for both.
    const Attachment stand_in{green, CU_STREAM_LEGACY};
    capture = stand_in.capture();
    order.users = {order.timeline, stand_in.timeline()};
    order.timeline = binding_.idle_stream()->timeline();
    order.key.stream = order.timeline->key();
  }
  if (concerns_a_region(scope))
    order.scope = scope_in_region(store_, scope, capture ? capture->id : 0);
  if (capture) {
    const RelaxedCaptureMode relaxed;
    if (order.scope) Scope::keep_for(order.scope, *capture);
    if (!order.scope) order.scope = store_.scopes().of_graph(*capture);
    order.timeline->last_capture = order.capture = capture->id;
  }
  if (order.scope) order.key.scope = order.scope->id();
  return order;
}

void Allocations::allocate_shareable(Bytes size, const Caller* stream, Block& block) {
  if (stream != nullptr && stream->capture()) {
    fail(ErrorCode::invalid_value, "a shareable block cannot be allocated in a capture");
  }
  const auto idle = stream == nullptr ? binding_.idle_stream() : nullptr;
  const Want want{{size, kGrain}, Holder::caller, block};
  const Order order = idle ? prepare(want, Caller{*idle}, Scopes::shareable())
                           : prepare(want, *stream, Scopes::shareable());
  insist(order);
  finish_or_free(order, [&] { binding_.open_shareable_to_peers(); });
}

void Allocations::finish_or_free(const Order& order, const std::function<void()>& finish) try {
  finish();
} catch (...) {
  const BlockRef block = Access::ref(order.want.block);
  frees_.free(block, nullptr, order.want.holder);
  if (order.want.holder != Holder::caller)
    static_cast<void>(store_.caches().at(block.cache)->let_go());
  order.want.block = Access::null_block(order.want.block.alignment());
  throw;
}

void Allocations::insist(const Order& order) {
  const Bytes size = order.want.request.size;
  Outcome outcome = Outcome::served;
  while ((outcome = serve(order, Patience::max_wait)) != Outcome::served) {
    if (ask_handler(size)) continue;
    const std::optional<Order> on_host = overflow_.divert(order, outcome);
    if (on_host && serve(*on_host, Patience::max_wait) == Outcome::served) return;
    observer_.fail_out_of_memory(order, size, outcome);
  }
}

bool Allocations::serve_most(Order order, Bytes least) {
  Bytes& size = order.want.request.size;
  // A try fails when another thread gets there first, or the driver has less than it says.
  for (unsigned tries = 0; size > least; ++tries) {
    {
      const ContextPtr context = binding_.context();
      StoreLock lock{store_, Turn::exclusive};
      const Observer::Report report{observer_, lock, &order};
      size = Miss{lock, *context, order}.largest_now();
    }
    if (size > least && serve(order, Patience::none) == Outcome::served) return true;
    size = align_down(size - size / (tries == 0 ? 16 : 2) - (size != 0 ? 1 : 0), kGrain);
  }
  return false;
}

Outcome Allocations::serve(const Order& order, Patience patience) {
  const PlacingFor placing{order.site};
  Quota::Claim claim{leases_, settings_.is_capped(order.want.holder) ? order.want.request.size : 0};
  const Outcome outcome = claim ? serve_with_waits(order, patience) : Outcome::at_lease_limit;
  if (outcome == Outcome::served && !order.users.empty()) {
    const BlockRef block = Access::ref(order.want.block);
    finish_or_free(order, [&] {
      for (const TimelinePtr& user : order.users)
        store_.caches().at(block.cache)->add_user(block, user);
    });
  }
  claim.keep_if(outcome == Outcome::served);
  return outcome;
}

Outcome Allocations::serve_with_waits(const Order& order, Patience patience) {
  if (order.scope && order.scope->rules().on_host)
    return overflow_.serve(order) ? Outcome::served : Outcome::at_limit;
  if (const Budget& budget = store_.budget(); order.want.request.size > budget.ceiling()) {
    return budget.limit() < settings_.device_memory ? Outcome::at_limit : Outcome::device_full;
  }
  // A block that grows has its present bytes already.
  const Bytes added = excess(order.want.request.size, order.want.block.size());
  const auto once = [&](Outstanding& outstanding) { return attempt(order, patience, outstanding); };
  return persist(added, patience, std::cref(once));  // By reference, which needs no host memory.
}

Outcome Allocations::persist(Bytes size, Patience patience,
                             const std::function<Outcome(Outstanding&)>& attempt) {
  Outstanding outstanding;
  std::uint64_t releases = g_releases;
  std::uint64_t endings = released_pools_.endings();
  Outcome outcome = attempt(outstanding);
  if (outcome == Outcome::served) return outcome;
  const Deadline end =
      patience == Patience::none ? Deadline{} : Deadline::clock::now() + settings_.max_wait;
  Appeal appeal{settings_, observer_, size};
  for (int waits = 0; outcome != Outcome::served; ++waits) {
    if (waits >= kMostWaits && Deadline::clock::now() >= end) break;
    // Other pools' idle memory is there at once. Their fences are waited for after our own.
    const auto siblings_gave = [&](Deadline until) {
      if (outcome != Outcome::device_full) return false;
      ask_siblings_(store_, binding_.device(), until);
      return g_releases != releases;  // Another thread's trim counts as much as ours.
    };
    const auto released_pools_ended = [&] {
      if (patience != Patience::none) released_pools_.end(end);
      return released_pools_.endings() != endings;
    };
    const auto neighbours_gave = [&] {
      return outcome == Outcome::device_full && patience != Patience::none && appeal.ask();
    };
    if (!siblings_gave({}) && !observer_.wait(outstanding, Until::any, end) &&
        !released_pools_ended() && !siblings_gave(end) && !neighbours_gave()) {
      break;
    }
    outstanding = {};
    releases = g_releases;
    endings = released_pools_.endings();
    outcome = attempt(outstanding);
  }
  return outcome;
}

/// What a hit could not do, but needs no pool lock either: a capture, a cache with no hint, and
/// blocks that were freed on other streams.
bool Allocations::from_own_cache(const Order& order) {
  const Want& want = order.want;
  if (want.growable != nullptr || (settings_.debug && !order.scope)) return false;
  const CachePtr cache = store_.caches().find(order.key);
  if (!cache || (order.capture != 0 && !cache->enter_capture(order.key, order.capture)))
    return false;
  const auto try_hit = [&] {
    return cache->try_allocate(order.key, want.request, want.holder, want.block);
  };
  if (try_hit()) return true;
  const RelaxedCaptureMode relaxed;
  const DeferredTimelines deferred;
  return poll_pending(*cache, kSome) && try_hit();
}

Outcome Allocations::attempt(const Order& order, Patience patience,
                             Outstanding& worth_waiting_for) {
  const ContextPtr context = binding_.context();
  if (from_own_cache(order)) return Outcome::served;
  const Want& want = order.want;
  Outcome outcome = Outcome::served;
  bool grew = false;
  // What other misses have in hand looks like no room, so only the exclusive turn may fail.
  for (const Turn turn : {Turn::shared, Turn::exclusive}) {
    StoreLock lock{store_, turn};
    const Observer::Report report{observer_, lock, &order};
    Miss miss{lock, *context, order};
    StreamCache& cache = miss.cache();
    const bool is_hit = cache.is_inspected() &&
                        cache.try_allocate(order.key, want.request, want.holder, want.block);
    outcome = is_hit ? Outcome::served : miss.serve();
    if (outcome != Outcome::served && turn == Turn::exclusive && miss.could_succeed_later())
      outcome = miss.serve_at_any_cost(worth_waiting_for);
    if (outcome != Outcome::served) continue;
    if (!is_hit) store_.ledger().note_miss();
    if (cache.is_inspected()) inspect_new(lock, cache, want.block);
    grew = lock.changes().created != 0;
    break;
  }
  if (grew && settings_.backing == BackingKind::direct && patience == Patience::max_wait)
    direct_slack_.release_excess(order);
  return outcome;
}

void Allocations::set_handler(OutOfMemoryHandler handler) {
  require_original_process();
  // The old one's destructor is the user's, and runs after the lock.
  auto shared = handler ? std::make_shared<const OutOfMemoryHandler>(std::move(handler)) : nullptr;
  const std::lock_guard lock{handler_mutex_};
  handler_.swap(shared);
}

bool Allocations::ask_handler(Bytes size) {
  // A handler whose own allocation fails gets the exception, not itself again.
  thread_local bool inside = false;
  std::unique_lock lock{handler_mutex_};
  const auto handler = handler_;
  lock.unlock();
  if (!handler || inside) return false;
  inside = true;
  const std::unique_ptr<bool, void (*)(bool*)> leave{&inside, [](bool* flag) { *flag = false; }};
  return (*handler)(size);
}

}  // namespace millpond::detail
