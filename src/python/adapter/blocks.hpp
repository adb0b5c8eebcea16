// Allocating and freeing for PyTorch, on every device.
#pragma once

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDAGuard.h>
#include <pthread.h>

#include "decoys.hpp"
#include "ignored_settings.hpp"
#include "kept_outside.hpp"
#include "mappings.hpp"
#include "millpond/error.hpp"
#include "own_allocators.hpp"
#include "private_pools.hpp"
#include "reserve.hpp"
#include "streams.hpp"

namespace millpond::torch {

struct Device {
  Device(api::CUDAAllocator& previous, DeviceIndex index)
      : pool{default_pool(index)}, own_allocators{previous, index, pool} {}

  const Pool& pool;
  const Alignment alignment = bridge::usual_alignment(pool);
  Streams streams{pool.context()};
  Allocations allocations;
  PrivatePools private_pools{pool};
  OwnAllocators own_allocators;
  Decoys decoys;
  Reserve reserve{pool};
  const bool has_sites = bridge::has_sites(pool);
  Mappings mappings;
  std::atomic<double> fraction{1};
  std::atomic<std::size_t> total{1};          ///< What a fraction below 1 is of.
  std::atomic<std::size_t> taken_off_cap{0};  ///< What own_allocators held when the cap was set.
};

/// A backward pass runs on autograd's threads, which take the main thread's tag for an allocation.
class AutogradTag {
 public:
  AutogradTag() {
    const std::uint32_t tag = bridge::shared_tag();
    if (tag != 0 && bridge::is_autograd_thread()) before_ = bridge::set_tag(tag);
    if (before_.value_or(0) != 0) bridge::set_tag(*before_);  // Its own comes first.
  }
  AutogradTag(const AutogradTag&) = delete;
  AutogradTag& operator=(const AutogradTag&) = delete;
  ~AutogradTag() {
    if (before_) bridge::set_tag(*before_);
  }

 private:
  std::optional<std::uint32_t> before_;
};

class Blocks {
 public:
  /// `previous` is the allocator that PyTorch had. It serves MemPools with their own allocators.
  explicit Blocks(api::CUDAAllocator& previous) : previous_{previous} {}

  History& history() { return history_; }

  /// Starts its context.
  Device& device(DeviceIndex index) {
    if (Device* found = slot(index).load()) [[likely]]
      return *found;
    auto made = std::make_unique<Device>(previous_, index);
    made->mappings.start(made->pool);
    Device* first = nullptr;
    if (!slot(index).compare_exchange_strong(first, made.get())) return *first;
    Device& opened = *made.release();
    const double fraction = api::CUDAAllocatorConfig::per_process_memory_fraction();
    if (fraction < 1) set_fraction(opened, index, fraction);
    return opened;
  }

  /// Null unless some library has used its pool.
  Device* device_if_open(DeviceIndex index) {
    return slot(index).load() != nullptr || bridge::open_default_pool(index) != nullptr
               ? &device(index)
               : nullptr;
  }

  /// Of the total that the program is told, which under the preload is at most the limit. MemPools
  /// with their own allocators share it.
  static void set_fraction(Device& device, DeviceIndex index, double fraction) {
    std::size_t cap = std::numeric_limits<std::size_t>::max();
    if (fraction < 1) {
      const c10::cuda::CUDAGuard guard{index};
      std::size_t free = 0;
      std::size_t total = 0;
      C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
      device.total = total;
      cap = static_cast<std::size_t>(static_cast<double>(total) * fraction);
      cap -= std::min(cap, device.taken_off_cap = device.own_allocators.held());
    }
    device.fraction = fraction;
    bridge::set_cap(device.pool, cap);
  }

