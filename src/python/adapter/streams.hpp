// One device's streams. PyTorch's own last for ever, and are attached; an external one may not.
#pragma once

#include <optional>

#include "common.hpp"

// Python's, which need none of its locks. The adapter builds without Python's headers.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] void* PyGILState_GetThisThreadState();
extern "C" [[gnu::visibility("default")]] int Py_IsInitialized();
// NOLINTEND(readability-identifier-naming)

namespace millpond::torch {

/// PyTorch keeps the current stream in thread-local storage, and tensors may be freed after that.
class CurrentStream {
 public:
  static c10::cuda::CUDAStream get(DeviceIndex device = -1) {
    const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream(device);
    thread_local const CurrentStream witness;  // Made after PyTorch's, so destroyed before.
    return stream;
  }

  /// Empty on a thread that may be ending. One that Python still knows is not.
  static std::optional<c10::cuda::CUDAStream> if_known(DeviceIndex device) {
    if (state() == State::seen) [[likely]]
      return c10::cuda::getCurrentCUDAStream(device);
    if (state() == State::ending || PyGILState_GetThisThreadState() == nullptr) return std::nullopt;
    return get(device);
  }

  CurrentStream() { state() = State::seen; }
  CurrentStream(const CurrentStream&) = delete;
  CurrentStream& operator=(const CurrentStream&) = delete;
  ~CurrentStream() { state() = State::ending; }

 private:
  enum class State : std::uint8_t { unseen, seen, ending };

  static State& state() {
    thread_local State own = State::unseen;
    return own;
  }
};

class Streams {
 public:
  explicit Streams(const Context& context)
      : context_{context}, legacy_{bridge::attach_in_group(context, nullptr)} {}

  [[nodiscard]] const Stream& legacy() const { return legacy_; }
  [[nodiscard]] bool is_in_other_context() const { return bridge::is_replaced(legacy_); }

  /// Null if the handle must be treated as bare. It does not look for another context, which an
  /// allocation learns of at no cost from bridge::allocate_unless_replaced.
  [[nodiscard]] const Stream* attached(cudaStream_t handle, bool is_own) const {
    if (handle == nullptr) return &legacy_;
    if (const Stream* kept = bridge::find_kept(handle)) return kept;
    return is_own ? &bridge::keep_in_group(context_, handle) : nullptr;
  }

  /// The stream that this thread's work for `stream` goes to. Null if it must be treated as bare.
  [[nodiscard]] const Stream* attached_here(const c10::cuda::CUDAStream& stream) const {
    if (stream.stream() == nullptr && is_in_other_context()) return nullptr;
    return attached(stream, is_own(stream));
  }

  /// The id of an external stream is its handle, and that of one from PyTorch's pool is odd.
  static bool is_own(const c10::cuda::CUDAStream& stream) {
    const auto handle = reinterpret_cast<c10::StreamId>(stream.stream());
    return stream.id() % 2 != 0 && stream.id() != handle && stream.stream() != cudaStreamLegacy;
  }

 private:
  Context context_;
  Stream legacy_;
};

}  // namespace millpond::torch
