// What the hooks share. Each takes the driver's own function first, and returns the driver's codes.
#pragma once

#include <cstring>

#include "api/defaults.hpp"
#include "millpond/error.hpp"
#include "preload/hook_list.hpp"

namespace millpond::detail {

/// Runs `serve`, which returns a status, and turns what it throws into one.
template <typename Serve>
[[gnu::always_inline]] inline CUresult as_driver(Serve serve) noexcept {
  if (in_forked_child()) [[unlikely]]
    return CUDA_ERROR_NOT_INITIALIZED;
  try {
    return serve();
  } catch (const Error& error) {
    if (error.driver_status() != 0) return static_cast<CUresult>(error.driver_status());
    return error.code() == ErrorCode::out_of_memory ? CUDA_ERROR_OUT_OF_MEMORY
                                                    : CUDA_ERROR_INVALID_VALUE;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (...) {
    return CUDA_ERROR_UNKNOWN;
  }
}

/// as_driver, but `explain` first sees a refusal, of which a status would say too little.
template <typename Serve, typename Explain>
[[gnu::always_inline]] inline CUresult as_driver(Serve serve, Explain explain) noexcept {
  return as_driver([&]() __attribute__((always_inline)) {
    try {
      return serve();
    } catch (const Error& error) {
      explain(error);
      throw;
    }
  });
}

/// Trims every default pool. True if there is one: even a trim that found nothing may have come
/// just after another thread's.
bool make_room() noexcept;
/// The same for the other processes on the current device.
bool make_room_among_neighbours() noexcept;

/// Gives cached memory back if the current device has too little for the driver's own needs.
void leave_room_for_driver() noexcept;

/// Tells the summary that the driver has served an allocation, if it has. Returns `status`.
CUresult note_unserved(CUresult status) noexcept;

/// For an allocation that is the driver's to make.
template <typename... Arguments>
CUresult with_retry(CUresult (*real)(Arguments...), Arguments... arguments) {
  CUresult status = real(arguments...);
  for (const auto give : {make_room, make_room_among_neighbours}) {
    if (status == CUDA_ERROR_OUT_OF_MEMORY && give()) status = real(arguments...);
  }
  return status;
}

/// Gives an answer, if the program has asked for it.
template <typename T>
void store(void* to, T value) {
  if (to != nullptr)
    std::memcpy(to, static_cast<const void*>(&value),
                sizeof(value));  // NOLINT(*-sizeof-expression)
}

/// No allocation is ever here, so the driver says of it what it would of memory that was freed.
inline constexpr CUdeviceptr kNowhere = 8;

/// The default pool that an address belongs to, and what is there.
struct Located : Ownership::Found {
  PoolCore* pool = nullptr;
};
std::optional<Located> locate(Address address, Ownership::Match match);

// allocations.cpp. A stream is never null here.
CUresult allocate(decltype(&cuMemAlloc) real, CUdeviceptr* address, std::size_t size);
CUresult allocate_pitched(decltype(&cuMemAllocPitch) real, CUdeviceptr* address, std::size_t* pitch,
                          std::size_t width, std::size_t height, unsigned element_size);
CUresult deallocate(decltype(&cuMemFree) real, CUdeviceptr address);
CUresult allocate_async(decltype(&cuMemAllocAsync) real, CUdeviceptr* address, std::size_t size,
                        CUstream stream);
CUresult allocate_from_pool(decltype(&cuMemAllocFromPoolAsync) real, CUdeviceptr* address,
                            std::size_t size, CUmemoryPool pool, CUstream stream);
CUresult deallocate_async(decltype(&cuMemFreeAsync) real, CUdeviceptr address, CUstream stream);

// queries.cpp
CUresult memory_info(decltype(&cuMemGetInfo) real, std::size_t* free, std::size_t* total);
CUresult device_size(decltype(&cuDeviceTotalMem) real, std::size_t* total, CUdevice device);
CUresult address_range(decltype(&cuMemGetAddressRange) real, CUdeviceptr* base, std::size_t* size,
                       CUdeviceptr address);
CUresult pointer_attribute(decltype(&cuPointerGetAttribute) real, void* data,
                           CUpointer_attribute attribute, CUdeviceptr address);
CUresult pointer_attributes(decltype(&cuPointerGetAttributes) real, unsigned count,
                            CUpointer_attribute* attributes, void** data, CUdeviceptr address);
CUresult set_pointer_attribute(decltype(&cuPointerSetAttribute) real, const void* value,
                               CUpointer_attribute attribute, CUdeviceptr address);
CUresult retain_handle(decltype(&cuMemRetainAllocationHandle) real,
                       CUmemGenericAllocationHandle* handle, void* address);

// ipc.cpp
CUresult ipc_handle(decltype(&cuIpcGetMemHandle) real, CUipcMemHandle* handle, CUdeviceptr address);
CUresult open_ipc_handle(decltype(&cuIpcOpenMemHandle) real, CUdeviceptr* address,
                         CUipcMemHandle handle, unsigned flags);
CUresult close_ipc_handle(decltype(&cuIpcCloseMemHandle) real, CUdeviceptr address);

// driver_pools.cpp
CUresult create_driver_pool(decltype(&cuMemPoolCreate) real, CUmemoryPool* pool,
                            const CUmemPoolProps* properties);
CUresult destroy_driver_pool(decltype(&cuMemPoolDestroy) real, CUmemoryPool pool);
CUresult set_driver_pool(decltype(&cuDeviceSetMemPool) real, CUdevice device, CUmemoryPool pool);
CUresult set_driver_pool_at(CUresult (*real)(CUmemLocation*, CUmemAllocationType, CUmemoryPool),
                            CUmemLocation* location, CUmemAllocationType type, CUmemoryPool pool);
CUresult set_driver_pool_attribute(decltype(&cuMemPoolSetAttribute) real, CUmemoryPool pool,
                                   CUmemPool_attribute attribute, void* value);
CUresult open_driver_pool(decltype(&cuMemPoolSetAccess) real, CUmemoryPool pool,
                          const CUmemAccessDesc* access, std::size_t count);
CUresult driver_pool_attribute(decltype(&cuMemPoolGetAttribute) real, CUmemoryPool pool,
                               CUmemPool_attribute attribute, void* value);
CUresult trim_driver_pool(decltype(&cuMemPoolTrimTo) real, CUmemoryPool pool, std::size_t keep);

}  // namespace millpond::detail

extern "C" MILLPOND_PRIVATE void millpondPreloadHooks(void* driver, void** hooks);
