// Optional: lends a cuBLAS handle a stream and a workspace. Link cuBLAS yourself.
#pragma once

#include <cublas_v2.h>

#include <optional>

#include "millpond/workspace.hpp"

namespace millpond {

/// Sets the handle's stream, and then a leased workspace. At its end the handle has its earlier
/// stream and cuBLAS's own workspace, and the calls that were made need not have run.
///
/// Do not call cublasSetStream meanwhile, which would undo it.
class CublasBinding {
 public:
  /// The recommended size, or as much of that as the pool can give.
  CublasBinding(cublasHandle_t handle, StreamRef stream)
      : CublasBinding{handle, stream, Origin{stream}, std::nullopt} {}
  CublasBinding(cublasHandle_t handle, StreamRef stream, const Pool& pool)
      : CublasBinding{handle, stream, Origin{stream, pool}, std::nullopt} {}

  /// Just that size, or it throws OutOfMemory. With less than 16 KiB, some calls fail.
  CublasBinding(cublasHandle_t handle, std::size_t bytes, StreamRef stream)
      : CublasBinding{handle, stream, Origin{stream}, bytes} {}
  CublasBinding(cublasHandle_t handle, std::size_t bytes, StreamRef stream, const Pool& pool)
      : CublasBinding{handle, stream, Origin{stream, pool}, bytes} {}

  // For a type that converts to a Stream.
  CublasBinding(cublasHandle_t handle, const Stream& stream)
      : CublasBinding{handle, StreamRef{stream}} {}
  CublasBinding(cublasHandle_t handle, const Stream& stream, const Pool& pool)
      : CublasBinding{handle, StreamRef{stream}, pool} {}

  CublasBinding(const CublasBinding&) = delete;
  CublasBinding& operator=(const CublasBinding&) = delete;

  ~CublasBinding() {
    cublasSetStream(handle_, earlier_stream_);  // This also resets the workspace.
    // A bare handle may be gone by now, and the legacy stream is never captured.
    if (kept_.native_handle() == cudaStreamLegacy) return;
    try {
      static_cast<void>(handle());
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): that capture is lost anyway.
    }
  }

  /// Give this to each call, rather than the handle itself. It notices a capture that began after
  /// the binding did, and keeps the workspace for that graph.
  [[nodiscard]] cublasHandle_t handle() const {
    return workspace_.with_ptr([this](void* /*pointer*/) { return handle_; });
  }

  [[nodiscard]] std::size_t workspace_size() const noexcept { return workspace_.size(); }

 private:
  static constexpr std::size_t kLeast = 16384;

  CublasBinding(cublasHandle_t handle, StreamRef stream, const Origin& origin,
                std::optional<std::size_t> bytes)
      : handle_{handle},
        kept_{stream.attached() != nullptr ? *stream.attached()
                                           : Stream::legacy(impl::context_of(origin))},
        workspace_{bytes
                       ? SizeRange{*bytes, *bytes}
                       : SizeRange{kLeast, recommended_cublas_workspace(impl::context_of(origin))},
                   origin} {
    impl::check_library(cublasGetStream(handle, &earlier_stream_), "cublasGetStream");
    impl::check_library(cublasSetStream(handle, stream.native_handle()), "cublasSetStream");
    try {
      workspace_.with_ptr([&](void* pointer) {
        impl::check_library(cublasSetWorkspace(handle, pointer, workspace_.size()),
                            "cublasSetWorkspace");
      });
    } catch (...) {
      cublasSetStream(handle, earlier_stream_);
      throw;
    }
  }

  cublasHandle_t handle_;
  cudaStream_t earlier_stream_ = nullptr;
  // A lease alone would not keep a borrowed stream attached. For a bare one this is the legacy
  // stream, since released programs have this layout built in.
  Stream kept_;
  DeviceBytes workspace_;
};

}  // namespace millpond
