// Optional: a pool as the allocator of Thrust's containers and of its algorithms' scratch space.
#pragma once

#include <thrust/device_malloc_allocator.h>
#include <thrust/device_ptr.h>
#include <thrust/system/cuda/execution_policy.h>

#include <optional>
#include <type_traits>

#include "millpond/impl/adapter.hpp"
#include "millpond/impl/holding.hpp"

namespace millpond {

/// For thrust::device_vector<T, ThrustAllocator<T>>. Exhaustion is a std::bad_alloc.
///
/// Its memory is ready for every stream. Unlike cudaFree, a free does not wait for the device: the
/// memory is reused once the default stream has passed it, and the given stream if there is one.
/// That cannot be a BareStream, which may be gone before the container is.
template <typename T>
class ThrustAllocator : public thrust::device_malloc_allocator<T> {
 public:
  using pointer = thrust::device_ptr<T>;
  using is_always_equal = std::false_type;
  using propagate_on_container_move_assignment = std::true_type;
  using propagate_on_container_swap = std::true_type;

  template <typename U>
  struct rebind {  // NOLINT(readability-identifier-naming)
    using other = ThrustAllocator<U>;
  };

  /// The current device's default pool.
  ThrustAllocator() : pool_{impl::current_default_pool()} {}
  explicit ThrustAllocator(const Pool& pool) : pool_{pool} {}
  explicit ThrustAllocator(const Stream& stream)
      : ThrustAllocator{stream, default_pool(stream.context().device())} {}
  ThrustAllocator(const Stream& stream, const Pool& pool) : pool_{pool}, stream_{stream} {}

  template <typename U>
  // NOLINTNEXTLINE(google-explicit-constructor)
  ThrustAllocator(const ThrustAllocator<U>& other) : pool_{other.pool_}, stream_{other.stream_} {}

  [[nodiscard]] pointer allocate(std::size_t count) const {
    const std::size_t bytes = impl::bytes_of(count, sizeof(T));
    return pointer{
        static_cast<T*>(impl::allocate_or_bad_alloc(pool_, bytes, Alignment{alignof(T)}))};
  }

  void deallocate(pointer block, std::size_t /*count*/) const {
    if (stream_) pool_.record_stream(block.get(), *stream_);
    pool_.deallocate(block.get(), BareStream{nullptr});
  }

  friend bool operator==(const ThrustAllocator& a, const ThrustAllocator& b) noexcept {
    return a.pool_ == b.pool_;
  }
  friend bool operator!=(const ThrustAllocator& a, const ThrustAllocator& b) noexcept {
    return !(a == b);
  }

 private:
  template <typename>
  friend class ThrustAllocator;

  Pool pool_;
  std::optional<Stream> stream_;
};

namespace impl {

/// Scratch space for algorithms on one stream.
class ThrustScratch {
 public:
  using value_type = char;

  ThrustScratch(StreamRef stream, const Pool& pool) : bare_{stream.native_handle()}, pool_{pool} {
    if (stream.attached() != nullptr) attached_ = *stream.attached();
  }

  [[nodiscard]] char* allocate(std::size_t bytes) const {
    return static_cast<char*>(attached_ ? allocate_or_bad_alloc(pool_, bytes, *attached_)
                                        : allocate_or_bad_alloc(pool_, bytes, bare_));
  }
  void deallocate(char* pointer, std::size_t /*bytes*/) const {
    if (attached_) return pool_.deallocate(pointer, *attached_);
    pool_.deallocate(pointer, bare_);
  }

 private:
  std::optional<Stream> attached_;
  BareStream bare_;
  Pool pool_;
};

}  // namespace impl

/// thrust::cuda::par on `stream`, with scratch space from the pool.
[[nodiscard]] inline auto thrust_policy(StreamRef stream, const Pool& pool) {
  return thrust::cuda::par(impl::ThrustScratch{stream, pool}).on(stream.native_handle());
}
[[nodiscard]] inline auto thrust_policy(StreamRef stream) {
  return thrust_policy(stream, default_pool(impl::context_of(Origin{stream}).device()));
}

/// The same for thrust::cuda::par_nosync, which waits only where it has a result to return.
[[nodiscard]] inline auto thrust_policy_nosync(StreamRef stream, const Pool& pool) {
  return thrust::cuda::par_nosync(impl::ThrustScratch{stream, pool}).on(stream.native_handle());
}
[[nodiscard]] inline auto thrust_policy_nosync(StreamRef stream) {
  return thrust_policy_nosync(stream, default_pool(impl::context_of(Origin{stream}).device()));
}

// For a type that converts to a Stream.
[[nodiscard]] inline auto thrust_policy(const Stream& stream, const Pool& pool) {
  return thrust_policy(StreamRef{stream}, pool);
}
[[nodiscard]] inline auto thrust_policy(const Stream& stream) {
  return thrust_policy(StreamRef{stream});
}
[[nodiscard]] inline auto thrust_policy_nosync(const Stream& stream, const Pool& pool) {
  return thrust_policy_nosync(StreamRef{stream}, pool);
}
[[nodiscard]] inline auto thrust_policy_nosync(const Stream& stream) {
  return thrust_policy_nosync(StreamRef{stream});
}

}  // namespace millpond
