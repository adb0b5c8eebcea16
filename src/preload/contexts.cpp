// The program's contexts.
#include "preload/contexts.hpp"

#include <cstdlib>
#include <map>
#include <set>

#include "base/text.hpp"
#include "preload/hooks.hpp"
#include "preload/streams.hpp"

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
  pool->offer_context(context);
  return pool;
} catch (const Error& error) {
  if (error.code() != ErrorCode::invalid_value) throw;
  if (!g_refused.exchange(true)) warn(text("serving no allocations: {}", error.what()));
  return nullptr;
}

std::unique_ptr<Served> open_context(CUcontext handle) {
  auto served = std::make_unique<Served>();
  served->context = DriverContext::borrow(handle);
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
  served->everyone = unknown_timeline(handle);
  // Registered after the runtime's own, and so run before that ends its contexts.
  [[maybe_unused]] static const int registered = std::atexit([] { g_exiting = true; });
  return served;
}

void apply_grants(int device) {
  auto& contexts = immortal<Contexts>();
  std::unique_lock lock{contexts.mutex};
  const auto grants = contexts.grants;
  lock.unlock();
  first_default_pool([&](PoolCore& pool) {
    for (const auto& [owner, accessor] : grants) {
      if (owner == device && pool.device() == device)
        pool.enable_peer_access(DriverContext::retain_primary(accessor));
    }
    return false;
  });
}

Served* find_or_open(CUcontext handle) {
  unsigned long long id = 0;
  if (load_driver().cuCtxGetId(handle, &id) != CUDA_SUCCESS) return nullptr;
  auto& contexts = immortal<Contexts>();
  std::unique_lock lock{contexts.mutex};
  if (const auto found = contexts.by_id.find(id); found != contexts.by_id.end()) {
    Served* served = found->second.get();
    lock.unlock();
    served->pool->offer_context(served->context);
    return served;
  }
  lock.unlock();
  std::unique_ptr<Served> opened = open_context(handle);
  if (!opened) return nullptr;
  apply_grants(opened->context->device());
  lock.lock();
  Served* served = contexts.by_id.try_emplace(id, std::move(opened)).first->second.get();
  lock.unlock();
  return served;
}

}  // namespace

Served* serve_context(CUcontext handle) {
  struct Remembered {
    CUcontext handle;
    std::uint64_t epoch;
    Served* served;
  };
  thread_local Remembered last{};
  const std::uint64_t epoch = g_hooks_epoch.load();
  if (last.handle == handle && last.epoch == epoch) [[likely]]
    return last.served;
  Served* served = handle != nullptr ? find_or_open(handle) : nullptr;
  if (served == nullptr) return nullptr;
  // Memory from cuMemAlloc belongs to one context, and ends with it.
  if (served->pool->settings().backing == BackingKind::direct &&
      served->pool->context_handle() != handle) {
    return nullptr;
  }
  last = {handle, epoch, served};
  return served;
}

Served* serve_current_context() {
  CUcontext handle = nullptr;
  return g_get_current_context.load()(&handle) == CUDA_SUCCESS ? serve_context(handle) : nullptr;
}

void forget_ended_contexts() noexcept try {
  // At exit the driver is about to take everything, and the summary should show what was left.
  if (in_forked_child() || g_exiting) return;
  std::vector<std::unique_ptr<Served>> ended;
  auto& contexts = immortal<Contexts>();
  {
    const std::lock_guard lock{contexts.mutex};
    for (auto& [id, served] : contexts.by_id) {
      if (served->context->gone()) ended.push_back(std::move(served));
    }
    std::erase_if(contexts.by_id, [](const auto& entry) { return !entry.second; });
  }
  if (ended.empty()) return;
  forget_streams_of_ended_contexts();
  ++g_hooks_epoch;
  for (const auto& served : ended) served->pool->retire_blocks_of(served->idle->key());
} catch (const std::exception& error) {
  warn_noexcept("could not free the memory of a context that has ended", error);
}

CUresult enable_peer_access(decltype(&cuCtxEnablePeerAccess) real, CUcontext owner,
                            unsigned flags) {
  const CUresult status = real(owner, flags);
  if (status != CUDA_SUCCESS && status != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) return status;
  return as_driver([&] {
    const Served* served = serve_context(owner);
    if (served != nullptr)
      served->pool->enable_peer_access(DriverContext::borrow(current_context()));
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
