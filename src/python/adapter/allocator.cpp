// PyTorch's CUDAAllocator on millpond's default pools. Its virtual functions change between
// releases, so this file is compiled against the user's own PyTorch; see millpond/_adapter.py.
#include <c10/util/env.h>

#include "blocks.hpp"
#include "host_allocator.hpp"
#include "loans.hpp"
#include "segments.hpp"

namespace millpond::torch {
namespace {

using c10::CachingAllocator::Stat;

struct Checkpoint : api::AllocatorState {
  MempoolId_t pool;
  std::vector<Allocation> live;
};

Blocks* g_blocks = nullptr;  // Never destroyed: tensors are freed until the process ends.

void free_block(void* pointer) { g_blocks->free(pointer); }

c10::DataPtr owner_of(void* pointer, DeviceIndex device) {
  return {pointer, pointer, &free_block, {c10::kCUDA, device}};
}

bool is_capturing() {
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
}

// NOLINTBEGIN(readability-identifier-naming)
class Allocator final : public api::CUDAAllocator {
 public:
  explicit Allocator(CUDAAllocator& previous) : previous_{previous}, blocks_{previous} {
    g_blocks = &blocks_;
  }

  std::string name() override { return "millpond"; }
  bool initialized() override { return devices_ != 0; }
  void init(int device_count) override {
    previous_.init(device_count);
    devices_ = static_cast<DeviceIndex>(device_count);
    for (int device = 0; device < std::min(device_count, bridge::kMostDevices); ++device) {
      bridge::count_cached_as_reserved(device);
    }
  }

  // With caching off, PyTorch's own allocator gives each tensor a cudaMalloc.
  void enable(bool value) override { previous_.enable(enabled_ = value); }
  [[nodiscard]] bool isEnabled() const override { return enabled_; }

  // Blocks.

  c10::DataPtr allocate(std::size_t size) override {
    if (!enabled_) [[unlikely]]
      return previous_.allocate(size);
    const c10::cuda::CUDAStream stream = CurrentStream::get();
    return owner_of(allocate_on(stream, size), stream.device_index());
  }

  void* raw_alloc(std::size_t size) override {
    return enabled_ ? allocate_on(CurrentStream::get(), size) : previous_.raw_alloc(size);
  }

  void* raw_alloc_with_stream(std::size_t size, cudaStream_t stream) override {
    if (!enabled_) return previous_.raw_alloc_with_stream(size, stream);
    const c10::cuda::CUDAStream current = CurrentStream::get();
    if (size == 0 || stream == current.stream()) return allocate_on(current, size);
    return blocks_.allocate(size, current.device_index(), stream, false);
  }

  void raw_delete(void* pointer) override {
    enabled_ || blocks_.find(pointer) ? blocks_.free(pointer) : previous_.raw_delete(pointer);
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override {
    return enabled_ ? &free_block : previous_.raw_deleter();
  }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    // Memory from another process, or from another library, is not ours to hold back.
    if (data.get() == nullptr || data.get_deleter() != &free_block) return;
    blocks_.record_stream(data.get(), stream);
  }

  void* getBaseAllocation(void* pointer, std::size_t* size) override {
    const Allocation allocation = live(pointer);
    if (!allocation.block) return previous_.getBaseAllocation(pointer, size);
    if (size != nullptr) *size = allocation.size;
    return pointer;
  }

  // Limits.

  double getMemoryFraction(DeviceIndex device) override {
    const Device* on = blocks_.device_if_open(device);
    return on != nullptr ? on->fraction.load()
                         : api::CUDAAllocatorConfig::per_process_memory_fraction();
  }

  void setMemoryFraction(double fraction, DeviceIndex device) override {
    TORCH_CHECK(fraction >= 0 && fraction <= 1, "invalid fraction: ", fraction,
                ". It must be from 0 to 1.");
    Blocks::set_fraction(blocks_.device(device), device, fraction);
  }

  /// cuDNN's benchmark sizes its workspace by this.
  void cacheInfo(DeviceIndex device, std::size_t* largest) override {
    *largest = std::max(*largest, bridge::largest_request(blocks_.device(device).pool));
  }

