// A resizable array on the device, like std::vector.
#pragma once

#include <cstddef>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "millpond/buffer_view.hpp"
#include "millpond/impl/holding.hpp"

namespace millpond {

/// Asks for new elements to be left as the memory is.
struct Uninitialized {};
inline constexpr Uninitialized uninitialized{};

namespace impl {

/// As a deduced parameter it never matches braces, so `resize(n, {})` gives a value.
template <typename Tag>
using IfUninitialized = std::enable_if_t<std::is_same_v<Tag, Uninitialized>>;

/// A DeviceBuffer in bytes.
class MILLPOND_API RawBuffer {
 public:
  /// Finds the default stream and pool when it first needs them.
  RawBuffer(NullStream null, Alignment alignment) noexcept : null_{null}, alignment_{alignment} {}
  RawBuffer(const Origin& origin, Alignment alignment);
  /// Filled with a value; a null one is zero.
  RawBuffer(const Origin& origin, Alignment alignment, std::size_t bytes, const void* value,
            std::size_t element_size);
  RawBuffer(const Origin& origin, Alignment alignment, ConstHostBytes from);
  /// A copy of `from`, on its stream and in its pool.
  RawBuffer(const RawView& from, NullStream null, Alignment alignment);

  RawBuffer(const RawBuffer& other) : RawBuffer{other.view(), other.null_, other.alignment_} {}
  RawBuffer& operator=(const RawBuffer& other) {
    if (this != &other) assign(other.view());
    return *this;
  }
  // The source keeps its stream and pool, so it can be used again.
  RawBuffer(RawBuffer&& other) noexcept : RawBuffer{other.null_, other.alignment_} {
    *this = std::move(other);
  }
  RawBuffer& operator=(RawBuffer&& other) noexcept {
    holding_ = std::move(other.holding_);
    home_ = other.home_;
    size_ = std::exchange(other.size_, 0);
    return *this;
  }
  ~RawBuffer() = default;

  [[nodiscard]] RawView view() const noexcept {
    return {holding_.block().data(), size_, home_.get()};
  }
  [[nodiscard]] std::size_t capacity() const noexcept { return holding_.block().size(); }
  [[nodiscard]] Stream stream() const;
  [[nodiscard]] BareStream bare_stream() const;
  void record_stream(StreamRef stream) const { holding_.record_stream(stream); }

  void reserve(std::size_t bytes);
  /// A null value is zero.
  void resize(std::size_t bytes, const void* value, std::size_t element_size);
  void resize(std::size_t bytes);
  void clear() noexcept { size_ = 0; }
  void shrink_to_fit();
  void assign(const RawView& from);
  void assign_host(ConstHostBytes from);
  void append(const RawView& from);
  void append_host(ConstHostBytes from);

 private:
  MILLPOND_HIDDEN const detail::BufferHome& home();
  MILLPOND_HIDDEN void set_capacity(std::size_t bytes, std::size_t wished, const RawView& contents);
  MILLPOND_HIDDEN void make_room(std::size_t bytes);
  template <typename Write>
  MILLPOND_HIDDEN bool try_start_apart(std::size_t bytes, Write write);

  std::shared_ptr<const detail::BufferHome> home_;
  Holding holding_;
  std::size_t size_ = 0;
  NullStream null_;
  Alignment alignment_;
};

}  // namespace impl

/// Its operations are ordered on its stream, and only those on host memory wait. It keeps its pool
/// alive, and its stream too unless that is a borrowed or a bare one. A change of capacity
/// invalidates pointers, views and viewers, though work that is already enqueued with them is safe.
///
/// Given a size or host values but no stream, it is ready for every stream when it has been made.
/// One that is left uninitialized is ready only for the default stream.
///
/// A copy is made on the source's stream and in its pool, unless it is given others. Assigning a
/// copy keeps the target's; moving takes the source's along.
template <typename T>
class DeviceBuffer {
  static_assert(impl::require_copyable<T>());

 public:
  using value_type = T;
  static constexpr std::size_t npos = BufferView<T>::npos;

