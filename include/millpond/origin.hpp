// Where a buffer's memory comes from: a stream and a pool, either of which may be left out.
#pragma once

#include "millpond/context.hpp"
#include "millpond/pool.hpp"
#include "millpond/stream.hpp"

namespace millpond {

namespace detail {
struct Source;
}  // namespace detail

/// Only a parameter: pass a Stream, a BareStream, a Pool or a Context where one is wanted. The pool
/// defaults to the device's default pool. The stream defaults to the legacy stream of the pool's
/// context, of the given one, or of the current one (device 0's on a thread with none).
///
/// Code that is compiled for the per-thread default stream must name a stream, and gets an error if
/// it does not. BareStream{nullptr} names that one.
class MILLPOND_API Origin {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Origin(NullStream null = MILLPOND_NULL_STREAM) noexcept : null_{null} {}
  Origin(const Stream& stream) noexcept : stream_{&stream} {}
  Origin(BareStream stream) noexcept : bare_{stream.native_handle()}, null_{kBare} {}
  Origin(StreamRef stream) noexcept
      : Origin{stream.attached() != nullptr ? Origin{*stream.attached()}
                                            : Origin{BareStream{stream.native_handle()}}} {}
  template <typename Handle, typename = impl::IfRawStream<Handle>>
  Origin(Handle raw) : Origin{StreamRef{raw}} {}
  Origin(const Pool& pool, NullStream null = MILLPOND_NULL_STREAM) noexcept
      : pool_{&pool}, null_{null} {}
  Origin(const Context& context, NullStream null = MILLPOND_NULL_STREAM) noexcept
      : context_{&context}, null_{null} {}
  // NOLINTEND(google-explicit-constructor)
  Origin(const Stream& stream, const Pool& pool) noexcept : stream_{&stream}, pool_{&pool} {}
  Origin(StreamRef stream, const Pool& pool) noexcept : Origin{stream} { pool_ = &pool; }

 private:
  friend struct detail::Source;

  // Released programs have this layout built in, so a bare handle shares a place with the context.
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
  static constexpr NullStream kBare = static_cast<NullStream>(0);

  const Stream* stream_ = nullptr;
  const Pool* pool_ = nullptr;
  union {
    const Context* context_ = nullptr;
    CUstream_st* bare_;  // If null_ is kBare.
  };
  NullStream null_ = NullStream::legacy;
};

namespace impl {

/// The stream that it comes to, and that stream's context.
[[nodiscard]] MILLPOND_API CUstream_st* stream_of(const Origin& origin);
[[nodiscard]] MILLPOND_API Context context_of(const Origin& origin);

}  // namespace impl
}  // namespace millpond
