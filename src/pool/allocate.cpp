// Allocation beyond the fast path, and the stages of recovery before it fails.
#include "base/text.hpp"
#include "base/units.hpp"
#include "pool/pool_core.hpp"
#include "pool/pools.hpp"

namespace millpond::detail {
namespace {

// Other threads' frees keep giving us something to wait for, even when it will never be enough.
constexpr int kMostWaits = 256;

}  // namespace

void PoolCore::allocate(Request request, CUstream handle, const PinPtr& pin, Block& block) {
  require_original_process();
  const Caller caller{handle, context_handle_};
  if (request.size <= Bins::kLargest && !caller.is_bare_and_capturing()) [[likely]] {
    const CacheKey key{caller.key(), pin ? pin->scope : kMainScope};
    StreamCache* cache = store_.caches().hint(key);
    if (cache != nullptr && cache->try_allocate(key, request, block, true)) [[likely]]
      return;
  }
  allocate_slowly(request, caller, pin, block);
}

void PoolCore::allocate_slowly(Request request, const Attachment& stream, const PinPtr& pin,
                               Block& block) {
  require_alive(*stream.context());
  allocate_slowly(request, Caller{stream}, pin, block);
}

void PoolCore::allocate_slowly(Request request, const Caller& caller, const PinPtr& pin,
                               Block& block) {
  if (request.size > Bins::kLargest) {
    fail(ErrorCode::invalid_value,
         "cannot allocate {} bytes: no device has that many; is it a negative or overflowed size?",
         request.size);
  }
  Order order{request, {caller.key(), kMainScope}, caller.timeline(), pin, block};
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

  Outcome outcome = Outcome::served;
  while ((outcome = attempt_until_deadline(order)) != Outcome::served) {
    if (!ask_handler(request.size)) fail_out_of_memory(request.size, outcome);
  }
}

PoolCore::Attempt PoolCore::attempt(const Order& order) {
  const Locked locked{*this};
  follow_reset();
  StreamCache& cache = store_.caches().open(order.key, order.timeline, order.pin);
  if (cache.try_allocate(order.key, order.request, order.block)) return {};

  Miss miss{store_, settings_, *context_, cache, order.request, order.block};
  Outcome outcome = miss.serve();
  if (outcome != Outcome::served && !miss.could_succeed_later()) return {outcome, {}};
  if (outcome != Outcome::served) outcome = miss.serve_at_any_cost();
  if (outcome != Outcome::served) return {outcome, store_.outstanding(false)};
  store_.ledger().note_miss();
  return {};
}

Outcome PoolCore::attempt_until_deadline(const Order& order) {
  if (order.request.size > std::min(settings_.limit.bytes, settings_.device_memory)) {
    return settings_.limit.bytes < settings_.device_memory ? Outcome::at_limit
                                                           : Outcome::device_full;
  }
  Attempt last = attempt(order);
  if (last.outcome == Outcome::served) return last.outcome;
  const Deadline end = deadline();
  for (int waits = 0; last.outcome != Outcome::served && waits < kMostWaits; ++waits) {
    // Other pools' idle memory is there at once. Their fences are waited for after our own.
    const auto siblings_gave = [&](Deadline until) {
      return last.outcome == Outcome::device_full && trim_siblings(*this, until) != 0;
    };
    if (!siblings_gave({}) && !wait_for(last.worth_waiting_for, Until::any, end) &&
        !siblings_gave(end)) {
      break;
    }
    last = attempt(order);
  }
  return last.outcome;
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

void PoolCore::fail_out_of_memory(Bytes size, Outcome outcome) {
  const Locked locked{*this};
  store_.ledger().note_failure();
  const Stats& stats = store_.read_counters();
  std::string cause;
  if (outcome == Outcome::at_limit) {
    cause = "the limit is " + format_size(settings_.limit.bytes);
  } else if (outcome == Outcome::no_addresses) {
    cause = text("the driver has no address space for it, with {} reserved",
                 format_size(stats.address_bytes));
  } else {
    cause = text("the device has {} free of {}", format_size(context_->free_memory()),
                 format_size(settings_.device_memory));
    if (settings_.headroom.bytes != 0) {
      cause += ", and headroom is " + format_size(settings_.headroom.bytes);
    }
  }
  throw OutOfMemory{text(
      "out of {} on device {}: cannot allocate {}; {}. The pool holds {}: {} live, {} wasted, {} "
      "pending, {} cached, {} pinned",
      outcome == Outcome::no_addresses ? "address space" : "memory", device_, format_size(size),
      cause, format_size(stats.held_bytes), format_size(stats.live_bytes),
      format_size(stats.wasted_bytes), format_size(stats.pending_bytes),
      format_size(stats.cached_bytes), format_size(stats.pinned_bytes))};
}

}  // namespace millpond::detail
