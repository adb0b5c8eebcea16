// One device's streams. PyTorch's own last for ever, and are attached; an external one may not.
#pragma once

#include <unordered_map>

#include "common.hpp"

namespace millpond::torch {

class Streams {
 public:
  explicit Streams(const Context& context) : context_{context}, legacy_{Stream::legacy(context)} {}

  /// Null if the handle must be treated as bare.
  const Stream* attached(cudaStream_t handle, bool is_own) {
    if (handle == nullptr) return &legacy_;
    const std::lock_guard lock{mutex_};
    if (const auto found = streams_.find(handle); found != streams_.end()) return &found->second;
    if (!is_own) return nullptr;
    return &streams_.emplace(handle, Stream::attach(context_, handle)).first->second;
  }

  /// The id of an external stream is its handle, and that of one from PyTorch's pool is odd.
  static bool is_own(const c10::cuda::CUDAStream& stream) {
    const auto handle = reinterpret_cast<c10::StreamId>(stream.stream());
    return stream.id() % 2 != 0 && stream.id() != handle && stream.stream() != cudaStreamLegacy;
  }

 private:
  Context context_;
  Stream legacy_;
  std::mutex mutex_;
  std::unordered_map<cudaStream_t, Stream> streams_;
};

}  // namespace millpond::torch
