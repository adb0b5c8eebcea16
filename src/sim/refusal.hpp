// How the simulated driver fails a call, and how it reports what a real one would let through.
#pragma once

#include <cuda.h>

#include <string>

namespace millpond::sim {

/// Thrown to the entry point, which returns the status.
struct Refusal {
  CUresult status;
};

inline void require(bool condition, CUresult status = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw Refusal{status};  // NOLINT(*-exception-baseclass)
}

/// Needs the machine's lock.
void report(std::string violation);

}  // namespace millpond::sim
