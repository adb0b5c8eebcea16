// Entry points that only other libraries call: Numba, NCCL and UCX, each as far as those need it.
#include "sim/machine.hpp"

using namespace millpond::sim;

namespace {

bool is_on_a_device(CUdeviceptr address) {
  const std::lock_guard lock{machine().mutex};
  return machine().memory.mapping_at(address) != nullptr;
}

}  // namespace

extern "C" {

CUresult cuGetErrorString(CUresult status, const char** words) {
  return cuGetErrorName(status, words);
}

// NOLINTBEGIN(performance-no-int-to-ptr)
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  if (!is_on_a_device(to))
    return cuMemcpyDtoHAsync(reinterpret_cast<void*>(to), from, size, stream);
  return is_on_a_device(from) ? cuMemcpyDtoDAsync(to, from, size, stream)
                              : cuMemcpyHtoDAsync(to, reinterpret_cast<void*>(from), size, stream);
}
// NOLINTEND(performance-no-int-to-ptr)

CUresult cuCtxGetFlags(unsigned* flags) {
  return enter(__func__, [&](Machine& m) { *flags = m.current().flags; });
}

CUresult cuCtxSetFlags(unsigned flags) {
  return enter(__func__, [&](Machine& m) { m.current().flags = flags; });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* properties,
                                                CUmemGenericAllocationHandle handle) {
  return enter(__func__, [&](Machine& m) {
    const Physical& physical = *m.physicals[handle];
    *properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED};
    properties->location.id = physical.device;
    if (!physical.is_on_host) properties->location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  });
}

/// It binds nothing. Like the real one, it takes only whole granules of pages.
CUresult cuMulticastBindAddr(CUmemGenericAllocationHandle /*group*/, size_t /*offset*/,
                             CUdeviceptr address, size_t size, unsigned long long /*flags*/) {
  return enter(__func__, [&](Machine& m) {
    const auto* found = m.memory.mapping_at(address);
    require(found != nullptr && found->second.source == Source::vmm &&
            (address | size) % kGranule == 0);
  });
}

}  // extern "C"
