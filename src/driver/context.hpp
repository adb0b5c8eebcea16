// A driver context, known by its id so that a reset or destruction is noticed.
#pragma once

#include <cstdint>
#include <memory>

#include "base/bits.hpp"
#include "driver/api.hpp"

namespace millpond::detail {

class DriverContext;
using ContextPtr = std::shared_ptr<const DriverContext>;

class DriverContext {
 public:
  static ContextPtr retain_primary(int device);
  static ContextPtr borrow(CUcontext handle);

  DriverContext(const DriverContext&) = delete;
  DriverContext& operator=(const DriverContext&) = delete;
  ~DriverContext();

  [[nodiscard]] CUcontext handle() const noexcept { return handle_; }
  [[nodiscard]] int device() const noexcept { return device_; }
  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }

  /// True once it was reset or destroyed, or the driver shut down: its work is over, and its
  /// streams and events must not be touched. Also true after a fork, for the second reason.
  [[nodiscard]] bool gone() const noexcept;

  [[nodiscard]] Bytes free_memory() const;

 private:
  DriverContext() = default;

  CUcontext handle_ = nullptr;
  int device_ = 0;
  std::uint64_t id_ = 0;
  bool retained_ = false;
};

std::uint64_t context_id(CUcontext handle);

/// Null if the thread has none.
CUcontext current_context();

/// Makes a context current on this thread, and puts the caller's back.
class MILLPOND_PRIVATE ContextScope {
 public:
  explicit ContextScope(CUcontext handle);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();
};

}  // namespace millpond::detail
