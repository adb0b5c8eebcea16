// A fence over a whole context.
#include "driver/barrier.hpp"

#include <future>
#include <thread>

#include "driver/capture.hpp"

namespace millpond::detail {
namespace {

bool free_something(const DriverContext& context) noexcept try {
  const RelaxedCaptureMode relaxed;
  const ContextScope scope{context.handle()};
  CUdeviceptr on_device = 0;
  if (api().cuMemAlloc(&on_device, 1) == CUDA_SUCCESS) {
    return api().cuMemFree(on_device) == CUDA_SUCCESS;
  }
  // The device is full. Freeing pinned host memory waits too, and only costs more.
  void* on_host = nullptr;
  return api().cuMemHostAlloc(&on_host, 1, 0) == CUDA_SUCCESS &&
         api().cuMemFreeHost(on_host) == CUDA_SUCCESS;
} catch (const std::exception&) {
  return false;
}

}  // namespace

bool drain_context(const ContextPtr& context, std::chrono::steady_clock::time_point deadline) {
  // The free cannot be cancelled, so it gets a thread that we can walk away from.
  std::packaged_task<bool()> task{[context] { return free_something(*context); }};
  std::future<bool> drained = task.get_future();
  std::thread thread{std::move(task)};
  if (drained.wait_until(deadline) != std::future_status::ready) {
    thread.detach();
    return false;
  }
  thread.join();
  return drained.get();
}

}  // namespace millpond::detail
