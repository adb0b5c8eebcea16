// Driver contexts.
#include "driver/context.hpp"

#include "base/process.hpp"
#include "driver/device.hpp"

namespace millpond::detail {

ContextPtr DriverContext::retain_primary(int device) {
  require_device(device);
  const std::shared_ptr<DriverContext> context{new DriverContext};
  context->device_ = device;
  check(api().cuDevicePrimaryCtxRetain(&context->handle_, device), "cuDevicePrimaryCtxRetain");
  context->retained_ = true;
  context->id_ = context_id(context->handle_);
  return context;
}

ContextPtr DriverContext::borrow(CUcontext handle) {
  const std::shared_ptr<DriverContext> context{new DriverContext};
  context->handle_ = handle;
  context->id_ = context_id(handle);
  const ContextScope scope{handle};
  check(api().cuCtxGetDevice(&context->device_), "cuCtxGetDevice");
  return context;
}

DriverContext::~DriverContext() {
  // A reset leaves the count of retains as it was, so this is owed even then.
  if (retained_ && !in_forked_child()) api().cuDevicePrimaryCtxRelease(device_);
}

bool DriverContext::gone() const noexcept {
  if (in_forked_child()) return true;
  unsigned long long id = 0;
  const CUresult status = api().cuCtxGetId(handle_, &id);
  // Any other failure proves nothing, and "gone" would let busy memory be reused.
  return status == CUDA_SUCCESS
             ? id != id_
             : status == CUDA_ERROR_CONTEXT_IS_DESTROYED || status == CUDA_ERROR_DEINITIALIZED;
}

Bytes DriverContext::free_memory() const {
  const ContextScope scope{handle_};
  std::size_t free = 0;
  std::size_t total = 0;
  check(api().cuMemGetInfo(&free, &total), "cuMemGetInfo");
  return free;
}

std::uint64_t context_id(CUcontext handle) {
  unsigned long long id = 0;
  check(api().cuCtxGetId(handle, &id), "cuCtxGetId");
  return id;
}

CUcontext current_context() {
  CUcontext handle = nullptr;
  check(api().cuCtxGetCurrent(&handle), "cuCtxGetCurrent");
  return handle;
}

ContextScope::ContextScope(CUcontext handle) {
  check(api().cuCtxPushCurrent(handle), "cuCtxPushCurrent");
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  api().cuCtxPopCurrent(&popped);
}

}  // namespace millpond::detail
