// Allocation beyond the fast path, and the stages of recovery before it fails.
#include "base/text.hpp"
#include "pool/pool_core.hpp"
#include "pool/pools.hpp"

namespace millpond::detail {
namespace {

// Other threads' frees keep giving us something to wait for, even when it will never be enough.
constexpr int kMostWaits = 256;

}  // namespace

void PoolCore::allocate(Request request, CUstream handle, const PinPtr& pin, Block& block) {
  require_original_process();
  const Caller caller{handle, context_handle()};
  if (request.size <= Bins::kLargest && !caller.is_bare_and_capturing()) [[likely]] {
    const CacheKey key{caller.key(), pin ? pin->scope : kMainScope};
    StreamCache* cache = store_.caches().hint(key);
    if (cache != nullptr && cache->try_allocate(key, request, Holder::caller, block, true))
        [[likely]]
      return;
  }
  insist(prepare({request, Holder::caller, block}, caller, pin));
}

std::shared_ptr<const Attachment> PoolCore::idle_stream() {
  const Locked locked{*this};
  follow_reset();
  if (!idle_stream_) idle_stream_ = std::make_shared<Attachment>(context_, Attachment::Idle{});
  return idle_stream_;
}

void PoolCore::allocate(Request request, const PinPtr& pin, Block& block) {
  allocate(request, Holder::caller, *idle_stream(), pin, block);
}

void PoolCore::allocate_shareable(Bytes size, const Caller* stream, Block& block) {
  if (stream != nullptr && stream->capture()) {
    fail(ErrorCode::invalid_value, "a shareable block cannot be allocated in a capture");
  }
  const auto idle = stream == nullptr ? idle_stream() : nullptr;
  const Want want{{size, kGrain}, Holder::caller, block};
  Order order =
      stream != nullptr ? prepare(want, *stream, nullptr) : prepare(want, Caller{*idle}, nullptr);
  order.key.scope = kShareableScope;
  insist(order);
  // Not before it is needed, since it changes what the program's own call for that returns.
  try {
    const Locked locked{*this};
    for (const ContextPtr& peer : peers_) {
      if (!peer->gone()) store_.shareable().enable_peer_access(peer);
    }
  } catch (...) {
    deallocate_slowly(Access::ref(std::exchange(block, {})), stream);
    throw;
  }
}

void PoolCore::allocate_slowly(Request request, Holder holder, const Attachment& stream,
                               const PinPtr& pin, Block& block) {
  require_alive(*stream.context());
  insist(prepare({request, holder, block}, Caller{stream}, pin));
}

bool PoolCore::try_allocate(const Want& want, const Attachment& stream, const PinPtr& pin) {
  if (try_hit(want.request, want.holder, stream, pin, want.block)) return true;
  require_alive(*stream.context());
  return want.request.size <= Bins::kLargest &&
         serve(prepare(want, Caller{stream}, pin), Patience::none) == Outcome::served;
}

bool PoolCore::try_allocate_most(Want want, Bytes least, const Attachment& stream,
                                 const PinPtr& pin) {
  Bytes& size = want.request.size;
  size = std::min({size, settings_.ceiling(), is_capped(want.holder) ? leases_.left() : size});
  if (size <= least) return false;
  if (try_hit(want.request, want.holder, stream, pin, want.block)) return true;
  require_alive(*stream.context());
  // A try fails when another thread gets there first, or the driver has less than it says.
  for (unsigned tries = 0; size > least; ++tries) {
    Order order = prepare(want, Caller{stream}, pin);
    order.want.request.size = size = largest_now(order);
    if (size > least && serve(order, Patience::none) == Outcome::served) return true;
    size = align_down(size - size / (tries == 0 ? 16 : 2) - (size != 0 ? 1 : 0), kGrain);
  }
  return false;
}

PoolCore::Order PoolCore::prepare(const Want& want, const Caller& caller, const PinPtr& pin) {
  if (want.request.size > Bins::kLargest) {
    fail(ErrorCode::invalid_value,
         "cannot allocate {} bytes: no device has that many; is it a negative or overflowed size?",
         want.request.size);
  }
  Order order{want, {caller.key(), kMainScope}, caller.timeline(), pin};
  if (const int device = order.timeline->context()->device(); device != device_) {
    fail(ErrorCode::invalid_value, "the stream is on device {}, but the pool is on device {}",
         device, device_);
  }
  // Blocks of this stream that were freed elsewhere get their fence now that we have its handle.
  if (caller.is_bare() && !order.timeline->is_attached()) {
    order.timeline->fence_bare(caller.handle(), false);
  }
  if (const auto capture = caller.capture()) {
    const Locked locked{*this};
    order.pin = pins_.pin(*capture, pin);
  }
  if (order.pin) order.key.scope = order.pin->scope;
  return order;
}

void PoolCore::insist(const Order& order) {
  const Bytes size = order.want.request.size;
  Outcome outcome = Outcome::served;
  while ((outcome = serve(order, Patience::max_wait)) != Outcome::served) {
    if (!ask_handler(size)) fail_out_of_memory(order, size, outcome);
  }
}

Outcome PoolCore::serve(const Order& order, Patience patience) {
  if (!is_capped(order.want.holder)) return serve_uncapped(order, patience);
  Quota::Claim claim{leases_, order.want.request.size};
  const Outcome outcome = claim ? serve_uncapped(order, patience) : Outcome::at_lease_limit;
  claim.keep_if(outcome == Outcome::served);
  return outcome;
}

Outcome PoolCore::serve_uncapped(const Order& order, Patience patience) {
  if (order.want.request.size > settings_.ceiling()) {
    return settings_.limit_in_force() < settings_.device_memory ? Outcome::at_limit
                                                                : Outcome::device_full;
  }
  Attempt last = attempt(order);
  if (last.outcome == Outcome::served) return last.outcome;
  const Deadline end = patience == Patience::none ? Deadline{} : deadline();
  for (int waits = 0; last.outcome != Outcome::served && waits < kMostWaits; ++waits) {
    // Other pools' idle memory is there at once. Their fences are waited for after our own.
    const auto siblings_gave = [&](Deadline until) {
      return last.outcome == Outcome::device_full && trim_siblings(*this, until) != 0;
    };
    if (!siblings_gave({}) && !wait(last.worth_waiting_for, Until::any, end) &&
        !siblings_gave(end)) {
      break;
    }
    last = attempt(order);
  }
  return last.outcome;
}

PoolCore::Attempt PoolCore::attempt(const Order& order) {
  const Want& want = order.want;
  const Locked locked{*this};
  follow_reset();
  StreamCache& cache = store_.caches().open(order.key, order.timeline, order.pin);
  SpareNodes::reserve();
  if (want.growable == nullptr &&
      cache.try_allocate(order.key, want.request, want.holder, want.block)) {
    inspect_new(cache, want.block);
    return {};
  }

  const Changes changes{*this, want.request.size};
  Miss miss{store_, settings_, *context_, cache, want, recent_reach()};
  Outcome outcome = miss.serve();
  if (outcome != Outcome::served && !miss.could_succeed_later()) return {outcome, {}};
  if (outcome != Outcome::served) outcome = miss.serve_at_any_cost();
  if (outcome != Outcome::served) return {outcome, store_.outstanding(false)};
  store_.ledger().note_miss();
  inspect_new(cache, want.block);
  return {};
}

/// Every free in such a cache waits for its fences, so no stream can be using these bytes.
void PoolCore::inspect_new(StreamCache& cache, const Block& block) noexcept {
  if (!cache.is_inspected()) return;
  const Index record = Access::ref(block).record;
  store_.inspector().prepare(cache.subject(record));
  const std::lock_guard lock{cache};
  cache.keep_off_fast_path(record);
}

Bytes PoolCore::largest_now(const Order& order) {
  const Locked locked{*this};
  follow_reset();
  StreamCache& cache = store_.caches().open(order.key, order.timeline, order.pin);
  return Miss{store_, settings_, *context_, cache, order.want, 0}.largest_now();
}

bool PoolCore::ask_handler(Bytes size) {
  // A handler whose own allocation fails gets the exception, not itself again.
  thread_local bool inside = false;
  std::unique_lock lock{mutex_};
  const auto handler = handler_;
  lock.unlock();
  if (!handler || inside) return false;
  inside = true;
  const std::unique_ptr<bool, void (*)(bool*)> leave{&inside, [](bool* flag) { *flag = false; }};
  return (*handler)(size);
}

}  // namespace millpond::detail
