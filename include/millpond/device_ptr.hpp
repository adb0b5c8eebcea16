// A slice of a DeviceBox, and the transfers to and from it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "millpond/buffer_view.hpp"

// Define MILLPOND_DEPRECATE_LOAD_STORE to have the compiler point out each load and store.
#ifdef MILLPOND_DEPRECATE_LOAD_STORE
#define MILLPOND_RENAMED(name) [[deprecated("call it " name)]]
#else
#define MILLPOND_RENAMED(name)
#endif

namespace millpond {

namespace detail {
struct BoxState;
struct Slices;
}  // namespace detail

/// Owns nothing, and is valid as long as its box's memory. It can be a kernel argument.
///
/// A transfer with no stream runs on the box's own, and returns when it is done. One with a stream
/// only enqueues: keep host memory as it is until the stream has passed. It comes after the box's
/// construction, and the box may be dropped at once. Any other order between streams is up to you.
///
/// Lengths are in bytes and must be equal.
class MILLPOND_API DevicePtr {
 public:
  constexpr DevicePtr() noexcept = default;

  [[nodiscard]] MILLPOND_HOST_DEVICE void* as_raw() const noexcept { return data_; }
  [[nodiscard]] MILLPOND_HOST_DEVICE std::size_t size() const noexcept { return size_; }
  [[nodiscard]] MILLPOND_HOST_DEVICE bool empty() const noexcept { return size_ == 0; }

  /// The bytes from `from` up to, and not including, `to`.
  [[nodiscard]] DevicePtr subslice(std::size_t from, std::size_t to) const;
  /// Throws if it has no box.
  [[nodiscard]] Context context() const;

  /// Throws unless its bytes are whole elements, and aligned for them.
  template <typename T>
  [[nodiscard]] BufferView<T> view() const {
    return impl::view_as<T>(bytes());
  }

  /// From the host to the device.
  void upload(ConstHostBytes from) const;
  void upload(ConstHostBytes from, StreamRef stream) const;
  /// Keeps the vector until the stream has passed, or the graph is gone. On an error it stays
  /// yours.
  template <typename T, typename Allocator>
  void upload(std::vector<T, Allocator>&& from, StreamRef stream) const {
    impl::OwnedBytes::hand_over(
        from, [&](impl::OwnedBytes kept) { upload_owned(std::move(kept), stream); });
  }

  /// From the device to the host.
  void download(HostBytes to) const;
  void download(HostBytes to, StreamRef stream) const;
  template <typename T>
  [[nodiscard]] std::vector<T> download() const {
    static_assert(impl::require_copyable<T>());
    bytes().require_elements(sizeof(T), 1);
    if constexpr (std::is_same_v<T, bool>) {  // Its vector holds bits.
      const auto flags = download<unsigned char>();
      return {flags.begin(), flags.end()};
    } else {
      std::vector<T> to(size_ / sizeof(T));
      download(to);
      return to;
    }
  }

  /// The older name of upload: it reads the host and writes the device.
  MILLPOND_RENAMED("upload") void load(ConstHostBytes from) const;
  MILLPOND_RENAMED("upload") void load(ConstHostBytes from, const Stream& stream) const;
  template <typename T, typename Allocator>
  MILLPOND_RENAMED("upload")
  void load(std::vector<T, Allocator>&& from, const Stream& stream) const {
    upload(std::move(from), stream);
  }
  /// The older name of download: it reads the device and writes the host.
  MILLPOND_RENAMED("download") void store(HostBytes to) const;
  MILLPOND_RENAMED("download") void store(HostBytes to, const Stream& stream) const;

  /// The two may be on different devices, and must not overlap.
  void copy_from(const DevicePtr& from) const;
  void copy_from(const DevicePtr& from, const Stream& stream) const;
  void copy_from(const DevicePtr& from, StreamRef stream) const;
  void copy_to(const DevicePtr& to) const { to.copy_from(*this); }
  void copy_to(const DevicePtr& to, const Stream& stream) const { to.copy_from(*this, stream); }
  void copy_to(const DevicePtr& to, StreamRef stream) const { to.copy_from(*this, stream); }

  /// The address and the length must be multiples of the value's width.
  void memset_d8(std::uint8_t value) const { set(value, 1, nullptr); }
  void memset_d16(std::uint16_t value) const { set(value, 2, nullptr); }
  void memset_d32(std::uint32_t value) const { set(value, 4, nullptr); }
  void memset_d8(std::uint8_t value, const Stream& stream) const { set(value, 1, &stream); }
  void memset_d16(std::uint16_t value, const Stream& stream) const { set(value, 2, &stream); }
  void memset_d32(std::uint32_t value, const Stream& stream) const { set(value, 4, &stream); }
  void memset_d8(std::uint8_t value, StreamRef stream) const { set(value, 1, stream); }
  void memset_d16(std::uint16_t value, StreamRef stream) const { set(value, 2, stream); }
  void memset_d32(std::uint32_t value, StreamRef stream) const { set(value, 4, stream); }

 private:
  friend struct detail::Slices;

  [[nodiscard]] impl::RawView bytes() const noexcept;
  void upload_owned(impl::OwnedBytes from, StreamRef stream) const;
  void load_owned(impl::OwnedBytes from, const Stream& stream) const;  // For released programs.
  void set(std::uint32_t value, std::size_t width, StreamRef stream) const;
  void set(std::uint32_t value, std::size_t width, const Stream* stream) const;

  void* data_ = nullptr;
  std::size_t size_ = 0;
  const detail::BoxState* box_ = nullptr;
};

}  // namespace millpond

#undef MILLPOND_RENAMED
