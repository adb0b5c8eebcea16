// A CUDA context, which names the device that streams and pools belong to.
#pragma once

#include <memory>

#include "millpond/export.hpp"

namespace millpond {

namespace detail {
class DriverContext;
}  // namespace detail

/// Copies share one context. Nothing in millpond changes which context is current.
class MILLPOND_API Context {
 public:
  /// Retains the device's primary context, the one that the CUDA runtime uses.
  explicit Context(int device);

  // Copied, never moved: no Context is ever empty.
  Context(const Context&) = default;
  Context& operator=(const Context&) = default;
  ~Context() = default;

  [[nodiscard]] int device() const noexcept;
  [[nodiscard]] CUctx_st* native_handle() const noexcept;

 private:
  friend struct detail::Access;
  explicit Context(std::shared_ptr<const detail::DriverContext> context) noexcept;

  std::shared_ptr<const detail::DriverContext> context_;
};

/// Throws Error if there is no driver.
[[nodiscard]] MILLPOND_API int device_count();

}  // namespace millpond
