// Arrays as kernels see them, with bounds checks.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <type_traits>

#include "millpond/impl/export.hpp"

// Define MILLPOND_NO_BOUNDS_CHECKS before any millpond header to leave the checks out.

namespace millpond {

/// Pass it to a kernel by value. An index out of range prints itself and the size, and traps.
template <typename T>
class Dense1D {
 public:
  using value_type = std::remove_const_t<T>;

  constexpr Dense1D() noexcept = default;
  MILLPOND_HOST_DEVICE constexpr Dense1D(T* data, std::int64_t size) noexcept
      : data_{data}, size_{size} {}

  template <typename Mutable, typename = std::enable_if_t<std::is_same_v<const Mutable, T>>>
  // NOLINTNEXTLINE(google-explicit-constructor)
  MILLPOND_HOST_DEVICE constexpr Dense1D(Dense1D<Mutable> other) noexcept
      : data_{other.data()}, size_{other.size()} {}

  [[nodiscard]] MILLPOND_HOST_DEVICE constexpr T* data() const noexcept { return data_; }
  [[nodiscard]] MILLPOND_HOST_DEVICE constexpr std::int64_t size() const noexcept { return size_; }
  [[nodiscard]] MILLPOND_HOST_DEVICE constexpr bool empty() const noexcept { return size_ == 0; }

  MILLPOND_HOST_DEVICE T& operator[](std::int64_t index) const noexcept {
#ifndef MILLPOND_NO_BOUNDS_CHECKS
    if (static_cast<std::uint64_t>(index) >= static_cast<std::uint64_t>(size_)) trap(index, size_);
#endif
    return data_[index];
  }
  MILLPOND_HOST_DEVICE T& operator()(std::int64_t index) const noexcept { return (*this)[index]; }

 private:
  MILLPOND_HOST_DEVICE static void trap(long long index, long long size) noexcept {
#ifdef __CUDA_ARCH__
    printf("millpond: index %lld is out of range for a viewer of size %lld\n", index, size);
    __trap();
#else
    // NOLINTNEXTLINE(modernize-use-std-print, cert-err33-c)
    std::fprintf(stderr, "millpond: index %lld is out of range for a viewer of size %lld\n", index,
                 size);
    std::abort();
#endif
  }

  T* data_ = nullptr;
  std::int64_t size_ = 0;
};

template <typename T>
using CDense1D = Dense1D<const T>;

}  // namespace millpond