  /// Empty. It calls the driver only when it first needs memory.
  // NOLINTNEXTLINE(google-explicit-constructor)
  DeviceBuffer(NullStream null = MILLPOND_NULL_STREAM) noexcept : raw_{null, kAlignment} {}
  explicit DeviceBuffer(const Origin& origin) : raw_{origin, kAlignment} {}
  DeviceBuffer(const Stream& stream, const Pool& pool) : raw_{Origin{stream, pool}, kAlignment} {}
  DeviceBuffer(StreamRef stream, const Pool& pool) : raw_{Origin{stream, pool}, kAlignment} {}

  /// Zeroed.
  explicit DeviceBuffer(std::size_t size, const Origin& origin = {})
      : raw_{origin, kAlignment, bytes_of(size), nullptr, sizeof(T)} {}
  template <typename Handle, typename = impl::IfRawStream<Handle>>  // Not a value, even of bool.
  DeviceBuffer(std::size_t size, Handle raw) : DeviceBuffer{size, Origin{raw}} {}
  DeviceBuffer(std::size_t size, const Stream& stream, const Pool& pool)
      : DeviceBuffer{size, Origin{stream, pool}} {}
  DeviceBuffer(std::size_t size, StreamRef stream, const Pool& pool)
      : DeviceBuffer{size, Origin{stream, pool}} {}

  template <typename = void>  // So that `(size, {})` means the default Origin.
  DeviceBuffer(std::size_t size, const T& value, const Origin& origin = {})
      : raw_{origin, kAlignment, bytes_of(size), std::addressof(value), sizeof(T)} {}
  DeviceBuffer(std::size_t size, const T& value, StreamRef stream, const Pool& pool)
      : DeviceBuffer{size, value, Origin{stream, pool}} {}

  template <typename Tag, typename = impl::IfUninitialized<Tag>>
  DeviceBuffer(std::size_t size, Tag tag, const Origin& origin = {}) : raw_{origin, kAlignment} {
    reserve(size);
    resize(size, tag);
  }
  template <typename Tag, typename = impl::IfUninitialized<Tag>>
  DeviceBuffer(std::size_t size, Tag tag, StreamRef stream, const Pool& pool)
      : DeviceBuffer{size, tag, Origin{stream, pool}} {}

  template <typename Range, typename = impl::IfHostRangeOf<const Range, T>>
  explicit DeviceBuffer(const Range& host, const Origin& origin = {})
      : raw_{origin, kAlignment, ConstHostBytes{host}} {}
  template <typename Range, typename = impl::IfHostRangeOf<const Range, T>>
  DeviceBuffer(const Range& host, const Stream& stream, const Pool& pool)
      : DeviceBuffer{host, Origin{stream, pool}} {}
  template <typename Range, typename = impl::IfHostRangeOf<const Range, T>>
  DeviceBuffer(const Range& host, StreamRef stream, const Pool& pool)
      : DeviceBuffer{host, Origin{stream, pool}} {}

  explicit DeviceBuffer(CBufferView<T> from, NullStream null = MILLPOND_NULL_STREAM)
      : raw_{from.raw_, null, kAlignment} {}
  DeviceBuffer(CBufferView<T> from, const Origin& origin) : raw_{origin, kAlignment} {
    copy_from(from);
  }
  DeviceBuffer(CBufferView<T> from, const Stream& stream, const Pool& pool)
      : DeviceBuffer{from, Origin{stream, pool}} {}
  DeviceBuffer(CBufferView<T> from, StreamRef stream, const Pool& pool)
      : DeviceBuffer{from, Origin{stream, pool}} {}

  template <typename = void>  // So that `= {}` means an empty buffer.
  DeviceBuffer& operator=(CBufferView<T> from) {
    copy_from(from);
    return *this;
  }
  template <typename Range, typename = impl::IfHostRangeOf<const Range, T>>
  DeviceBuffer& operator=(const Range& host) {
    copy_from(host);
    return *this;
  }

  [[nodiscard]] T* data() noexcept { return static_cast<T*>(raw_.view().data); }
  [[nodiscard]] const T* data() const noexcept { return static_cast<const T*>(raw_.view().data); }
  [[nodiscard]] std::size_t size() const noexcept { return raw_.view().size / sizeof(T); }
  [[nodiscard]] bool empty() const noexcept { return size() == 0; }
  [[nodiscard]] std::size_t capacity() const noexcept { return raw_.capacity() / sizeof(T); }
  /// Throws if it was given a BareStream. bare_stream() answers for either kind.
  [[nodiscard]] Stream stream() const { return raw_.stream(); }
  [[nodiscard]] BareStream bare_stream() const { return raw_.bare_stream(); }

