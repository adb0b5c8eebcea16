// The two ways to name a stream: attached (known to be alive) and bare (a handle and no promise).
#pragma once

#include <cstdint>
#include <memory>

#include "millpond/context.hpp"
#include "millpond/impl/export.hpp"
#include "millpond/null_stream.hpp"

namespace millpond {

namespace detail {
class Attachment;
}  // namespace detail

/// A handle that may be destroyed as soon as the call it is given to returns.
class BareStream {
 public:
  explicit BareStream(CUstream_st* handle, NullStream null = MILLPOND_NULL_STREAM) noexcept
      : handle_{handle} {
    const auto number = static_cast<std::uintptr_t>(null);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (handle == nullptr) handle_ = reinterpret_cast<CUstream_st*>(number);
  }

  [[nodiscard]] CUstream_st* native_handle() const noexcept { return handle_; }

 private:
  CUstream_st* handle_;
};

/// An attached stream: frees on it make no driver call. Copies share one stream.
/// After a device reset it may still be freed on and destroyed, but not allocated on.
class MILLPOND_API Stream {
 public:
  /// Creates a non-blocking stream, which is destroyed with the last copy.
  explicit Stream(const Context& context);

  /// Borrows a handle. Drop every copy of the result before destroying the handle.
  /// The per-thread default stream cannot be attached.
  [[nodiscard]] static Stream attach(const Context& context, CUstream_st* handle,
                                     NullStream null = MILLPOND_NULL_STREAM);

  /// The context's legacy default stream.
  [[nodiscard]] static Stream legacy(const Context& context);

  // Copied, never moved: no Stream is ever empty.
  Stream(const Stream&) = default;
  Stream& operator=(const Stream&) = default;
  ~Stream() = default;

  [[nodiscard]] CUstream_st* native_handle() const noexcept;
  [[nodiscard]] Context context() const noexcept;
  void synchronize() const;

 private:
  friend struct detail::Access;
  MILLPOND_HIDDEN explicit Stream(std::shared_ptr<const detail::Attachment> attachment) noexcept;

  std::shared_ptr<const detail::Attachment> attachment_;
};

}  // namespace millpond
