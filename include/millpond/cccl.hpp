// Optional: a pool as a CCCL memory resource.
//
// CCCL 3.0 and earlier need LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE defined for the whole
// translation unit.
#pragma once

#include <cuda/memory_resource>

#include "millpond/impl/adapter.hpp"

namespace millpond {

/// Offers both spellings: CCCL 3.0's and the later one. Exhaustion is a std::bad_alloc.
///
/// Its streams are bare handles. What is allocated with no stream is ready for all of them, and
/// what is freed with none is reused once the default stream has passed the free.
class MemoryResource {
 public:
  /// The current device's default pool.
  MemoryResource() : pool_{impl::current_default_pool()} {}
  explicit MemoryResource(const Pool& pool) noexcept : pool_{pool} {}

  [[nodiscard]] void* allocate(cuda::stream_ref stream, std::size_t bytes,
                               std::size_t alignment = 256) const {
    return impl::allocate_or_bad_alloc(pool_, bytes, BareStream{stream.get()},
                                       Alignment{alignment});
  }
  void deallocate(cuda::stream_ref stream, void* pointer, std::size_t /*bytes*/,
                  std::size_t /*alignment*/ = 256) const {
    pool_.deallocate(pointer, BareStream{stream.get()});
  }
  [[nodiscard]] void* allocate_sync(std::size_t bytes, std::size_t alignment = 256) const {
    return impl::allocate_or_bad_alloc(pool_, bytes, Alignment{alignment});
  }
  void deallocate_sync(void* pointer, std::size_t /*bytes*/,
                       std::size_t /*alignment*/ = 256) const {
    pool_.deallocate(pointer, BareStream{nullptr});
  }

  // CCCL 3.0's names for the same.
  [[nodiscard]] void* allocate_async(std::size_t bytes, std::size_t alignment,
                                     cuda::stream_ref stream) const {
    return allocate(stream, bytes, alignment);
  }
  void deallocate_async(void* pointer, std::size_t bytes, std::size_t alignment,
                        cuda::stream_ref stream) const {
    deallocate(stream, pointer, bytes, alignment);
  }
  [[nodiscard]] void* allocate(std::size_t bytes, std::size_t alignment = 256) const {
    return allocate_sync(bytes, alignment);
  }
  void deallocate(void* pointer, std::size_t bytes, std::size_t alignment = 256) const {
    deallocate_sync(pointer, bytes, alignment);
  }

  friend bool operator==(const MemoryResource& a, const MemoryResource& b) noexcept {
    return a.pool_ == b.pool_;
  }
  friend bool operator!=(const MemoryResource& a, const MemoryResource& b) noexcept {
    return !(a == b);
  }
  friend constexpr void get_property(const MemoryResource& /*resource*/,
                                     cuda::mr::device_accessible /*property*/) noexcept {}

 private:
  Pool pool_;
};

}  // namespace millpond
