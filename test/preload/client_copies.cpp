// Scenarios with copies and fills, and with calls that few programs make.
#include "client.hpp"

namespace millpond::test {
namespace {

CUDA_MEMCPY2D rows_of(CUdeviceptr to, CUdeviceptr from, std::size_t rows) {
  CUDA_MEMCPY2D shape{.srcMemoryType = CU_MEMORYTYPE_DEVICE, .dstMemoryType = CU_MEMORYTYPE_DEVICE};
  shape.dstDevice = to;
  shape.srcDevice = from;
  shape.srcPitch = shape.dstPitch = 512;
  shape.WidthInBytes = 488;
  shape.Height = rows;
  return shape;
}

bool can_reach(int accessor, int owner) {
  int can = 0;
  OK(cuDeviceCanAccessPeer(&can, accessor, owner));
  return can != 0;
}

}  // namespace

void stay_in_bounds() {
  const CUdeviceptr block = allocate(1000);
  const CUdeviceptr large = allocate(kMiB);
  CUcontext context = enter_primary();
  // Each pair ends on the block's last unit, and then one later.
  const auto expect_edge = [](auto call) {
    OK(call(0U));
    EXPECT(call(1U) == CUDA_ERROR_INVALID_VALUE);
  };
  expect_edge([&](unsigned more) { return cuMemsetD16Async(block, 1, 500 + more, nullptr); });
  expect_edge([&](unsigned more) { return cuMemsetD32Async(block + 4, 1, 249 + more, nullptr); });
  expect_edge(
      [&](unsigned more) { return cuMemsetD2D32Async(block, 512, 1, 122 + more, 2, nullptr); });
  expect_edge([&](unsigned more) { return cuMemcpyDtoD(large, block, 1000 + more); });
  expect_edge([&](unsigned more) {
    return cuMemcpyPeerAsync(block, context, large, context, 1000 + more, nullptr);
  });
  expect_edge([&](unsigned more) {
    CUDA_MEMCPY2D shape = rows_of(large, block, 1);
    shape.srcY = 1;
    shape.srcXInBytes = more;
    return cuMemcpy2DAsync(&shape, nullptr);
  });
  // The simulated driver has no 3D copy.
  if (const auto copy = reinterpret_cast<decltype(&cuMemcpy3D)>(dlsym(driver(), "cuMemcpy3D_v2"))) {
    expect_edge([&](unsigned more) {
      const CUDA_MEMCPY3D shape{.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                .srcDevice = large,
                                .srcPitch = 100,
                                .srcHeight = 5,
                                .dstY = 1,
                                .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                .dstDevice = block + more,
                                .dstPitch = 100,
                                .dstHeight = 5,
                                .WidthInBytes = 100,
                                .Height = 4,
                                .Depth = 2};
      return copy(&shape);
    });
  }
  OK(cuMemFree(block));
  EXPECT(cuMemcpyDtoD(block, large, 1) == CUDA_ERROR_INVALID_VALUE);
  OK(cuMemcpyDtoD(block, large, 0));
  OK(cuMemFree(large));
}

void copy_between_devices(bool linked) {
  if (!linked) simulator()->set_up({.devices = 2, .peer_access = false, .lag = 20});
  enter_primary(1);
  Gate gate;
  const CUdeviceptr far = allocate(kMiB);
  const CUdeviceptr far_too = allocate(kMiB);
  // A blocking copy comes after the default stream's work on both devices, and before it.
  gate.close(nullptr);
  write(far, 1);
  enter_primary(0);
  const CUdeviceptr near = allocate(kMiB);
  {
    const std::jthread opener = gate.open_soon();
    OK(cuMemcpyDtoD(near, far, 1024));
    enter_primary(1);
    write(far, 2);
    enter_primary(0);
    EXPECT(read(near) == 1 && read(far) == 2);
  }

  CUstream stream = make_stream();
  static constexpr std::uint32_t kWord = 3;
  OK(cuMemcpyHtoDAsync(far, &kWord, sizeof(kWord), stream));
  OK(cuMemcpyDtoDAsync(far_too, far, sizeof(kWord), stream));
  OK(cuMemcpyDtoDAsync(near, far_too, sizeof(kWord), stream));
  EXPECT(read(near) == kWord);

  // A free waits for a copy on the other device's stream.
  for (const bool named : {false, true}) {
    CUcontext far_context = enter_primary(1);
    const CUdeviceptr source = allocate(kMiB);
    CUcontext near_context = enter_primary(0);
    Gate near_gate;
    near_gate.close(stream);
    OK(named ? cuMemcpyPeerAsync(near, near_context, source, far_context, 1024, stream)
             : cuMemcpyDtoDAsync(near, source, 1024, stream));
    enter_primary(1);
    const std::jthread opener = near_gate.open_soon();
    OK(cuMemFree(source));
    EXPECT(near_gate.is_open());
  }

  enter_primary(0);
  OK(cuCtxSynchronize());
  const CUDA_MEMCPY2D shape = rows_of(near, far, 2);
  const CUresult status = cuMemcpy2DAsync(&shape, stream);
  if (can_reach(0, 1)) EXPECT(status == CUDA_SUCCESS && read(near) == kWord);
  if (!linked) EXPECT(status != CUDA_SUCCESS && simulator()->take_violations().size() == 1);
}

void export_past_a_limit_of_8_mib() {
  for (const bool fits : {true, false}) {
    const CUdeviceptr block = allocate(6 * kMiB);
    unsigned capable = 0;
    OK(cuPointerGetAttribute(&capable, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, block));
    CUipcMemHandle handle{};
    EXPECT((capable != 0) == fits);
    EXPECT((cuIpcGetMemHandle(&handle, block) == CUDA_SUCCESS) == fits);
  }
}

void synchronize_memory_operations() {
  constexpr unsigned kSyncMemops = 0x80;
  const auto flags = [] {
    unsigned value = 0;
    OK(cuCtxGetFlags(&value));
    return value;
  };
  const auto set_flags = reinterpret_cast<CUresult (*)(unsigned)>(dlsym(driver(), "cuCtxSetFlags"));
  OK(set_flags(CU_CTX_SCHED_YIELD));
  const unsigned before = flags();
  const CUdeviceptr block = allocate(kMiB);
  for (const unsigned on : {0U, 1U}) {
    OK(cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
    EXPECT(flags() == (before | on * kSyncMemops));
    unsigned is_on = 0;
    OK(cuPointerGetAttribute(&is_on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, block));
    EXPECT(is_on == on);
  }
}

void disable_peer_access_twice() {
  CUcontext owner = enter_primary(0);
  allocate(kMiB);
  enter_primary(1);
  for (int round = 0; round < 2; ++round) {
    OK(cuCtxEnablePeerAccess(owner, 0));
    OK(cuCtxDisablePeerAccess(owner));
  }
  EXPECT(cuCtxDisablePeerAccess(owner) == CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
}

void detach_a_context() {
  CUcontext primary = enter_primary();
  allocate(kMiB);
  CUcontext context = enter_new_context();
  const CUdeviceptr block = allocate(64 * kMiB);
  CUdeviceptr drivers = 0;
  OK(unhooked<decltype(&cuMemAlloc)>("cuMemAlloc_v2")(&drivers, kMiB));
  OK(reinterpret_cast<CUresult (*)(CUcontext)>(dlsym(driver(), "cuCtxDetach"))(context));
  OK(cuCtxSetCurrent(primary));
  std::size_t size = 0;
  const CUresult fate = cuMemGetAddressRange(nullptr, &size, drivers);
  std::cout << fate << '\n';
  EXPECT(cuMemGetAddressRange(nullptr, &size, block) == fate);
}

/// A free that knew of no capture would wait in a way that invalidates it.
void free_beside_a_recapture() {
  const auto recapture =
      reinterpret_cast<CUresult (*)(CUstream, CUstreamCaptureMode, CUgraph, void*, void*)>(
          dlsym(driver(), "cuStreamBeginRecaptureToGraph"));
  const CUdeviceptr block = allocate(kMiB);
  CUstream stream = make_stream();
  CUgraph graph = nullptr;
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  OK(cuStreamEndCapture(stream, &graph));
  OK(recapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED, graph, nullptr, nullptr));
  OK(cuMemFree(block));
  OK(cuStreamEndCapture(stream, &graph));
}

}  // namespace millpond::test
