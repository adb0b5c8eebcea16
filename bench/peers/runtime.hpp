// Checks the CUDA runtime's results.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace millpond::bench {

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error{cudaGetErrorString(status)};
}

}  // namespace millpond::bench
