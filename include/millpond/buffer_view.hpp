// A part of a DeviceBuffer.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "millpond/host_range.hpp"
#include "millpond/viewers.hpp"

namespace millpond {

template <typename T>
class DeviceBuffer;

namespace detail {
struct BufferHome;
}  // namespace detail

namespace impl {

/// A view in bytes.
struct MILLPOND_API RawView {
  void* data = nullptr;
  std::size_t size = 0;
  const detail::BufferHome* home = nullptr;

  [[nodiscard]] RawView part(std::size_t offset, std::size_t count, std::size_t element_size) const;
  void fill(const void* value, std::size_t element_size) const;
  void copy_from(const RawView& from) const;
  void copy_from_host(ConstHostBytes from) const;
  void copy_to_host(HostBytes to) const;
};

template <typename Range, typename T>
using IfHostRangeOf = std::enable_if_t<std::is_same_v<const ElementOf<Range>, const T>>;

}  // namespace impl

/// Owns nothing, and is valid until its buffer reallocates or goes. Its operations are ordered on
/// that buffer's stream, and need equal sizes. Only those on host memory wait.
template <typename T>
class BufferView {
 public:
  using value_type = std::remove_const_t<T>;

  /// As a size: all that is left.
  static constexpr std::size_t npos = ~std::size_t{0};

  constexpr BufferView() noexcept = default;

  template <typename Mutable, typename = std::enable_if_t<std::is_same_v<const Mutable, T>>>
  // NOLINTNEXTLINE(google-explicit-constructor)
  MILLPOND_HOST_DEVICE constexpr BufferView(BufferView<Mutable> other) noexcept
      : raw_{other.raw_} {}

  [[nodiscard]] MILLPOND_HOST_DEVICE T* data() const noexcept { return static_cast<T*>(raw_.data); }
  [[nodiscard]] MILLPOND_HOST_DEVICE std::size_t size() const noexcept {
    return raw_.size / sizeof(T);
  }
  [[nodiscard]] MILLPOND_HOST_DEVICE bool empty() const noexcept { return raw_.size == 0; }

  /// Throws unless it lies within this one.
  [[nodiscard]] BufferView subview(std::size_t offset, std::size_t size = npos) const {
    return BufferView{raw_.part(offset, size, sizeof(T))};
  }

  [[nodiscard]] MILLPOND_HOST_DEVICE Dense1D<T> viewer() const noexcept {
    return {data(), static_cast<std::int64_t>(size())};
  }
  [[nodiscard]] MILLPOND_HOST_DEVICE CDense1D<T> cviewer() const noexcept { return viewer(); }

  void fill(const value_type& value) const { writable().fill(std::addressof(value), sizeof(T)); }

  /// The copy takes its place in the order of both buffers' streams. The two must not overlap.
  void copy_from(BufferView<const T> from) const { writable().copy_from(from.raw_); }
  void copy_to(BufferView<value_type> to) const { to.raw_.copy_from(raw_); }

  template <typename Range, typename = impl::IfHostRangeOf<const Range, T>>
  void copy_from(const Range& host) const {
    writable().copy_from_host(host);
  }
  template <typename Range, typename = impl::IfHostRangeOf<Range, T>>
  void copy_to(Range&& host) const {
    raw_.copy_to_host(std::forward<Range>(host));
  }

 private:
  template <typename>
  friend class BufferView;
  friend class DeviceBuffer<value_type>;

  explicit BufferView(const impl::RawView& raw) noexcept : raw_{raw} {}

  [[nodiscard]] const impl::RawView& writable() const noexcept {
    static_assert(!std::is_const_v<T>, "a CBufferView cannot be written through");
    return raw_;
  }

  impl::RawView raw_;
};

template <typename T>
using CBufferView = BufferView<const T>;

}  // namespace millpond
