// The hooks that allocate and free.
#include "base/messages.hpp"
#include "preload/accounts.hpp"
#include "preload/causes.hpp"
#include "preload/hooks.hpp"
#include "preload/library_memory.hpp"
#include "preload/streams.hpp"
#include "preload/summary.hpp"
#include "sharing/asking.hpp"

namespace millpond::detail {
namespace {

// The driver allocates for modules, kernels' stacks and graphs in calls that have no hook, and
// counts on memory that the program has freed. So frees give this much back to a device that has
// less.
constexpr Bytes kLeftForDriver = 512 * kMiB;

Bytes left_for_driver(const Served& served) {
  return std::min(kLeftForDriver, served.pool->settings().device_memory / 16);
}

/// The driver takes any size that no device has for one that does not fit.
Request request_for(const Served& served, Bytes size) {
  return {std::min(size, Bins::kLargest), served.alignment};
}

void look_at_room(Served& served) {
  served.crowded = served.context->free_memory() < left_for_driver(served);
}

void note_growth(Served& served) noexcept try {
  const std::uint64_t growths = served.pool->store().growths();
  if (served.growths_seen.load(std::memory_order_relaxed) == growths) [[likely]]
    return;
  served.growths_seen = growths;
  note_interception();
  look_at_room(served);
} catch (const std::exception&) {
  return;  // The allocation stands.
}

void relieve(Served& served) {
  if (!served.crowded.load(std::memory_order_relaxed)) [[likely]]
    return;
  const Bytes lacking = excess(left_for_driver(served), served.context->free_memory());
  const Bytes keep = excess(served.pool->observer().stats().held_bytes, lacking);
  if (served.pool->trimmer().trim(keep, {}) >= lacking) served.crowded = false;
}

/// Frees once every context that may be using the block has passed this point.
void free_for_all(const Located& block, Served* current) {
  PoolCore& pool = *block.pool;
  Timeline& stream = *block.stream;
  std::vector<ContextPtr> others = pool.binding().peers();
  if (current == nullptr || current->context->id() != stream.context()->whole().id())
    others.push_back(stream.context());

  if (others.empty() && stream.is_attached() && pool.settings().defer_frees &&
      api().record_context != nullptr) {
    pool.deallocate_after({block.address}, current->everyone);
    // Beside a capture it stays unfenced, until a later free's fence covers it too.
    try_fence_context(*current->everyone);
    return;
  }
  // Nothing else could fence a per-thread stream, whose thread may never come back. No other stream
  // gets the block before its stamp has passed, and its own is free to.
  const bool bare = !stream.is_attached();
  if (bare) pool.deallocate({block.address});
  const Stamp stamp = bare ? stream.close() : kPassed;
  if (current != nullptr) wait_for_context(*current->context);
  for (const ContextPtr& other : others) wait_for_context(*other);
  if (bare) return stream.pass(stamp);
  pool.deallocate({block.address});
}

CUresult free_plainly(const Located& block) {
  Served* current = serve_current_context();
  const Timeline& stream = *block.stream;
  const bool stream_ordered = kind_of(stream.key()) != KeyKind::none;
  if (current != nullptr) obey_captures(*current);
  Refund refund{stream_ordered ? block.address : 0};
  // The driver does not wait for stream-ordered memory either.
  if (stream_ordered && (stream.is_attached() || stream.has_ended())) {
    block.pool->deallocate({block.address});
  } else {
    free_for_all(block, current);
  }
  if (stream_ordered) refund.pay(block.pool->device(), block.size);
  if (current == nullptr) return CUDA_SUCCESS;
  if (block.size >= kLeftForDriver / 2)
    look_at_room(*current);  // Another process may have filled it.
  relieve(*current);
  return CUDA_SUCCESS;
}

[[gnu::cold]] void explain_once(const Error& error) {
  static std::atomic<bool> said{false};
  if (error.driver_status() == 0 && error.code() != ErrorCode::out_of_memory &&
      !said.exchange(true)) {
    say(LogLevel::error, error.what());
  }
}

/// as_driver, for an allocation. A status cannot explain a refusal that is millpond's own, as in a
/// paused region, so the first one's reason is logged.
template <typename Serve>
[[gnu::always_inline]] inline CUresult as_allocator(Serve serve) noexcept {
  return as_driver(serve, explain_once);
}

/// False if it is the driver's to serve.
[[gnu::always_inline]] inline bool try_allocate_async(CUdeviceptr* address, Bytes size,
                                                      CUmemoryPool pool, CUstream handle) {
  if (address == nullptr || size == 0) return false;
  // Nothing here may start the driver, or ask it before it has been loaded.
  if (g_default_pools_end == 0 && serve_current_context() == nullptr) return false;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (api().cuStreamIsCapturing(handle, &capture) != CUDA_SUCCESS ||
      capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    return false;
  }
  Remembered& own = remembered();
  const auto [served, attachment] = serve_stream(handle, own);
  if (served == nullptr) return false;
  const int device = served->pool->device();
  AccountPtr account;
  if (pool != nullptr || g_any_pool_chosen.load(std::memory_order_relaxed)) [[unlikely]] {
    account = account_of(pool, device);
    if (!account) return false;
  }
  Block block;
  if (attachment != nullptr) {
    served->pool->allocate(request_for(*served, size), Holder::caller, *attachment, nullptr, block,
                           true);
  } else {
    served->pool->allocate(request_for(*served, size), handle, nullptr, block);
  }
  charge(account, device, block.device_ptr(), size, own.share);
  *address = block.device_ptr();
  note_growth(*served);
  return true;
}

}  // namespace

bool make_room() noexcept try {
  first_default_pool([](PoolCore& pool) { return pool.trim(0), false; });
  return g_default_pools_end != 0;
} catch (const std::exception&) {
  return false;
}

bool make_room_among_neighbours() noexcept try {
  // With no context the call may have been for any device, and most programs have one.
  CUdevice device = 0;
  load_driver().cuCtxGetDevice(&device);
  if (!settings_of(default_options()).has_neighbours()) return false;
  ask_for_idle_memory(describe_device(device).uuid);
  return true;
} catch (const std::exception&) {
  return false;
}

CUresult note_unserved(CUresult status) noexcept {
  static std::atomic<bool> noted{false};
  if (status == CUDA_SUCCESS && !noted && !noted.exchange(true)) note_cause(cause::kLeftToDriver);
  return status;
}

void leave_room_for_driver() noexcept {
  as_driver([] {
    Served* served = g_default_pools_end != 0 ? serve_current_context() : nullptr;
    if (served == nullptr) return CUDA_SUCCESS;
    look_at_room(*served);
    relieve(*served);
    return CUDA_SUCCESS;
  });
}

std::optional<Located> locate(Address address, Ownership::Match match) {
  const auto owner = AddressMap::find(address);
  if (!owner) return std::nullopt;
  PoolCore* pool = default_pool_that_is(*owner);
  if (pool == nullptr) return std::nullopt;
  auto found = pool->ownership().find(address, owner->cache, match);
  return found ? std::optional{Located{std::move(*found), pool}} : std::nullopt;
}

CUresult allocate(decltype(&cuMemAlloc) real, CUdeviceptr* address, std::size_t size) {
  return as_allocator([&] {
    Served* served = address != nullptr && size != 0 ? serve_current_context() : nullptr;
    if (served == nullptr) return with_retry(real, address, size);
    obey_captures(*served);
    const OutsideForLibraries outside;
    Block block;
    served->pool->allocate(request_for(*served, size), Holder::caller, *served->idle, nullptr,
                           block, true);
    *address = block.device_ptr();
    note_growth(*served);
    return CUDA_SUCCESS;
  });
}

CUresult allocate_pitched(decltype(&cuMemAllocPitch) real, CUdeviceptr* address, std::size_t* pitch,
                          std::size_t width, std::size_t height, unsigned element_size) {
  return as_driver([&] {
    const bool usual = address != nullptr && pitch != nullptr && width != 0 && height != 0 &&
                       width < 2 * kGiB - kMiB && height < 2 * kGiB &&
                       (element_size == 4 || element_size == 8 || element_size == 16);
    const Served* served = usual ? serve_current_context() : nullptr;
    if (served == nullptr) return with_retry(real, address, pitch, width, height, element_size);
    const int step = attribute_of(served->pool->device(), CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT);
    const Bytes row = align_up(width, static_cast<Bytes>(step));
    const CUresult status = allocate(api().cuMemAlloc, address, row * height);
    if (status == CUDA_SUCCESS) *pitch = row;
    return status;
  });
}

CUresult deallocate(decltype(&cuMemFree) real, CUdeviceptr address) {
  return as_driver([&] {
    const auto block = locate(address, Ownership::Match::start);
    if (!block) return real(address);
    // The driver would take a second free, or one inside a block, for the page or the segment.
    return block->address != 0 ? free_plainly(*block) : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult allocate_async(decltype(&cuMemAllocAsync) real, CUdeviceptr* address, std::size_t size,
                        CUstream stream) {
  return as_allocator([&] {
    return try_allocate_async(address, size, nullptr, stream)
               ? CUDA_SUCCESS
               : note_unserved(with_retry(real, address, size, stream));
  });
}

CUresult allocate_from_pool(decltype(&cuMemAllocFromPoolAsync) real, CUdeviceptr* address,
                            std::size_t size, CUmemoryPool pool, CUstream stream) {
  return as_allocator([&] {
    return pool != nullptr && try_allocate_async(address, size, pool, stream)
               ? CUDA_SUCCESS
               : note_unserved(with_retry(real, address, size, pool, stream));
  });
}

CUresult deallocate_async(decltype(&cuMemFreeAsync) real, CUdeviceptr address, CUstream handle) {
  return as_driver([&]() __attribute__((always_inline)) {
    if (g_default_pools_end == 0 || address == 0) return real(address, handle);
    const bool capturing = captures::any_open() && is_capturing(handle);
    Remembered& own = remembered();
    const auto [served, attachment] = capturing ? ServedStream{} : serve_stream(handle, own);
    // The driver's free there comes after all blocking streams' work, and so must our next fence.
    if (handle == CU_STREAM_LEGACY && served != nullptr) {
      check(api().cuEventRecord(served->marker.get(), handle), "cuMemFreeAsync");
    }
    Refund refund{address};
    Bytes size = 0;
    if (attachment != nullptr && served->pool->try_deallocate(address, *attachment, size))
        [[likely]] {
      refund.pay(served->pool->device(), size, own.share);
    } else {
      const auto block = locate(address, Ownership::Match::start);
      if (!block) return real(address, handle);
      // A graph can free only what a graph allocated.
      if (block->address == 0 || capturing) return CUDA_ERROR_INVALID_VALUE;
      block->pool->deallocate({address}, handle);
      if (kind_of(block->stream->key()) != KeyKind::none)
        refund.pay(block->pool->device(), block->size);
    }
    if (served != nullptr) relieve(*served);
    return CUDA_SUCCESS;
  });
}

}  // namespace millpond::detail
