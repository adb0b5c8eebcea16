// What the CCCL and Thrust adapters share.
#pragma once

#include <cuda_runtime_api.h>

#include <new>
#include <string>

#include "millpond/error.hpp"
#include "millpond/pool.hpp"

namespace millpond::impl {

/// Their way to say out of memory, with our explanation.
class BadAlloc : public std::bad_alloc {
 public:
  // NOLINTNEXTLINE(modernize-pass-by-value, bugprone-throw-keyword-missing)
  explicit BadAlloc(const OutOfMemory& cause) noexcept : cause_{cause} {}

  [[nodiscard]] const char* what() const noexcept override { return cause_.what(); }

 private:
  OutOfMemory cause_;
};

template <typename... Arguments>
void* allocate_or_bad_alloc(const Pool& pool, const Arguments&... arguments) {
  try {
    return pool.allocate(arguments...).data();
  } catch (const OutOfMemory& error) {
    throw BadAlloc{error};
  }
}

inline const Pool& current_default_pool() {
  int device = 0;  // If there is none, default_pool says why.
  if (cudaGetDevice(&device) != cudaSuccess) cudaGetLastError();
  return default_pool(device);
}

}  // namespace millpond::impl
