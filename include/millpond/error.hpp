// The exceptions that millpond throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "millpond/impl/export.hpp"

namespace millpond {

enum class ErrorCode : std::uint8_t {
  invalid_value = 1,  ///< A bad size, alignment, option, stream or pointer. Nothing changed.
  out_of_memory = 2,  ///< Thrown as OutOfMemory.
  no_driver = 3,      ///< The NVIDIA driver is missing or older than CUDA 12.0.
  no_device = 4,      ///< No device has that ordinal.
  not_supported = 5,  ///< The device or the process cannot do this.
  driver_error = 6,   ///< A driver call failed; see Error::driver_status().
  library_error = 7,  ///< A cuBLAS or cuDNN call failed in one of the workspace helpers.
};

class MILLPOND_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message, int driver_status = 0);

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }
  /// The CUresult behind the error, or 0.
  [[nodiscard]] int driver_status() const noexcept { return driver_status_; }

 private:
  ErrorCode code_;
  int driver_status_;
};

class MILLPOND_API OutOfMemory : public Error {
 public:
  explicit OutOfMemory(const std::string& message);
};

}  // namespace millpond
