// The rarer ways to fill in an Origin.
#include "buffers/source.hpp"

#include "api/stream_use.hpp"
#include "base/text.hpp"

namespace millpond {

using detail::Access;
using detail::Source;

const Stream& Source::default_stream_in(const Context& context) {
  const Stream& stream = detail::default_stream(context);
  const detail::ContextPtr green = Access::inside(stream).green_in_its_place();
  return green ? detail::default_stream(Access::wrap(green)) : stream;
}

Source Source::of_bare(const Origin& origin) {
  if (origin.null_ != Origin::kBare) {
    detail::fail(ErrorCode::invalid_value,
                 "this code is compiled for the per-thread default stream, so it must name a "
                 "stream; pass BareStream{{nullptr}} for that one");
  }
  CUstream handle = origin.bare_;
  if (handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD) {
    const auto use = detail::StreamUse::of(BareStream{handle});
    return {nullptr, pool_of(origin, use.device()), false, handle, use.context()->handle()};
  }
  // As for Pool::allocate, a default stream is the current context's, or else the pool's.
  const bool of_pool = origin.pool_ != nullptr && detail::current_context() == nullptr;
  const Stream& legacy =
      of_pool ? default_stream_in(origin.pool_->context()) : detail::current_default_stream();
  const detail::DriverContext& context = *Access::inside(legacy).context();
  const Pool& pool = pool_of(origin, context.device());
  return handle == CU_STREAM_LEGACY ? Source{&legacy, pool}
                                    : Source{nullptr, pool, false, handle, context.handle()};
}

CUstream_st* impl::stream_of(const Origin& origin) {
  const Source source = Source::of(origin);
  return source.stream != nullptr ? source.stream->native_handle() : source.bare;
}

Context impl::context_of(const Origin& origin) {
  const Source source = Source::of(origin);
  return source.stream != nullptr ? source.stream->context() : Context{source.bare_context};
}

}  // namespace millpond
