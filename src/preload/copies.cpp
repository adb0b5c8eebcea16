// Bounds under debug=guard, and copies that touch another device's pages.
//
// Such a copy runs in that device's context, or as a peer copy. Granting access instead would slow
// every later page and free, and some devices cannot have it.
#include "preload/copies.hpp"

#include "api/stream_use.hpp"
#include "base/text.hpp"

namespace millpond::detail {
namespace {

/// The default pool that has the address, unless that is cuMemAlloc's memory, which every device
/// can copy.
PoolCore* pool_of_pages(Reach reach) {
  const auto owner = reach.size != 0 ? AddressMap::find(reach.begin) : std::nullopt;
  PoolCore* pool = owner ? default_pool_that_is(*owner) : nullptr;
  return pool != nullptr && pool->settings().backing != BackingKind::direct ? pool : nullptr;
}

bool is_in_capture(CUstream stream) { return captures::any_open() && is_capturing(stream); }

/// The context that would do the copy. A capturing stream is asked as little as possible.
CUcontext copier_on(CUstream stream) {
  return is_in_capture(stream) ? current_context() : context_of(stream);
}

bool is_open_to(PoolCore& pool, const DriverContext& copier) {
  return pool.device() == copier.device() ||
         std::ranges::any_of(pool.binding().peers(), [&](const ContextPtr& peer) {
           return peer->id() == copier.whole().id();
         });
}

/// A stream with its context, which a default stream's handle does not tell.
struct Lane {
  ContextPtr context;
  CUstream stream = nullptr;
  OwnedStream owned;

