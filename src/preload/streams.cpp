// The program's streams and captures.
#include "preload/streams.hpp"

#include <unordered_map>

#include "preload/hooks.hpp"

namespace millpond::detail {
namespace {

struct Streams {
  std::mutex mutex;  // No Attachment is made or destroyed under it.
  std::unordered_map<CUstream, std::unique_ptr<Attachment>> attached;
};

// Each side raises its own count and then reads the other's.
std::atomic<std::size_t> g_context_calls{0};

const Attachment* attachment_for(CUstream handle, const Served& context) {
  auto& streams = immortal<Streams>();
  std::unique_lock lock{streams.mutex};
  decltype(streams.attached)::node_type stale;
  if (const auto found = streams.attached.find(handle); found != streams.attached.end()) {
    if (found->second->context()->id() == context.context->id()) return found->second.get();
    stale =
        streams.attached.extract(found);  // Its context is ending, and the handle has come round.
  }
  lock.unlock();
  auto made = std::make_unique<Attachment>(context.context, handle);
  // A millpond::Stream is destroyed by a call that no hook sees.
  if (!made->timeline()->owner.expired()) return nullptr;
  lock.lock();
  const Attachment* attachment =
      streams.attached.try_emplace(handle, std::move(made)).first->second.get();
  lock.unlock();
  return attachment;
}

bool is_open_capture(CUstream handle) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return api().cuStreamIsCapturing(handle, &status) == CUDA_SUCCESS &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace

ServedStream serve_stream(CUstream handle) {
  if (handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD)
    return {serve_current_context()};
  struct Remembered {
    CUstream handle;
    std::uint64_t epoch;
    ServedStream stream;
  };
  thread_local std::array<Remembered, 8> recent{};
  Remembered& last = recent[reinterpret_cast<std::uintptr_t>(handle) * 0x9e3779b97f4a7c15U >> 61U];
  const std::uint64_t epoch = g_hooks_epoch.load();
  if (last.handle == handle && last.epoch == epoch) [[likely]]
    return last.stream;

  ServedStream stream{serve_context(context_of(handle))};
  if (stream.context != nullptr) stream.attachment = attachment_for(handle, *stream.context);
  if (stream.attachment != nullptr) last = {handle, epoch, stream};
  return stream;
}

CUresult destroy_stream(CUresult (*real)(CUstream), CUstream handle) {
  if (!in_forked_child()) {
    auto& streams = immortal<Streams>();
    std::unique_lock lock{streams.mutex};
    const auto node = streams.attached.extract(handle);
    lock.unlock();
    if (node) {
      node.mapped()->note_end();
      ++g_hooks_epoch;
    }
  }
  return real(handle);
}

void forget_streams_of_ended_contexts() {
  std::vector<std::unique_ptr<Attachment>> ended;
  auto& streams = immortal<Streams>();
  const std::lock_guard lock{streams.mutex};
  for (auto& [handle, attachment] : streams.attached) {
    if (attachment->context()->gone()) ended.push_back(std::move(attachment));
  }
  std::erase_if(streams.attached, [](const auto& entry) { return !entry.second; });
}

void before_capture() {
  ++g_captures;
  g_ever_captured = true;
  // A call that is still there by then is waiting for the device, which may be waiting for us.
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds{200};
  spin_until([&] { return g_context_calls == 0 || std::chrono::steady_clock::now() > end; });
}

void after_beginning(CUresult status) noexcept {
  if (status != CUDA_SUCCESS) --g_captures;
}

// A capture that ends with its stream or its context stays counted, which is only slower.
CUresult end_capture(decltype(&cuStreamEndCapture) real, CUstream handle, CUgraph* graph) {
  bool was_open = false;
  as_driver([&] {
    if (g_captures != 0) was_open = (load_driver(), is_open_capture(handle));
    return CUDA_SUCCESS;
  });
  const CUresult status = real(handle, graph);
  // An invalidated capture ends with an error, and one that another stream began does not end.
  if (was_open && !is_open_capture(handle)) --g_captures;
  return status;
}

NoCapture::NoCapture() noexcept : holds_{(++g_context_calls, g_captures == 0)} {
  if (!holds_) --g_context_calls;
}

NoCapture::~NoCapture() {
  if (holds_) --g_context_calls;
}

}  // namespace millpond::detail