  void emptyCache(MempoolId_t pool) override {
    if (!initialized() || bridge::is_forked_child()) return;
    for_each_open_device([&](Device& on, DeviceIndex index) {
      const c10::cuda::CUDAGuard guard{index};
      // What a capture has freed may be written into its graph.
      if (is_capturing()) return;
      if (pool == kNoPool) {
        bridge::empty_cache(on.pool);
      } else {
        bridge::end_released_pools(on.pool);
        bridge::release_without_waiting(on.pool, on.private_pools.take_size_of_released(pool));
      }
      if (on.own_allocators.any()) previous_.emptyCache(pool);
      blocks_.notice_pages(on, index, blocks_.history().gather(api::RecordContext::ALL));
    });
  }

  void attachOutOfMemoryObserver(api::OutOfMemoryObserver observer) override {
    previous_.attachOutOfMemoryObserver(observer);
    blocks_.add_observer(std::move(observer));
  }

  // Statistics.

  api::DeviceStats getDeviceStats(DeviceIndex device) override {
    Device* on = blocks_.device_if_open(device);
    if (on == nullptr) return {};
    return on->reserve.report(on->allocations.counts(), on->own_allocators.held());
  }

  void resetAccumulatedStats(DeviceIndex device) override {
    if (Device* on = blocks_.device_if_open(device)) {
      getDeviceStats(device);  // Takes a reading.
      on->allocations.reset(&Stat::reset_accumulated);
      on->reserve.reset_totals();
    }
  }

  void resetPeakStats(DeviceIndex device) override {
    if (Device* on = blocks_.device_if_open(device)) {
      getDeviceStats(device);  // Takes a reading.
      on->allocations.reset(&Stat::reset_peak);
      on->reserve.reset_peaks();
    }
  }

  std::vector<api::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex /*device*/) override {
    return {};
  }

  // Snapshots and history.

  api::SnapshotInfo snapshot(MempoolId_t pool, bool include_traces) override {
    api::SnapshotInfo info = previous_.snapshot(pool, false);
    info.device_traces.clear();
    History& history = blocks_.history();
    for_each_open_device([&](Device& on, DeviceIndex index) {
      blocks_.notice_pages(on, index, nullptr);
      auto ids = ids_by_scope(on.private_pools);
      for (const bridge::Segment& segment : bridge::segments(on.pool)) {
        const MempoolId_t owner = ids[segment.scope];
        if (pool != kNoPool && pool != owner) continue;
        info.segments.push_back(describe(segment, index, owner, on.allocations));
      }
    });
    if (include_traces) history.copy_to(info, devices_);
    for_each_open_device([&](Device& on, DeviceIndex index) {
      // As on PyTorch's allocator, only later snapshots have this entry.
      history.record(Action::SNAPSHOT, {nullptr, on.allocations.allocated(), index}, 0, nullptr);
      if (!include_traces) return;
      fit_to_segments(info.device_traces.at(index), index, info.segments, on.allocations);
    });
    return info;
  }

  bool isHistoryEnabled() override { return blocks_.history().is_enabled(); }

  void recordHistory(bool enabled, api::CreateContextFn gather, std::size_t most_entries,
                     api::RecordContext when, bool clear,
                     const std::vector<std::string>& skipped) override {
    History::Settings settings{enabled, gather, most_entries, when};
    for (const std::string& action : skipped) {
      settings.skipped.insert(c10::CachingDeviceAllocator::parseTraceEntryAction(action));
    }
    previous_.recordHistory(enabled, gather, 1, when, clear, skipped);
    if (!isHistoryEnabled()) {
      for_each_open_device([](Device& on, DeviceIndex /*index*/) { on.mappings.start(on.pool); });
    }
    blocks_.history().set_up(std::move(settings), clear);
  }

  void recordAnnotation(const std::vector<std::pair<std::string, std::string>>& pairs) override {
    if (isHistoryEnabled()) blocks_.history().annotate(c10::cuda::current_device(), pairs);
  }

  void pushCompileContext(std::string& context) override {
    History::labels().compile_contexts.push_back(context);
  }

  void popCompileContext() override {
    auto& contexts = History::labels().compile_contexts;
    if (!contexts.empty()) contexts.pop_back();
  }

  void setUserMetadata(const std::string& metadata) override {
    History::labels().metadata = metadata;
  }
  std::string getUserMetadata() override { return History::labels().metadata; }

  void attachAllocatorTraceTracker(api::AllocatorTraceTracker tracker) override {
    // NCCL registers the segments of its own MemPools by this.
    previous_.attachAllocatorTraceTracker([tracker](const api::TraceEntry& entry) {
      if (entry.action_ == Action::SEGMENT_ALLOC || entry.action_ == Action::SEGMENT_FREE) {
        tracker(entry);
      }
    });
    blocks_.history().add_tracker(std::move(tracker));
  }