  void reserve(std::size_t capacity) { raw_.reserve(bytes_of(capacity)); }
  /// New elements are zero.
  void resize(std::size_t size) { raw_.resize(bytes_of(size), nullptr, sizeof(T)); }
  void resize(std::size_t size, const T& value) {
    raw_.resize(bytes_of(size), std::addressof(value), sizeof(T));
  }
  template <typename Tag, typename = impl::IfUninitialized<Tag>>
  void resize(std::size_t size, Tag /*uninitialized*/) {
    raw_.resize(bytes_of(size));
  }
  /// Keeps the capacity.
  void clear() noexcept { raw_.clear(); }
  void shrink_to_fit() { raw_.shrink_to_fit(); }
  void fill(const T& value) { view().fill(value); }
  void set(std::size_t index, const T& value) { view(index, 1).fill(value); }

  /// Grows as resize does. A view may be a part of this buffer, and a host range waits.
  void append(const T& value) { resize(size() + 1, value); }
  template <typename = void>  // So that `append({})` means a value.
  void append(CBufferView<T> from) {
    raw_.append(from.raw_);
  }
  template <typename Range, typename = impl::IfHostRangeOf<const Range, T>>
  void append(const Range& host) {
    raw_.append_host(host);
  }

  /// These two wait for the stream.
  template <typename Value = T>
  [[nodiscard]] Value get(std::size_t index) const {
    return view().template get<Value>(index);
  }
  template <typename Value = T>
  [[nodiscard]] std::vector<Value> download() const {
    return view().template download<Value>();
  }

  /// Takes the source's size. It may be a part of this buffer.
  void copy_from(CBufferView<T> from) { raw_.assign(from.raw_); }
  template <typename Range, typename = impl::IfHostRangeOf<const Range, T>>
  void copy_from(const Range& host) {
    raw_.assign_host(host);
  }

  /// A vector or a buffer takes this one's size. Anything else must have it.
  template <typename Allocator>
  void copy_to(std::vector<T, Allocator>& host) const {
    host.resize(size());
    view().copy_to(host);
  }
  template <typename Range, typename = impl::IfHostRangeOf<Range, T>>
  void copy_to(Range&& host) const {
    view().copy_to(std::forward<Range>(host));
  }
  void copy_to(DeviceBuffer& to) const { to.copy_from(view()); }
  void copy_to(BufferView<T> to) const { view().copy_to(to); }

  // The same as copy_from and copy_to, for host ranges.
  template <typename Range, typename = impl::IfHostRangeOf<const Range, T>>
  void upload(const Range& host) {
    copy_from(host);
  }
  template <typename Range, typename = impl::IfHostRangeOf<Range, T>>
  void download(Range&& host) const {
    copy_to(std::forward<Range>(host));
  }

  [[nodiscard]] BufferView<T> view() noexcept { return BufferView<T>{raw_.view()}; }
  [[nodiscard]] CBufferView<T> view() const noexcept { return CBufferView<T>{raw_.view()}; }
  [[nodiscard]] BufferView<T> view(std::size_t offset, std::size_t size = npos) {
    return view().subview(offset, size);
  }
  [[nodiscard]] CBufferView<T> view(std::size_t offset, std::size_t size = npos) const {
    return view().subview(offset, size);
  }
  // NOLINTBEGIN(google-explicit-constructor)
  operator BufferView<T>() noexcept { return view(); }
  operator CBufferView<T>() const noexcept { return view(); }
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] Dense1D<T> viewer() noexcept { return view().viewer(); }
  [[nodiscard]] CDense1D<T> cviewer() const noexcept { return view().cviewer(); }

  /// Declares that `stream` uses its present memory too, as a kernel may.
  void record_stream(const Stream& stream) const { raw_.record_stream(stream); }
  void record_stream(StreamRef stream) const { raw_.record_stream(stream); }

 private:
  static constexpr Alignment kAlignment{alignof(T)};

  static std::size_t bytes_of(std::size_t size) { return impl::bytes_of(size, sizeof(T)); }

  impl::RawBuffer raw_;
};

}  // namespace millpond
