// The program's streams and captures.
#include "preload/streams.hpp"

#include "preload/hooks.hpp"

namespace millpond::detail {
namespace {

constexpr KeptStreams kHookedStreams;

const Attachment* attachment_for(CUstream handle, const Served& context) {
  const KeptStreams::Name name = KeptStreams::name_of(handle);
  if (const Stream* kept = kHookedStreams.find(name)) {
    const Attachment& attachment = Access::inside(*kept);
    if (attachment.context()->handle() == context_of(handle) &&
        attachment.context()->whole().id() == context.context->id()) {
      return &attachment;
    }
    kHookedStreams.drop(name, true);  // Its context is ending, and the handle has come round.
  }
  const Stream made = Stream::attach(Access::wrap(context.context), handle);
  // A millpond::Stream is destroyed by a call that no hook sees.
  if (!Access::inside(made).timeline()->owner.expired()) return nullptr;
  return &Access::inside(kHookedStreams.keep(name, made));
}

bool is_open_capture(CUstream handle) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return api().cuStreamIsCapturing(handle, &status) == CUDA_SUCCESS &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace

ServedStream serve_stream_slowly(CUstream handle, std::uint64_t epoch, KnownStream& known) {
  if (handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD)
    return {serve_current_context()};
  ServedStream stream{serve_context(context_of(handle))};
  if (stream.context != nullptr && g_contexts_ending == 0)
    stream.attachment = attachment_for(handle, *stream.context);
  if (stream.attachment != nullptr) known = {handle, epoch, stream};
  return stream;
}

CUresult destroy_stream(CUresult (*real)(CUstream), CUstream handle) {
  const KeptStreams::Name name = KeptStreams::name_of(handle);
  if (const auto kept = in_forked_child() ? std::nullopt : kHookedStreams.take(name)) {
    Access::inside(*kept).note_end();
    ++g_hooks_epoch;
  }
  return real(handle);
}

void forget_streams_of_ended_contexts() { kHookedStreams.drop_those_of_ended_contexts(); }

// A capture that ends with its stream or its context stays counted, which is only slower.
CUresult end_capture(decltype(&cuStreamEndCapture) real, CUstream handle, CUgraph* graph) {
  bool was_open = false;
  as_driver([&] {
    if (captures::any_open()) was_open = (load_driver(), is_open_capture(handle));
    return CUDA_SUCCESS;
  });
  const CUresult status = real(handle, graph);
  // An invalidated capture ends with an error, and one that another stream began does not end.
  if (was_open && !is_open_capture(handle)) captures::end();
  return status;
}

}  // namespace millpond::detail