  /// Makes this one's later work wait for what the other has so far.
  void follow(const Lane& earlier) const {
    StreamUse{stream, context}.wait_for(StreamUse{earlier.stream, earlier.context}.mark().get());
  }
};

/// Where the memory's own device takes part. A blocking copy is ordered with the default streams of
/// both devices. Any other gets a new stream, so that it holds up no other work.
Lane lane_of(PoolCore& owner, const Copy& copy) {
  Lane lane{owner.binding().context(), copy.stream};
  if (!copy.blocking) {
    lane.owned = make_stream(lane.context, CU_STREAM_NON_BLOCKING);
    lane.stream = lane.owned.get();
  }
  return lane;
}

/// A free waits only for its own device and that one's peers. So this gives the owner some work
/// that ends after the copy.
void hold_frees(PoolCore& owner, const Lane& copier) {
  if (is_open_to(owner, *copier.context)) return;
  const Lane side = lane_of(owner, {});
  side.follow(copier);
  const ContextScope scope{side.context->handle()};
  check(api().cuLaunchHostFunc(side.stream, [](void* /*nothing*/) {}, nullptr), "cuLaunchHostFunc");
}

/// For a copy that nothing else can carry. Peer access then stays on.
void open_for_copy(PoolCore& pool, const ContextPtr& copier) {
  if (is_open_to(pool, *copier)) return;
  if (can_access_peer(copier->device(), pool.device()))
    return pool.binding().enable_peer_access(copier);
  if (static std::atomic<bool> said{false}; !said.exchange(true)) {
    warn(
        text("device {} has no peer access to device {}, so a 2D, 3D or captured copy between "
             "them may fail; run with backing=direct",
             copier->device(), pool.device()));
  }
}

}  // namespace

bool is_out_of_bounds(Reach reach) noexcept try {
  const auto has_guards = [](PoolCore& pool) { return pool.settings().debug.guard; };
  if (reach.size == 0 || first_default_pool(has_guards) == nullptr || in_forked_child())
    return false;
  const auto owner = AddressMap::find(reach.begin);
  if (!owner) return false;
  PoolCore* pool = default_pool_that_is(*owner);
  if (pool == nullptr) return false;
  // A graph goes on using blocks that were freed in its capture.
  if (const CachePtr cache = pool->store().caches().at(owner->cache)) {
    const std::lock_guard lock{*cache};
    if (cache->key().scope != kMainScope) return false;
  }
  const auto block = pool->ownership().find(reach.begin, owner->cache, Ownership::Match::inside);
  return block && (block->address == 0 || reach.size > block->address + block->size - reach.begin);
} catch (const std::exception&) {
  return false;
}

bool is_remote(const Copy& copy) noexcept try {
  if (g_default_pools_end == 0 || in_forked_child()) return false;
  static const bool several = device_count() > 1;
  if (!several) return false;
  return std::ranges::any_of(std::array{copy.to, copy.from}, [&](Reach side) {
    PoolCore* pool = pool_of_pages(side);
    CUcontext copier = pool != nullptr ? copier_on(copy.stream) : nullptr;
    return copier != nullptr && copier != pool->binding().handle() &&
           DriverContext::borrow(copier)->device() != pool->device();
  });
} catch (const std::exception&) {
  return false;  // The driver will say what is wrong with the stream.
}

CUresult copy_remotely(const Copy& copy, const std::function<CUresult(CUstream)>& call) {
  const Lane own{DriverContext::borrow(copier_on(copy.stream)), copy.stream};
  PoolCore* const to = pool_of_pages(copy.to);
  PoolCore* const from = pool_of_pages(copy.from);
  const bool two_pools = to != nullptr && from != nullptr && to != from;
  std::vector<PoolCore*> owners;
  for (PoolCore* pool : {to, from != to ? from : nullptr}) {
    if (pool != nullptr && pool->device() != own.context->device()) owners.push_back(pool);
  }

  const RelaxedCaptureMode relaxed;
  const bool needs_access = is_in_capture(copy.stream) || (two_pools && !copy.linear);
  if (needs_access) {
    for (PoolCore* owner : owners) open_for_copy(*owner, own.context);
  }
  const bool direct = needs_access || std::ranges::all_of(owners, [&](PoolCore* owner) {
                        return is_open_to(*owner, *own.context);
                      });
  if (is_in_capture(copy.stream)) return call(copy.stream);

  if (!two_pools && !direct) {
    const Lane there = lane_of(*owners.front(), copy);
    there.follow(own);
    const ContextScope scope{there.context->handle()};
    const CUresult status = call(there.stream);
    own.follow(there);
    return status;
  }

  for (PoolCore* owner : owners) {
    if (copy.blocking) own.follow(lane_of(*owner, copy));
  }
  // Told both contexts, the driver needs no access.
  const CUresult status =
      direct ? call(copy.stream)
             : api().cuMemcpyPeerAsync(copy.to.begin, to->binding().context()->handle(),
                                       copy.from.begin, from->binding().context()->handle(),
                                       copy.to.size, copy.stream);
  for (PoolCore* owner : owners) {
    if (copy.blocking) lane_of(*owner, copy).follow(own);
    hold_frees(*owner, own);
  }
  return status;
}

CUresult copy_peer(decltype(&cuMemcpyPeer) real, CUdeviceptr to, CUcontext to_context,
                   CUdeviceptr from, CUcontext from_context, std::size_t size) {
  return is_out_of_bounds({to, size}) || is_out_of_bounds({from, size})
             ? CUDA_ERROR_INVALID_VALUE
             : real(to, to_context, from, from_context, size);
}

CUresult copy_peer_async(decltype(&cuMemcpyPeerAsync) real, CUdeviceptr to, CUcontext to_context,
                         CUdeviceptr from, CUcontext from_context, std::size_t size,
                         CUstream stream) {
  const Copy copy{{to, size}, {from, size}, stream};
  if (is_out_of_bounds(copy.to) || is_out_of_bounds(copy.from)) return CUDA_ERROR_INVALID_VALUE;
  const CUresult status = real(to, to_context, from, from_context, size, stream);
  if (status != CUDA_SUCCESS || !is_remote(copy)) return status;
  return as_driver([&] {
    if (is_in_capture(stream)) return status;
    const Lane own{DriverContext::borrow(context_of(stream)), stream};
    for (PoolCore* pool : {pool_of_pages(copy.to), pool_of_pages(copy.from)}) {
      if (pool != nullptr) hold_frees(*pool, own);
    }
    return status;
  });
}

}  // namespace millpond::detail