  // Graph pools and MemPools.

  void createOrIncrefPool(DeviceIndex device, MempoolId_t pool,
                          std::shared_ptr<CUDAAllocator> allocator) override {
    Device& on = blocks_.device(device);
    if (on.private_pools.retain(pool, allocator != nullptr)) return;
    on.own_allocators.note_one();
    previous_.createOrIncrefPool(device, pool, std::move(allocator));
  }

  void releasePool(DeviceIndex device, MempoolId_t pool) override {
    if (bridge::is_forked_child()) return;
    if (!is_ours(device, pool)) previous_.releasePool(device, pool);
    pools_of(device).release(pool);
  }

  int getPoolUseCount(DeviceIndex device, MempoolId_t pool) override {
    return pools_of(device).uses(pool);
  }

  void beginAllocateToPool(DeviceIndex device, MempoolId_t pool,
                           std::function<bool(cudaStream_t)> filter) override {
    Device& on = blocks_.device(device);
    bridge::begin_capture(on.pool);
    // A pause looks for captures on the streams that the pool knows.
    static_cast<void>(on.streams.attached_here(c10::cuda::getCurrentCUDAStream(device)));
    const MempoolId_t decoy =
        on.own_allocators.any() ? on.decoys.begin(previous_, device) : kNoPool;
    bool ours = false;
    try {
      ours = on.private_pools.begin(pool, filter, decoy);
    } catch (...) {
      if (decoy != kNoPool) on.decoys.end(previous_, device, decoy);
      throw;
    }
    if (!ours) previous_.beginAllocateToPool(device, pool, std::move(filter));
  }

  void endAllocateToPool(DeviceIndex device, MempoolId_t pool) override {
    if (!is_ours(device, pool)) previous_.endAllocateToPool(device, pool);
    const c10::cuda::CUDAGuard guard{device};
    const MempoolId_t decoy = pools_of(device).end(pool, is_capturing());
    if (decoy != kNoPool) blocks_.device(device).decoys.end(previous_, device, decoy);
  }

  void setUseOnOOM(DeviceIndex device, MempoolId_t pool, bool use) override {
    pools_of(device).set_lends(pool, use);
  }

  void setNoSplit(DeviceIndex device, MempoolId_t pool) override {
    if (!is_ours(device, pool)) return previous_.setNoSplit(device, pool);
    static std::atomic<bool> has_warned{false};
    if (!has_warned.exchange(true))
      bridge::warn("MemPool's setting no_split has no effect on millpond's pool");
  }

  bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t pool,
                                const std::unordered_set<void*>& expected) override {
    const auto live = live_in(device, pool);
    return live.size() == expected.size() &&
           std::all_of(live.begin(), live.end(),
                       [&](const Allocation& block) { return expected.contains(block.pointer); });
  }

  std::shared_ptr<api::AllocatorState> getCheckpointState(DeviceIndex device,
                                                          MempoolId_t pool) override {
    TORCH_CHECK(is_ours(device, pool), "a MemPool with its own allocator has no checkpoints");
    auto checkpoint = std::make_shared<Checkpoint>();
    checkpoint->pool = pool;
    checkpoint->live = live_in(device, pool);
    return checkpoint;
  }

  /// Frees all that the pool has, and allocates what it had.
  api::CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                              std::shared_ptr<api::AllocatorState> state) override {
    const auto* checkpoint = dynamic_cast<const Checkpoint*>(state.get());
    TORCH_CHECK(checkpoint != nullptr, "this checkpoint is not millpond's");
    const std::optional<Pool> pool = pools_of(device).target(checkpoint->pool).pool;
    TORCH_CHECK(pool.has_value(), "the checkpoint's pool is gone");
    api::CheckpointDelta delta;
    for (const Allocation& allocation : live_in(device, checkpoint->pool)) {
      blocks_.free(delta.ptrs_freed.emplace_back(allocation.pointer));
    }
    for (const Allocation& allocation : checkpoint->live) {
      blocks_.restore(*pool, allocation);  // NOLINT(bugprone-unchecked-optional-access)
      delta.dataptrs_allocd.push_back(owner_of(allocation.pointer, device));
    }
    return delta;
  }

  // Other devices and processes.

  void enablePeerAccess(DeviceIndex accessor, DeviceIndex owner) override {
    previous_.enablePeerAccess(accessor, owner);
    blocks_.device(owner).pool.enable_peer_access(blocks_.device(accessor).pool.context());
  }

  /// Without peer access, only the second of these calls reaches mapped memory on another device.
  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device,
                          std::size_t size, cudaStream_t stream, bool peer_access) override {
    return peer_access || to_device == from_device
               ? cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream)
               : cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
  }

  void copy_data(void* to, const void* from, std::size_t size) const override {
    previous_.copy_data(to, from, size);
  }

  api::ShareableHandle shareIpcHandle(void* pointer) override {
    const Allocation allocation = live(pointer);
    return allocation.block ? lend(allocation) : previous_.shareIpcHandle(pointer);
  }

  std::shared_ptr<void> getIpcDevPtr(std::string handle) override {
    const std::shared_ptr<void> borrowed = borrow(handle);
    return borrowed ? borrowed : previous_.getIpcDevPtr(std::move(handle));
  }

