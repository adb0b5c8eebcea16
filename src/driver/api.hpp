// The driver's entry points, loaded at run time.
#pragma once

#include <cuda.h>

#include <atomic>
#include <string>

#include "base/private_api.hpp"

// cuda.h renames many of these to their current version, and the symbol looked up follows it.
#define MILLPOND_DRIVER_CALLS(X)       \
  X(cuCtxDestroy)                      \
  X(cuCtxEnablePeerAccess)             \
  X(cuCtxGetCurrent)                   \
  X(cuCtxGetDevice)                    \
  X(cuCtxGetFlags)                     \
  X(cuCtxGetId)                        \
  X(cuCtxGetStreamPriorityRange)       \
  X(cuCtxPopCurrent)                   \
  X(cuCtxPushCurrent)                  \
  X(cuCtxSynchronize)                  \
  X(cuDeviceCanAccessPeer)             \
  X(cuDeviceGetAttribute)              \
  X(cuDeviceGetCount)                  \
  X(cuDeviceGetDefaultMemPool)         \
  X(cuDeviceGetName)                   \
  X(cuDevicePrimaryCtxGetState)        \
  X(cuDevicePrimaryCtxRelease)         \
  X(cuDevicePrimaryCtxRetain)          \
  X(cuDeviceTotalMem)                  \
  X(cuDriverGetVersion)                \
  X(cuEventCreate)                     \
  X(cuEventDestroy)                    \
  X(cuEventQuery)                      \
  X(cuEventRecord)                     \
  X(cuEventSynchronize)                \
  X(cuGetErrorName)                    \
  X(cuGraphRetainUserObject)           \
  X(cuInit)                            \
  X(cuIpcCloseMemHandle)               \
  X(cuIpcGetMemHandle)                 \
  X(cuIpcOpenMemHandle)                \
  X(cuLaunchHostFunc)                  \
  X(cuLaunchKernel)                    \
  X(cuMemAddressFree)                  \
  X(cuMemAddressReserve)               \
  X(cuMemAlloc)                        \
  X(cuMemAllocFromPoolAsync)           \
  X(cuMemCreate)                       \
  X(cuMemExportToShareableHandle)      \
  X(cuMemFree)                         \
  X(cuMemFreeAsync)                    \
  X(cuMemFreeHost)                     \
  X(cuMemGetAddressRange)              \
  X(cuMemGetAllocationGranularity)     \
  X(cuMemGetInfo)                      \
  X(cuMemHostAlloc)                    \
  X(cuMemHostRegister)                 \
  X(cuMemHostUnregister)               \
  X(cuMemImportFromShareableHandle)    \
  X(cuMemMap)                          \
  X(cuMemPoolCreate)                   \
  X(cuMemPoolDestroy)                  \
  X(cuMemPoolSetAccess)                \
  X(cuMemPoolTrimTo)                   \
  X(cuMemRelease)                      \
  X(cuMemSetAccess)                    \
  X(cuMemUnmap)                        \
  X(cuMemcpyDtoDAsync)                 \
  X(cuMemcpyDtoHAsync)                 \
  X(cuMemcpyHtoDAsync)                 \
  X(cuMemcpyPeerAsync)                 \
  X(cuMemsetD16Async)                  \
  X(cuMemsetD2D32Async)                \
  X(cuMemsetD2D8Async)                 \
  X(cuMemsetD32Async)                  \
  X(cuMemsetD8Async)                   \
  X(cuModuleGetFunction)               \
  X(cuModuleLoadData)                  \
  X(cuModuleUnload)                    \
  X(cuPointerGetAttributes)            \
  X(cuStreamCreate)                    \
  X(cuStreamCreateWithPriority)        \
  X(cuStreamDestroy)                   \
  X(cuStreamGetCtx)                    \
  X(cuStreamGetId)                     \
  X(cuStreamGetPriority)               \
  X(cuStreamIsCapturing)               \
  X(cuStreamSynchronize)               \
  X(cuStreamWaitEvent)                 \
  X(cuThreadExchangeStreamCaptureMode) \
  X(cuUserObjectCreate)                \
  X(cuUserObjectRelease)

#define MILLPOND_DECLARE_CALL(name) decltype(&::name) name = nullptr;  // NOLINT(*-parentheses)
#define MILLPOND_SYMBOL_TEXT(symbol) #symbol
#define MILLPOND_SYMBOL(name) MILLPOND_SYMBOL_TEXT(name)

namespace millpond::detail {

struct Api {
  MILLPOND_DRIVER_CALLS(MILLPOND_DECLARE_CALL)

  /// cuStreamGetCaptureInfo_v2, which every supported driver has and newer headers have dropped.
  CUresult (*capture_info)(CUstream, CUstreamCaptureStatus*, cuuint64_t* id, CUgraph*,
                           const CUgraphNode**, std::size_t*) = nullptr;
  /// cuCtxCreate_v2, likewise.
  CUresult (*create_context)(CUcontext*, unsigned flags, CUdevice) = nullptr;
  /// cuDeviceGetUuid_v2, which tells MIG instances apart.
  CUresult (*device_uuid)(CUuuid*, CUdevice) = nullptr;
  /// cuCtxRecordEvent, or null before CUDA 12.5.
  CUresult (*record_context)(CUcontext, CUevent) = nullptr;
  /// cuStreamGetGreenCtx, or null before CUDA 12.4, which has no green contexts.
  CUresult (*green_context_of)(CUstream, void** green) = nullptr;
  /// cuCtxFromGreenCtx, likewise.
  CUresult (*context_of_green)(CUcontext*, void* green) = nullptr;
  /// cuCtxSetFlags, or null before CUDA 12.1.
  CUresult (*set_context_flags)(unsigned) = nullptr;
  void* library = nullptr;
};

/// Names the library to use in place of libcuda.so.1. It must come before the first use.
MILLPOND_PRIVATE void choose_driver(const std::string& path);

/// Opens and initialises the driver, once. Throws if there is none, and tries again next time.
MILLPOND_PRIVATE const Api& load_driver();

/// The library's own function of that name, whatever else defines it or is preloaded; or null.
void* symbol_in(void* library, const char* name) noexcept;

/// Whether the preload is in this process. It may take the loader's lock.
bool is_preloaded() noexcept;

extern Api g_api;
extern std::atomic<bool> g_driver_loaded;

inline bool is_driver_loaded() noexcept { return g_driver_loaded.load(std::memory_order_acquire); }

/// For code that holds a context, and so knows that the driver is loaded.
inline const Api& api() noexcept { return g_api; }

[[noreturn]] MILLPOND_PRIVATE void fail_driver_call(CUresult status, const char* call);

inline void check(CUresult status, const char* call) {
  if (status != CUDA_SUCCESS) [[unlikely]]
    fail_driver_call(status, call);
}

}  // namespace millpond::detail