  void* allocate(std::size_t size, DeviceIndex index, cudaStream_t stream, bool is_own) {
    TORCH_CHECK(!bridge::is_forked_child(),
                "Cannot use CUDA in a forked subprocess; use the 'spawn' start method");
    Device& on = device(index);
    Allocation allocation{nullptr, size, index, stream};
    allocation.frames = history_.gather(api::RecordContext::STATE);
    const auto target = on.private_pools.route(stream);
    if (target) allocation.pool = target->id;
    if (target && !target->pool) {
      allocation.pointer = on.own_allocators.take(size, stream, on.fraction, on.total);
    } else if (const Pool& pool = target ? *target->pool : on.pool;
               must_stay_outside(pool, size, stream)) [[unlikely]] {
      // A private pool is paused whole, so the block cannot be in that either.
      const Region::Stay outside = Region::outside();
      allocation.pool = kNoPool;
      place(on, target ? on.private_pools.annex(target->id) : on.pool,
            on.streams.attached(stream, is_own), allocation);
    } else {
      place(on, pool, on.streams.attached(stream, is_own), allocation);
    }
    admit(on, allocation);
    return allocation.pointer;
  }

  std::optional<Allocation> find(const void* pointer) {
    return search([&](Allocations& live) { return live.find(pointer); });
  }

  /// The block that holds an address. It looks at every block.
  std::optional<Allocation> around(const void* pointer) {
    return search([&](Allocations& live) { return live.around(pointer); });
  }

  /// Allocates again what `pool` had at a checkpoint.
  void restore(const Pool& pool, Allocation allocation) {
    allocation.block = bridge::restore(pool, allocation.block);
    admit(device(allocation.device), allocation);
  }

  void free(void* pointer) {
    if (pointer == nullptr || bridge::is_forked_child()) return;
    const auto allocation = search([&](Allocations& live) { return live.remove(pointer); });
    TORCH_CHECK(allocation, "invalid device pointer: ", pointer);
    // Before the address can be handed out again.
    if (history_.is_wanted()) [[unlikely]] {
      Frames frames = history_.gather(api::RecordContext::ALL);
      if (!frames) frames = allocation->frames;
      history_.record(Action::FREE_REQUESTED, *allocation, allocation->address(), frames);
      history_.record(Action::FREE_COMPLETED, *allocation, allocation->address(), frames);
    }
    Device& on = device(allocation->device);
    if (const auto* tracer = c10::impl::GPUTrace::get_trace()) [[unlikely]]
      (*tracer)->trace_gpu_memory_deallocation(c10::kCUDA, allocation->address());
    if (c10::memoryProfilingEnabled()) [[unlikely]]
      tell_profiler(on, *allocation, -1);
    allocation->block ? give_back(on, *allocation) : previous_.raw_delete(pointer);
  }

  void record_stream(void* pointer, const c10::cuda::CUDAStream& stream) {
    const auto allocation = find(pointer);
    TORCH_CHECK(allocation, "invalid device pointer: ", pointer);
    if (!allocation->block) {
      c10::DataPtr lent{
          pointer, pointer, previous_.raw_deleter(), {c10::kCUDA, allocation->device}};
      const std::unique_ptr<c10::DataPtr, void (*)(c10::DataPtr*)> keep{
          &lent, [](c10::DataPtr* borrowed) { borrowed->release_context(); }};
      return previous_.recordStream(lent, stream);
    }
    const Streams& streams = device(stream.device_index()).streams;
    if (stream.device_index() == allocation->device && stream.stream() == allocation->stream) {
      // After a change of context, the null handle may name another stream than it did.
      if (stream.stream() != nullptr || (allocation->in_group && !streams.is_in_other_context()))
        return;
    }
    const Pool& pool = device(allocation->device).pool;
    if (const Stream* attached = streams.attached_here(stream)) {
      return bridge::record_stream(pool, allocation->block, *attached);
    }
    bridge::record_stream(pool, allocation->block, BareStream{stream});
  }

  void add_observer(api::OutOfMemoryObserver observer) {
    const std::lock_guard lock{mutex_};
    observers_.push_back(std::move(observer));
  }

  /// Returns the bytes reserved.
  static std::size_t read_reserve(Device& on) {
    return on.reserve.read(on.allocations.counts(), on.own_allocators.held());
  }

