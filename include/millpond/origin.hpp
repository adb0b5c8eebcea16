// Where a buffer's memory comes from: a stream and a pool, either of which may be left out.
#pragma once

#include "millpond/context.hpp"
#include "millpond/pool.hpp"
#include "millpond/stream.hpp"

namespace millpond {

namespace detail {
struct Source;
}  // namespace detail

/// Only a parameter: pass a Stream, a Pool or a Context where one is wanted. The pool defaults to
/// the device's default pool. The stream defaults to the legacy stream of the pool's context, of
/// the given one, or of the current one (device 0's on a thread with none).
///
/// The per-thread default stream cannot be remembered, so code that is compiled for it must name a
/// stream, and gets an error if it does not.
class Origin {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Origin(NullStream null = MILLPOND_NULL_STREAM) noexcept : null_{null} {}
  Origin(const Stream& stream) noexcept : stream_{&stream} {}
  Origin(const Pool& pool, NullStream null = MILLPOND_NULL_STREAM) noexcept
      : pool_{&pool}, null_{null} {}
  Origin(const Context& context, NullStream null = MILLPOND_NULL_STREAM) noexcept
      : context_{&context}, null_{null} {}
  // NOLINTEND(google-explicit-constructor)
  Origin(const Stream& stream, const Pool& pool) noexcept : stream_{&stream}, pool_{&pool} {}

 private:
  friend struct detail::Source;

  const Stream* stream_ = nullptr;
  const Pool* pool_ = nullptr;
  const Context* context_ = nullptr;
  NullStream null_ = NullStream::legacy;
};

}  // namespace millpond
