// The context that a pool works in, and the other devices that may reach its memory.
#pragma once

#include <memory>
#include <vector>

#include "store/store_lock.hpp"
#include "streams/attachment.hpp"

namespace millpond::detail {

/// Hold no lock or turn, except for the const functions.
class DeviceBinding {
 public:
  /// `context` is a whole one.
  DeviceBinding(Store& store, ContextPtr context) noexcept
      : store_{store},
        device_{context->device()},
        handle_{context->handle()},
        context_{std::move(context)} {}

  [[nodiscard]] int device() const noexcept { return device_; }
  /// May be that of a context that is gone, until follow_reset is next called.
  [[nodiscard]] CUcontext handle() const noexcept { return handle_.load(); }
  /// The same goes for this.
  [[nodiscard]] ContextPtr last_context() const noexcept;
  /// It asks the driver.
  [[nodiscard]] bool has_gone() const noexcept;

  /// If the context has gone, moves to `fresh`, or else to the primary one.
  void follow_reset(ContextPtr fresh = nullptr);
  [[nodiscard]] ContextPtr context() { return follow_reset(), last_context(); }

  /// For allocations with no stream.
  [[nodiscard]] std::shared_ptr<const Attachment> idle_stream();

  void enable_peer_access(const ContextPtr& peer);
  /// Lets the peers reach shareable blocks too. Not done before there is one, since it changes what
  /// the program's own call for that returns.
  void open_shareable_to_peers();
  /// Those that were given access, and may have gone since.
  [[nodiscard]] std::vector<ContextPtr> peers() const;
  /// Every known context whose work can reach the pool's memory, green ones too.
  [[nodiscard]] std::vector<ContextPtr> contexts_with_access();

 private:
  Store& store_;
  const int device_;
  std::atomic<CUcontext> handle_;
  mutable SpinLock
      lock_;  // A leaf. Except for the idle stream, changes need the exclusive turn too.
  ContextPtr context_;
  std::shared_ptr<const Attachment> idle_stream_;
  std::vector<ContextPtr> peers_;
};

}  // namespace millpond::detail
