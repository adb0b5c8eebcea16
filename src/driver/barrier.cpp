// Calls that wait for a whole context.
#include "driver/barrier.hpp"

#include <thread>

#include "driver/capture.hpp"

namespace millpond::detail {

bool free_something() noexcept {
  CUdeviceptr on_device = 0;
  if (api().cuMemAlloc(&on_device, 1) == CUDA_SUCCESS) {
    return api().cuMemFree(on_device) == CUDA_SUCCESS;
  }
  // The device is full. Freeing pinned host memory waits too, and only costs more.
  void* on_host = nullptr;
  return api().cuMemHostAlloc(&on_host, 1, 0) == CUDA_SUCCESS &&
         api().cuMemFreeHost(on_host) == CUDA_SUCCESS;
}

std::shared_future<bool> run_detached(ContextPtr context, std::function<bool()> calls) {
  // A promise that is broken allocates, in a destructor; so this one is always kept.
  const auto promise = std::make_shared<std::promise<bool>>();
  std::shared_future<bool> result = promise->get_future();
  auto run = [context = std::move(context), calls = std::move(calls), promise]() mutable {
    bool succeeded = false;
    try {
      // Dropped before the result is set: after that the process may be exiting.
      const ContextPtr kept = std::move(context);
      const RelaxedCaptureMode relaxed;
      const ContextScope scope{kept->handle()};
      succeeded = !kept->gone() && calls();
    } catch (const std::exception&) {
      succeeded = false;
    }
    promise->set_value(succeeded);
  };
  try {
    std::thread{std::move(run)}.detach();
  } catch (...) {
    promise->set_value(false);
    throw;
  }
  return result;
}

bool drain_context(const ContextPtr& context, std::chrono::steady_clock::time_point deadline) {
  const std::shared_future<bool> drained = run_detached(context, free_something);
  return drained.wait_until(deadline) == std::future_status::ready && drained.get();
}

}  // namespace millpond::detail
