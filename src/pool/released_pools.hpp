// Private pools that a framework has let go of, and whose graphs it will not launch again.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "cache/scope.hpp"
#include "pool/device_binding.hpp"
#include "streams/wait.hpp"

namespace millpond::detail {

/// Such a pool ends by itself when the driver says that its graphs are gone. But the driver says so
/// late, and after enable_debug_mode PyTorch never destroys a graph. Hold no lock or turn.
class ReleasedPools {
 public:
  explicit ReleasedPools(DeviceBinding& binding) noexcept : binding_{binding} {}

  void add(const ScopePtr& scope);
  /// Ends them, although their graphs may live. Unless all have ended by themselves, it first waits
  /// for the device, and ends none if the time runs out.
  void end(Deadline deadline);
  /// Rises when any thread has ended one, or has found that one ended.
  [[nodiscard]] std::uint64_t endings() const noexcept { return endings_; }

 private:
  void forget_ended();

  DeviceBinding& binding_;
  std::mutex mutex_;  // Before a scope's.
  // By the order of their release. Weak, so that no waiting thread keeps one from ending.
  std::map<std::uint64_t, std::weak_ptr<Scope>> scopes_;
  std::uint64_t added_ = 0;
  std::atomic<std::uint64_t> endings_{0};
};

}  // namespace millpond::detail
