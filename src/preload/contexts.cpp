// The program's contexts.
#include "preload/contexts.hpp"

#include <cstdlib>
#include <map>
#include <set>

#include "api/lending.hpp"
#include "base/text.hpp"
#include "driver/context_use.hpp"
#include "pool/loan.hpp"
#include "preload/causes.hpp"
#include "preload/hooks.hpp"
#include "preload/host_memory.hpp"
#include "preload/streams.hpp"
#include "store/tidy.hpp"

namespace millpond::detail {
namespace {

struct Contexts {
  std::mutex mutex;  // Not held while a pool opens, which may call the log handler.
  std::map<std::uint64_t, std::unique_ptr<Served>> by_id;
  std::set<std::pair<int, int>> grants;  // Owner, accessor.
};

std::atomic<bool> g_exiting{false};
std::atomic<bool> g_refused{false};

/// Null, with a warning, if it cannot be opened as it is configured.
PoolCore* pool_for(const ContextPtr& context) try {
  if (g_refused) return nullptr;
  PoolCore* pool = Access::inside(open_default_pool(context->device(), context)).core.get();
  pool->binding().follow_reset(context);
  return pool;
} catch (const Error& error) {
  if (error.code() != ErrorCode::invalid_value) throw;
  if (!g_refused.exchange(true)) warn(text("serving no allocations: {}", error.what()));
  note_cause(cause::kWarned);
  return nullptr;
}

std::unique_ptr<Served> open_context(ContextPtr context) {
  auto served = std::make_unique<Served>();
  served->context = std::move(context);
  served->pool = pool_for(served->context);
  if (served->pool == nullptr) return nullptr;
  // cuMemAlloc promises 256, but gives what textures need, and programs have come to rely on that.
  if (served->pool->settings().backing != BackingKind::direct) {
    const int device = served->context->device();
    served->alignment = std::max(
        kGrain, static_cast<Bytes>(attribute_of(device, CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)));
  }
  served->idle = std::make_unique<Attachment>(served->context, Attachment::Idle{});
  served->marker = make_event(served->context);
  served->everyone = unknown_timeline(*served->context);
  // Registered after the runtime's own, and so run before that ends its contexts.
  [[maybe_unused]] static const int registered = std::atexit([] { g_exiting = true; });
  return served;
}

void open_to_device(PoolCore& pool, int accessor) {
  bool opened = false;
  {
    StoreLock lock{pool.store(), Turn::exclusive};
    lock.unlocked([&] {
      opened = pool.store().backing().open_to_device(accessor) &&
               pool.store().overflow().open_to_device(accessor);
    });
  }
  if (opened) return;
  if (static std::atomic<bool> said{false}; !said.exchange(true))
    warn("with backing=direct, cuMemPoolSetAccess starts a context on each device that it names");
  pool.binding().enable_peer_access(DriverContext::retain_primary(accessor));
}

void apply_grants(int device) {
  auto& contexts = immortal<Contexts>();
  std::unique_lock lock{contexts.mutex};
  const auto grants = contexts.grants;
  lock.unlock();
  first_default_pool([&](PoolCore& pool) {
    for (const auto& [owner, accessor] : grants) {
      if (owner == device && pool.device() == device) open_to_device(pool, accessor);
    }
    return false;
  });
}

Served* find_or_open(CUcontext handle) {
  unsigned long long id = 0;
  if (load_driver().cuCtxGetId(handle, &id) != CUDA_SUCCESS) return nullptr;
  const ContextPtr whole = whole_of(DriverContext::borrow(handle));
  id = whole->id();
  auto& contexts = immortal<Contexts>();
  std::unique_lock lock{contexts.mutex};
  if (const auto found = contexts.by_id.find(id); found != contexts.by_id.end()) {
    Served* served = found->second.get();
    lock.unlock();
    served->pool->binding().follow_reset(served->context);
    return served;
  }
  lock.unlock();
  std::unique_ptr<Served> opened = open_context(whole);
  if (!opened) return nullptr;
  apply_grants(opened->context->device());
  lock.lock();
  Served* served = contexts.by_id.try_emplace(id, std::move(opened)).first->second.get();
  lock.unlock();
  return served;
}

/// Frees the plain allocations of a context that has ended, and keeps their addresses out of use,
/// so that a late free of one harms no new block.
void retire_blocks_of(const Served& served) {
  PoolCore& pool = *served.pool;
  std::vector<CacheKey> keys;  // The main scope's, and any in regions or on the host.
  {
    const StoreLock lock{pool.store(), Turn::none};
    for (const StreamCache* cache : lock->caches().all()) {
      if (cache->key().stream == served.idle->key() && !cache->rules().shareable)
        keys.push_back(cache->key());
    }
  }
  if (keys.empty()) return;
  std::vector<Range> retired;
  for (const CacheKey key : keys) {
    if (const CachePtr cache = pool.store().caches().find(key))
      std::ranges::copy(Frees::free_leftovers(*cache, Holder::caller), std::back_inserter(retired));
  }
  // The other backings would need a context, and give out the driver's addresses anyway.
  if (pool.settings().backing != BackingKind::vmm) return;
  pool.trimmer().trim(0, {});
  StoreLock lock{pool.store(), Turn::shared};
  // A trim leaves these alone if nothing is held, and their addresses would come free later.
  std::vector<CachePtr> paused = caches_in(lock->caches().all());
  std::erase_if(paused, [](const CachePtr& cache) { return !cache->pause().is_paused; });
  for (const CachePtr& cache : paused) {
    collect_blocks(lock, *cache, kAll);
    free_absent_forsaken(*cache);
  }
  dismiss(*lock, paused);
  for (const Range& range : retired) lock->backing().retire(range);
}

void forget_ended_contexts(int device) noexcept try {
  std::vector<std::unique_ptr<Served>> ended;
  auto& contexts = immortal<Contexts>();
  {
    const std::lock_guard lock{contexts.mutex};
    for (auto& [id, served] : contexts.by_id) {
      if (served->context->device() == device && served->context->was_seen_gone())
        ended.push_back(std::move(served));
    }
    std::erase_if(contexts.by_id, [](const auto& entry) { return !entry.second; });
  }
  forget_streams_of_ended_contexts();
  ++g_hooks_epoch;
  for (const auto& served : ended) retire_blocks_of(*served);
  Borrowing::close_those_of_ended_contexts();
  free_host_memory_of_ended_contexts();
} catch (const std::exception& error) {
  warn_noexcept("could not free the memory of a context that has ended", error);
}

/// Null if we have never used the driver, or `handle_of` gives no living context.
template <typename HandleOf>
ContextPtr known_context(HandleOf handle_of) noexcept try {
  CUcontext handle = is_driver_loaded() && !in_forked_child() ? handle_of() : nullptr;
  return handle != nullptr ? DriverContext::borrow(handle) : nullptr;
} catch (const std::exception&) {
  return nullptr;
}

/// Makes the call while no other thread is using one of the device's contexts unasked.
template <typename Call>
CUresult end_context(std::optional<int> device, Call call) {
  if (!device || !is_driver_loaded() || in_forked_child()) return call();
  CUresult status = CUDA_SUCCESS;
  bool any_ended = false;
  ++g_contexts_ending;
  ++g_hooks_epoch;
  {
    const ContextEnding ending{*device};
    status = call();
    any_ended = DriverContext::notice_ended(*device);
  }
  // At exit the driver is about to take everything, and the summary should show what was left.
  if (any_ended && !g_exiting) forget_ended_contexts(*device);
  --g_contexts_ending;
  return status;
}

}  // namespace

Served* serve_context(CUcontext handle) {
  struct LastServed {
    CUcontext handle;
    std::uint64_t epoch;
    Served* served;
  };
  thread_local LastServed last{};
  const std::uint64_t epoch = g_hooks_epoch.load();
  if (last.handle == handle && last.epoch == epoch) [[likely]]
    return last.served;
  Served* served = handle != nullptr ? find_or_open(handle) : nullptr;
  if (served == nullptr) return nullptr;
  // Memory from cuMemAlloc belongs to one context, and ends with it.
  if (served->pool->settings().backing == BackingKind::direct &&
      served->pool->binding().handle() != served->context->handle()) {
    return nullptr;
  }
  last = {handle, epoch, served};
  return served;
}

Served* serve_current_context() {
  CUcontext handle = nullptr;
  return g_get_current_context.load()(&handle) == CUDA_SUCCESS ? serve_context(handle) : nullptr;
}

void obey_captures(const Served& served) {
  if (!captures::any_open()) [[likely]]
    return;
  const CUresult status = api().cuEventQuery(served.marker.get());
  if (status == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) check(status, "cuEventQuery");
}

CUresult destroy_context(CUresult (*real)(CUcontext), CUcontext handle) {
  const ContextPtr context = known_context([&] { return handle; });
  return end_context(context ? std::optional{context->device()} : std::nullopt,
                     [&] { return real(handle); });
}

CUresult end_primary_context(CUresult (*real)(CUdevice), CUdevice device) {
  return end_context(device, [&] { return real(device); });
}

CUresult destroy_green_context(CUresult (*real)(void*), void* green) {
  const ContextPtr context = known_context([&] {
    CUcontext handle = nullptr;
    return api().context_of_green(&handle, green) == CUDA_SUCCESS ? handle : nullptr;
  });
  if (!context) return real(green);
  // Its work goes on after it, and this is the last chance to fence its streams.
  as_driver([&] {
    const ContextScope scope{context->handle()};
    for (const TimelinePtr& stream : timelines_in(*context)) {
      if (stream->is_green_default() && !stream->is_attached()) stream->attach(CU_STREAM_LEGACY);
      if (stream->is_attached() && stream->fence_now()) stream->end_at_last_fence();
    }
    return CUDA_SUCCESS;
  });
  return end_context(context->device(), [&] { return real(green); });
}

CUresult enable_peer_access(decltype(&cuCtxEnablePeerAccess) real, CUcontext owner,
                            unsigned flags) {
  const CUresult status = real(owner, flags);
  if (status != CUDA_SUCCESS && status != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) return status;
  return as_driver([&] {
    const Served* served = serve_context(owner);
    if (served == nullptr) return status;
    served->pool->binding().enable_peer_access(DriverContext::borrow(current_context()));
    open_borrowed_to_peers(served->pool->device());
    return status;
  });
}

CUresult disable_peer_access(decltype(&cuCtxDisablePeerAccess) real, CUcontext owner) {
  const CUresult status = real(owner);
  return status != CUDA_SUCCESS ? status : as_driver([&] {
    const Served* served = serve_context(owner);
    if (served == nullptr || served->pool->settings().backing == BackingKind::direct) return status;
    // Another context of that device, a driver pool or a copy may need the same access.
    if (static std::atomic<bool> said{false}; !said.exchange(true))
      warn("cuCtxDisablePeerAccess leaves pooled memory open to the peer");
    return status;
  });
}

void grant_access(int owner, int accessor) {
  auto& contexts = immortal<Contexts>();
  std::unique_lock lock{contexts.mutex};
  contexts.grants.emplace(owner, accessor);
  lock.unlock();
  apply_grants(owner);
}

}  // namespace millpond::detail