#if MILLPOND_TORCH_SINCE(12)
  /// The policy that it observes is PyTorch's own allocator's.
  void attachOomRejectionObserver(api::OomRejectionObserver observer) override {
    previous_.attachOomRejectionObserver(std::move(observer));
  }

  Frames getContextForPointer(const void* pointer) override {
    const auto allocation = blocks_.around(pointer);
    return allocation ? allocation->frames : nullptr;
  }
#endif

#if MILLPOND_TORCH_SINCE(13)
  void markCaptureBegin(DeviceIndex device) override { previous_.markCaptureBegin(device); }
  void markCaptureEnd(DeviceIndex device) override { previous_.markCaptureEnd(device); }
#endif

#if MILLPOND_TORCH_SINCE(14)
  bool supportsUserMetadata() override { return true; }

  void annotateMemory(const void* pointer, const std::string& metadata) override {
    const Allocation allocation = live(pointer);
    History& history = blocks_.history();
    history.record(Action::ANNOTATE, allocation, allocation.address(),
                   history.gather(api::RecordContext::ALLOC), &metadata);
  }
#endif

 private:
  void* allocate_on(const c10::cuda::CUDAStream& stream, std::size_t size) {
    if (size == 0) return nullptr;
    return blocks_.allocate(size, stream.device_index(), stream, Streams::is_own(stream));
  }

  Allocation live(const void* pointer) {
    auto allocation = blocks_.find(pointer);
    TORCH_CHECK(allocation, "invalid device pointer: ", pointer);
    return *std::move(allocation);  // NOLINT(bugprone-unchecked-optional-access)
  }

  std::vector<Allocation> live_in(DeviceIndex device, MempoolId_t pool) {
    const Device* on = blocks_.device_if_open(device);
    return on != nullptr ? on->allocations.in_pool(pool) : std::vector<Allocation>{};
  }

  PrivatePools& pools_of(DeviceIndex device) { return blocks_.device(device).private_pools; }

  bool is_ours(DeviceIndex device, MempoolId_t pool) {
    return pools_of(device).target(pool).pool.has_value();
  }

  template <typename Visit>
  void for_each_open_device(Visit visit) {
    for (DeviceIndex index = 0; index < devices_; ++index) {
      if (Device* on = blocks_.device_if_open(index)) visit(*on, index);
    }
  }

  CUDAAllocator& previous_;
  Blocks blocks_;
  std::atomic<DeviceIndex> devices_{0};
  std::atomic<bool> enabled_{previous_.isEnabled() &&
                             c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") != true};
};
// NOLINTEND(readability-identifier-naming)

}  // namespace
}  // namespace millpond::torch

/// Returns null, or why it could not.
extern "C" __attribute__((visibility("default"))) const char* millpond_install_in_torch() try {
  namespace api = millpond::torch::api;
  api::CUDAAllocator& previous = *api::get();
  if (previous.name() == "millpond") return nullptr;
  if (previous.initialized()) return "PyTorch has already started CUDA";
  auto* allocator = new millpond::torch::Allocator{previous};
  api::allocator = allocator;
  // torch.accelerator looks there. The least priority that wins lets a later plug-in replace us.
  for (std::uint8_t priority = 0; c10::GetAllocator(c10::kCUDA) != allocator; ++priority) {
    c10::SetAllocator(c10::kCUDA, allocator, priority);
  }
  millpond::torch::HostAllocator::install(*millpond::torch::g_blocks);
  return nullptr;
} catch (const std::exception& error) {
  static std::string message;
  return (message = error.what()).c_str();
}