  void notice_pages(Device& on, DeviceIndex index, const Frames& frames) {
    ignored_settings_.warn_of_new();
    if (on.fraction < 1 && on.own_allocators.held() != on.taken_off_cap)
      set_fraction(on, index, on.fraction);
    read_reserve(on);
    if (history_.is_enabled()) on.mappings.catch_up(on.pool, index, history_, frames);
  }

 private:
  std::atomic<Device*>& slot(DeviceIndex index) {
    TORCH_CHECK(index >= 0 && index < c10::cuda::device_count() && index < bridge::kMostDevices,
                "Invalid device argument ", static_cast<int>(index));
    return devices_[static_cast<unsigned char>(index)];
  }

  /// A deleter is given only an address. Most threads work on one device, so each first tries the
  /// device where it last found a block, and then needs no other device's lock.
  template <typename Look>
  std::optional<Allocation> search(Look look) {
    thread_local Device* last = nullptr;
    if (auto found = last != nullptr ? look(last->allocations) : std::nullopt) [[likely]]
      return found;
    for (const std::atomic<Device*>& each : devices_) {
      Device* on = each.load();
      if (on == nullptr || on == last) continue;
      if (auto found = look(on->allocations)) {
        last = on;
        return found;
      }
    }
    return std::nullopt;
  }

  /// The current stream may be using the block too. Between two of PyTorch's own, their group sees
  /// to that, and the block's stream can have it again at once.
  static void give_back(Device& on, const Allocation& allocation) {
    const Block& block = allocation.block;
    const bool null_handle = allocation.stream == nullptr;
    const auto current = CurrentStream::if_known(allocation.device);
    if (current && current->stream() != allocation.stream) [[unlikely]] {
      try {
        if (const Stream* attached = on.streams.attached_here(*current)) {
          if (!allocation.in_group) bridge::record_stream(on.pool, block, *attached);
        } else if (current->stream() != nullptr && Py_IsInitialized() == 0) {
          // Python ends objects in any order, so the external stream's owner may have destroyed it.
        } else if (null_handle && (!allocation.in_group || on.streams.is_in_other_context())) {
          // A free fences only one bare stream, and the null handle's must be the one.
          bridge::record_stream(on.pool, block, BareStream{*current});
        } else {
          return on.pool.deallocate(block, BareStream{*current});
        }
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
        // Its capture or its context has failed, so it runs nothing; and a deleter cannot throw.
      }
    }
    if (!null_handle) return on.pool.deallocate(block);
    bridge::deallocate_on_null_handle(on.pool, block, on.streams.legacy(), !allocation.in_group);
  }

  static bool must_stay_outside(const Pool& pool, std::size_t size, cudaStream_t stream) {
    return bridge::involves_region(pool) &&
           (bridge::is_outside_in_capture(pool, stream) || is_kept_by_pytorch(size));
  }

  static void take(const Device& on, const Pool& pool, const Stream* attached, Allocation& into) {
    if (attached != nullptr)
      into.block = bridge::allocate_unless_replaced(pool, into.size, *attached, on.alignment);
    into.in_group = static_cast<bool>(into.block);
    if (!into.in_group)
      into.block = pool.allocate(into.size, BareStream{into.stream}, on.alignment);
    into.pointer = into.block.data();
  }

  void place(Device& on, const Pool& pool, const Stream* attached, Allocation& allocation) {
    TORCH_CHECK_WITH(OutOfMemoryError, allocation.size < (std::size_t{1} << 60),
                     "CUDA out of memory. Tried to allocate more than 1EB memory.");
    if (allocation.size >= std::size_t{1} << 43) [[unlikely]]
      fail(on, allocation, "no device has so much.");
    const AutogradTag tag;
    const PythonStack stack{on.has_sites};
    try {
      take(on, pool, attached, allocation);
    } catch (const OutOfMemory& error) {
      if (!try_last_resorts(on, pool, attached, allocation)) fail(on, allocation, error.what());
    }
  }

