// CUB's caching allocator, with its finest bins and no bound on its cache.
#include <cub/util_allocator.cuh>

#include "peers/runtime.hpp"
#include "workloads.hpp"

namespace millpond::bench {
namespace {

class Cub {
 public:
  using Handle = void*;

  explicit Cub(const Setting& setting) : device_{setting.context.device()} {}

  void* allocate(Bytes size, const Lane& lane) {
    void* pointer = nullptr;
    check(allocator_.DeviceAllocate(device_, &pointer, size, lane.handle));
    return pointer;
  }
  void free(void* pointer, Bytes /*size*/, const Lane& /*lane*/) {
    check(allocator_.DeviceFree(device_, pointer));
  }

  /// It gives nothing back until the device is full, so what it holds is its peak.
  Bytes peak_held() {
    const auto& bytes = allocator_.cached_bytes[device_];
    return bytes.live + bytes.free;
  }

 private:
  int device_;
  cub::CachingDeviceAllocator allocator_{/*bin_growth=*/2U, /*min_bin=*/8U,
                                         cub::CachingDeviceAllocator::INVALID_BIN};
};

}  // namespace
}  // namespace millpond::bench

int main(int argc, char** argv) {
  using namespace millpond::bench;
  return run_worker(argc, argv, measure_all<Cub>);
}
