// A pool's entry points: short fast paths, each falling into one slow path.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "base/messages.hpp"
#include "base/process.hpp"
#include "pool/caller.hpp"
#include "pool/miss.hpp"
#include "pool/settings.hpp"
#include "pool/store.hpp"
#include "pool/wait.hpp"

namespace millpond::detail {

/// Lock order: the pool's mutex, then either caches' locks or one timeline's. Only the holder of
/// the mutex takes several caches' locks. No thread holds two pools' mutexes; none holds any lock
/// while it waits for a fence or calls the user; none holds a cache's lock over a driver call.
class PoolCore {
 public:
  PoolCore(ContextPtr context, const DeviceInfo& device, const Settings& settings);

  /// `pin` is the private pool's, or null. The size is not zero.
  void allocate(Request request, const Attachment& stream, const PinPtr& pin, Block& block) {
    require_original_process();
    if (request.size <= Bins::kLargest && stream.is_ordinary()) [[likely]] {
      const CacheKey key{stream.key(), pin ? pin->scope : kMainScope};
      StreamCache* cache = store_.caches().hint(key);
      if (cache != nullptr && cache->try_allocate(key, request, block)) [[likely]]
        return;
    }
    allocate_slowly(request, stream, pin, block);
  }

  void allocate(Request request, CUstream handle, const PinPtr& pin, Block& block);

  [[gnu::always_inline]] void deallocate(const BlockRef& block, const Attachment& stream) {
    if (block.address == 0 || in_forked_child()) [[unlikely]]
      return;
    StreamCache* home = likely_home(block, stream.key());
    if (home == nullptr || !home->try_free(block, stream.key())) [[unlikely]] {
      deallocate_slowly(block, stream);
    }
    after_free();
  }

  void deallocate(const BlockRef& block, CUstream handle);
  void deallocate(const BlockRef& block);
  void record_stream(const BlockRef& block, const Attachment& stream);

  Bytes trim(Bytes keep);
  Bytes trim(Bytes keep, Deadline deadline);

  /// Frees every block and trims. False while memory is still held.
  bool close(Deadline deadline) noexcept;

  void set_handler(OutOfMemoryHandler handler);
  void enable_peer_access(const ContextPtr& peer);
  PinPtr make_pin();
  Stats stats();
  ContextPtr context();
  [[nodiscard]] int device() const noexcept { return device_; }
  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  [[nodiscard]] Deadline deadline() const { return Deadline::clock::now() + settings_.max_wait; }

  /// Throws std::logic_error if an invariant is broken. Returns the number of caches in use.
  std::size_t validate();

 private:
  /// The pool's lock, with all that a slow path needs around it.
  class Locked {
   public:
    explicit Locked(PoolCore& core) : lock_{(require_original_process(), core.mutex_)} {}

   private:
    HeldMessages messages_;
    std::lock_guard<std::mutex> lock_;
    RelaxedCaptureMode relaxed_;
  };

  /// An allocation on the slow path.
  struct Order {
    Request request;
    CacheKey key;
    TimelinePtr timeline;
    PinPtr pin;
    Block& block;
  };

  struct Attempt {
    Outcome outcome = Outcome::served;
    Outstanding worth_waiting_for;
  };

  StreamCache* likely_home(const BlockRef& block, StreamKey stream) noexcept {
    return block.by_address() ? store_.caches().hint({stream, kMainScope})
                              : store_.caches().at(block.cache);
  }

  void after_free() {
    if (!settings_.cache) [[unlikely]]
      trim(0);
  }

  // allocate.cpp
  void allocate_slowly(Request request, const Attachment& stream, const PinPtr& pin, Block& block);
  void allocate_slowly(Request request, const Caller& caller, const PinPtr& pin, Block& block);
  Attempt attempt(const Order& order);
  Outcome attempt_until_deadline(const Order& order);
  bool ask_handler(Bytes size);
  [[noreturn]] void fail_out_of_memory(Bytes size, Outcome outcome);

  // deallocate.cpp
  void deallocate_slowly(BlockRef block, const Attachment& stream);
  void deallocate_slowly(const BlockRef& block, const Caller* caller);
  PinPtr graph_sharing(const StreamCache& home, const Caller* caller,
                       const std::vector<Ticket>& tickets) noexcept;
  void reject(const BlockRef& block, const char* action);

  void follow_reset();

  // Read on every hit.
  Settings settings_;
  int device_;
  CUcontext context_handle_;  // A primary context keeps its handle through a reset.
  Store store_;

  std::mutex mutex_;
  ContextPtr context_;
  Pins pins_;
  std::shared_ptr<const OutOfMemoryHandler> handler_;
};

}  // namespace millpond::detail