  static bool try_last_resorts(Device& on, const Pool& pool, const Stream* attached,
                               Allocation& allocation) {
    std::vector<PrivatePools::Target> targets;
    // These free what other processes have finished with.
    for (const std::string& name : c10::FreeCudaMemoryCallbacksRegistry()->Keys()) {
      if (c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute()) {
        targets = {{allocation.pool, pool}};
      }
    }
    if (allocation.pool == kNoPool) {
      for (auto& lender : on.private_pools.lenders(allocation.stream))
        targets.push_back(std::move(lender));
    }
    for (const auto& [id, other] : targets) try {
        on.reserve.note_failure(false);
        if (other) {
          take(on, *other, attached, allocation);
        } else {
          allocation.pointer = on.own_allocators.borrow(id, allocation.size, allocation.stream);
          if (allocation.pointer == nullptr) continue;
        }
        allocation.pool = id;
        return true;
      } catch (const Error& error) {
        // A lender whose region is paused refuses, which is no reason to hide the first error.
        if (error.code() != ErrorCode::out_of_memory && error.code() != ErrorCode::invalid_value)
          throw;
      }
    return false;
  }

  [[noreturn]] void fail(Device& on, const Allocation& allocation, const char* explanation) {
    const DeviceIndex index = allocation.device;
    on.reserve.note_failure(true);
    notice_pages(on, index, allocation.frames);
    const std::size_t free = on.pool.context().free_memory();
    history_.record(Action::OOM, allocation, free, allocation.frames);
    c10::reportOutOfMemoryToProfiler(static_cast<std::int64_t>(allocation.size),
                                     on.allocations.allocated(), read_reserve(on),
                                     {c10::kCUDA, index});
    std::unique_lock lock{mutex_};
    const auto observers = observers_;
    lock.unlock();
    for (const auto& observer : observers) {
      observer(index, allocation.rounded_size(), bridge::most_held(on.pool), free);
    }
    // Programs that shrink a batch and try again parse this, so it starts as PyTorch's own does.
    using c10::CachingAllocator::format_size;
    const std::size_t total = bridge::total_memory(on.pool);
    const std::size_t unheld = total - std::min<std::size_t>(total, on.pool.stats().held_bytes);
    C10_THROW_ERROR(
        OutOfMemoryError,
        c10::str("CUDA out of memory. Tried to allocate ", format_size(allocation.size), ". GPU ",
                 static_cast<int>(index), " has a total capacity of ", format_size(total),
                 " of which ", format_size(std::min(free, unheld)),
                 " is free. millpond: ", explanation,
                 on.fraction < 1 ? " PyTorch's per-process memory fraction caps the limit." : ""));
  }

  void admit(Device& on, const Allocation& allocation) {
    on.allocations.add(allocation);
    if (on.reserve.pages_changed() || !allocation.block) [[unlikely]] {
      bridge::give_thread_a_context(on.pool);
      notice_pages(on, allocation.device, allocation.frames);
    }
    if (history_.is_wanted()) [[unlikely]]
      history_.record(Action::ALLOC, allocation, allocation.address(), allocation.frames);
    if (const auto* tracer = c10::impl::GPUTrace::get_trace()) [[unlikely]]
      (*tracer)->trace_gpu_memory_allocation(c10::kCUDA, allocation.address());
    if (c10::memoryProfilingEnabled()) [[unlikely]]
      tell_profiler(on, allocation, 1);
  }

  static void tell_profiler(Device& on, const Allocation& allocation, std::int64_t sign) {
    if (!allocation.block) return;  // PyTorch's own allocator has.
    c10::reportMemoryUsageToProfiler(
        allocation.pointer, sign * static_cast<std::int64_t>(allocation.rounded_size()),
        on.allocations.allocated(), read_reserve(on), {c10::kCUDA, allocation.device});
  }

  api::CUDAAllocator& previous_;
  History history_;
  IgnoredSettings ignored_settings_;
  std::array<std::atomic<Device*>, bridge::kMostDevices> devices_{};  // Never destroyed.
  std::mutex mutex_;
  std::vector<api::OutOfMemoryObserver> observers_;
};

}  // namespace millpond::torch
