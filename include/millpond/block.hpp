// The receipt for one raw allocation.
#pragma once

#include <cstddef>
#include <cstdint>

#include "millpond/alignment.hpp"
#include "millpond/impl/export.hpp"

namespace millpond {

/// Describes an allocation without owning it. Copy it freely; free it once.
class Block {
 public:
  /// The null block, which is what zero bytes give. Freeing it does nothing.
  constexpr Block() noexcept = default;

  [[nodiscard]] void* data() const noexcept {
    return reinterpret_cast<void*>(address_);  // NOLINT(performance-no-int-to-ptr)
  }
  /// The same address as a CUdeviceptr.
  [[nodiscard]] constexpr unsigned long long device_ptr() const noexcept { return address_; }
  [[nodiscard]] constexpr std::size_t size() const noexcept { return size_; }
  /// What the block takes beyond size(): rounding and padding.
  [[nodiscard]] constexpr std::size_t wasted_bytes() const noexcept { return wasted_; }
  /// The padding before data(). Zero unless the backing had to over-allocate to align.
  [[nodiscard]] constexpr std::size_t offset() const noexcept { return offset_; }
  /// The distance of data() from the start of the pool's address range or segment.
  [[nodiscard]] constexpr std::size_t pool_offset() const noexcept { return pool_offset_; }
  [[nodiscard]] constexpr Alignment alignment() const noexcept { return alignment_; }

  constexpr explicit operator bool() const noexcept { return address_ != 0; }

 private:
  friend struct detail::Access;

  std::uint64_t address_ = 0;
  std::size_t size_ = 0;
  std::size_t wasted_ = 0;
  std::size_t pool_offset_ = 0;
  Alignment alignment_;
  std::uint64_t place_ = 0;
  std::uint32_t offset_ = 0;
  std::uint32_t serial_ = 0;
};

}  // namespace millpond
