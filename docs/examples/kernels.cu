// A kernel that takes a viewer, and a Thrust sort with its scratch space from the pool.
#include <thrust/sort.h>

#include <iostream>
#include <vector>

#include <millpond/millpond.hpp>
#include <millpond/thrust.hpp>

__global__ void count_down(millpond::Dense1D<int> values) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < values.size()) values[i] = static_cast<int>(values.size() - i);  // The index is checked.
}

int main() try {
  const millpond::Context gpu{0};
  const millpond::Stream stream{gpu};
  millpond::DeviceBuffer<int> values{100'000, stream};

  count_down<<<391, 256, 0, stream.native_handle()>>>(values.viewer());
  thrust::sort(millpond::thrust_policy(stream), values.data(), values.data() + values.size());

  std::vector<int> host;
  values.copy_to(host);
  std::cout << "from " << host.front() << " to " << host.back() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
