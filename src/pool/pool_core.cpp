// Opening and closing a pool, and the ways from its hits into its slow paths.
#include "pool/pool_core.hpp"

#include "driver/sanitizer.hpp"
#include "store/collect.hpp"

namespace millpond::detail {
namespace {

std::unique_ptr<Backing> open_backing(const Settings& settings, const ContextPtr& context,
                                      const DeviceInfo& device) {
  const RelaxedCaptureMode relaxed;
  // An inspector works on the bytes around and after a block's life, which would be reported.
  const bool shows_blocks = sanitizer::is_present() && !settings.debug;
  const bool for_sanitizer = shows_blocks && !settings.backing_is_chosen;
  if (for_sanitizer) warn("using backing=direct, so that compute-sanitizer can see each block");
  return make_backing(for_sanitizer ? BackingKind::direct : settings.backing, context, device,
                      shows_blocks);
}

}  // namespace

PoolCore::PoolCore(const ContextPtr& context, const DeviceInfo& device, const Settings& settings,
                   Allocations::AskSiblings ask_siblings)
    : settings_{settings.on_device(device.memory)},
      store_{open_backing(settings, context, device),
             context,
             settings_,
             {TraceFile::at(settings.outputs.trace.value_or("")), context->device()}},
      binding_{store_, context},
      allocations_{store_, binding_, observer_, frees_, settings_, ask_siblings} {
  settings_.backing = store_.backing().kind();
  settings_.backing_is_chosen = true;
  if (settings_.backing != BackingKind::vmm && std::exchange(settings_.overflow, {}).bytes != 0)
    warn("overflow is off, since it needs backing=vmm");
}

void PoolCore::allocate_slowly(Request request, Holder holder, const Attachment& stream,
                               const ScopePtr& scope, Block& block) {
  require_alive(*stream.context());
  allocations_.insist(allocations_.prepare({request, holder, block}, Caller{stream}, scope));
}

void PoolCore::allocate(Request request, CUstream handle, const ScopePtr& scope, Block& block) {
  require_original_process();
  const Caller caller{handle, binding_.handle()};
  if (request.size <= Bins::kLargest && !caller.is_bare_and_capturing() &&
      !concerns_a_region(scope)) [[likely]] {
    const CacheKey key{caller.key(), scope ? scope->id() : kMainScope};
    StreamCache* cache = store_.caches().hint(key);
    if (cache != nullptr && cache->try_allocate(key, request, Holder::caller, block, true))
        [[likely]]
      return;
  }
  allocations_.insist(allocations_.prepare({request, Holder::caller, block}, caller, scope));
}

void PoolCore::allocate(Request request, const ScopePtr& scope, Block& block) {
  allocate(request, Holder::caller, *binding_.idle_stream(), scope, block, true);
}

bool PoolCore::try_allocate(Want want, Bytes least, const Caller& stream, const ScopePtr& scope) {
  Bytes& size = want.request.size;
  const bool all_or_nothing = size == least + 1;
  size = std::min(size, store_.budget().ceiling());
  if (settings_.is_capped(want.holder)) size = std::min(size, allocations_.leases().left());
  if (size <= least) return false;
  if (const Attachment* attached = stream.attachment()) {
    if (try_hit(want.request, want.holder, *attached, scope, want.block)) return true;
    require_alive(*attached->context());
  }
  const Order order = allocations_.prepare(want, stream, scope);
  return all_or_nothing ? allocations_.serve(order, Allocations::Patience::none) == Outcome::served
                        : allocations_.serve_most(order, least);
}

void PoolCore::deallocate_slowly(BlockRef block, const Attachment& stream) {
  const Caller caller{stream};
  frees_.free(block, &caller);
}

void PoolCore::deallocate(const BlockRef& block, CUstream handle) {
  if (block.address == 0 || in_forked_child()) return;
  const Caller caller{handle, binding_.handle()};
  StreamCache* home = likely_home(block, caller.key());
  TimelinePtr to_fence;
  // Until the fence is recorded the block's stamp is open, so no other stream can take it.
  if (caller.is_bare_and_capturing() || home == nullptr ||
      !home->lock_and_free(block, caller.key(), &to_fence)) [[unlikely]] {
    frees_.free(block, &caller);
  } else if (to_fence && caller.is_bare()) {
    to_fence->fence_bare(handle, false);
  }
  after_free();
}

void PoolCore::deallocate(const BlockRef& block) {
  if (block.address == 0 || in_forked_child()) return;
  const CachePtr home =
      block.by_address() ? ownership_.home_of(block) : store_.caches().at(block.cache);
  if (!home || !home->try_free(block, kOwnStream)) frees_.free(block, nullptr);
  after_free();
}

void PoolCore::deallocate_after(const BlockRef& block, const TimelinePtr& fence) {
  const Caller caller{fence};
  frees_.free(block, &caller);
  after_free();
}

void PoolCore::drop_slowly(BlockRef block, Holder holder, std::uint64_t only_in) noexcept {
  try {
    frees_.free(block, nullptr, holder, only_in);
    after_free();
  } catch (const std::exception& error) {
    warn_noexcept("a buffer could not give its memory back", error);
  }
  static_cast<void>(store_.caches().at(block.cache)->let_go());
}

bool PoolCore::close(Deadline deadline) noexcept try {
  trimmer_.stop_releasing();
  observer_.finish();
  allocations_.set_handler({});
  const std::vector<CachePtr> caches = caches_in(StoreLock{store_, Turn::none}->caches().all());
  // A buffer's block too, if the host had no memory when it was dropped.
  for (const CachePtr& cache : caches) Frees::free_leftovers(*cache, std::nullopt);
  if (const auto& trace = store_.caches().commons().trace.file) trace->flush();
  trimmer_.trim(0, deadline);
  const StoreLock lock{store_, Turn::none};
  return store_.counters().held + store_.overflow().counters().held == 0;
} catch (const std::exception&) {
  return false;
}

std::size_t PoolCore::validate() {
  const StoreLock lock{store_, Turn::exclusive};
  store_.validate();
  return store_.caches().all().size();
}

}  // namespace millpond::detail
