// A pool: its hits, each of which falls into one slow path, and the parts that do everything else.
#pragma once

#include "pool/allocations.hpp"
#include "pool/region_entry.hpp"
#include "pool/trimmer.hpp"

namespace millpond::detail {

/// The lock order is in store/store.hpp.
class PoolCore {
 public:
  /// `context` is a whole one.
  PoolCore(const ContextPtr& context, const DeviceInfo& device, const Settings& settings,
           Allocations::AskSiblings ask_siblings);

  /// `scope` is a private pool's, or null. The size is not zero. `checked` says that the caller has
  /// just seen the stream to be ordinary.
  [[gnu::always_inline]] void allocate(Request request, Holder holder, const Attachment& stream,
                                       const ScopePtr& scope, Block& block, bool checked = false) {
    if (!try_hit(request, holder, stream, scope, block, checked)) [[unlikely]] {
      allocate_slowly(request, holder, stream, scope, block);
    }
  }

  void allocate(Request request, CUstream handle, const ScopePtr& scope, Block& block);
  /// With no stream: the block is ready for all of them.
  void allocate(Request request, const ScopePtr& scope, Block& block);

  /// Allocates as much of the request as takes no wait for a stream, if that is more than `least`.
  /// Otherwise it is no failure, and no handler runs.
  bool try_allocate(Want want, Bytes least, const Caller& stream, const ScopePtr& scope);

  [[gnu::always_inline]] void deallocate(const BlockRef& block, const Attachment& stream) {
    if (block.address == 0 || in_forked_child()) [[unlikely]]
      return;
    StreamCache* home = likely_home(block, stream.key());
    if (home == nullptr || !home->try_free(block, stream.key())) [[unlikely]] {
      deallocate_slowly(block, stream);
    }
    after_free();
  }

  /// The hit alone, which gives the size of the block.
  [[gnu::always_inline]] bool try_deallocate(Address address, const Attachment& stream,
                                             Bytes& size) {
    StreamCache* home = settings_.cache ? likely_home({address}, stream.key()) : nullptr;
    return home != nullptr && home->try_free({address}, stream.key(), &size);
  }

  void deallocate(const BlockRef& block, CUstream handle);
  /// On the stream that it was allocated on.
  void deallocate(const BlockRef& block);
  /// For when `fence` too has passed. The caller records that.
  void deallocate_after(const BlockRef& block, const TimelinePtr& fence);

  /// Frees a buffer's block. The pool may be gone when this returns. See Frees::free for `only_in`.
  [[gnu::always_inline]] void drop(const Block& block, Holder holder,
                                   std::uint64_t only_in = 0) noexcept {
    if (in_forked_child()) [[unlikely]]
      return;
    const BlockRef ref = Access::ref(block);
    if (settings_.is_capped(holder)) [[unlikely]]
      allocations_.leases().give_back(block.size());
    StreamCache* home = store_.caches().lasting(ref.cache);
    if (!settings_.cache || holder == Holder::growable || home == nullptr ||
        !home->try_drop(ref, holder)) [[unlikely]] {
      drop_slowly(ref, holder, only_in);
    }
  }

  /// If the stream of a buffer's block is capturing, keeps the block out of use for that graph.
  void note_use(const BlockRef& block) {
    require_original_process();
    const Timeline& stream = *store_.caches().at(block.cache)->timeline();
    if (!stream.is_attached()) [[unlikely]] {
      if (!stream.has_ended()) fail_detached();
    } else if (can_capture(stream.key()) && is_capturing(stream.handle())) [[unlikely]] {
      ownership_.keep_for_capture(block, stream.handle());
    }
  }

  Bytes trim(Bytes keep) {
    const Deadline end = deadline();
    if (keep == 0) allocations_.released_pools().end(end);
    return trimmer_.trim(keep, end);
  }
  /// Frees every block and trims. False while memory is still held.
  bool close(Deadline deadline) noexcept;
  /// Throws std::logic_error if an invariant is broken. Returns the number of open caches.
  std::size_t validate();

  Store& store() noexcept { return store_; }
  DeviceBinding& binding() noexcept { return binding_; }
  Observer& observer() noexcept { return observer_; }
  Ownership& ownership() noexcept { return ownership_; }
  Frees& frees() noexcept { return frees_; }
  Allocations& allocations() noexcept { return allocations_; }
  Trimmer& trimmer() noexcept { return trimmer_; }

  [[nodiscard]] int device() const noexcept { return binding_.device(); }
  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  /// When a wait that begins now must end.
  [[nodiscard]] Deadline deadline() const { return Deadline::clock::now() + settings_.max_wait; }

 private:
  [[gnu::always_inline]] bool try_hit(Request request, Holder holder, const Attachment& stream,
                                      const ScopePtr& scope, Block& block, bool checked = false) {
    require_original_process();
    if (request.size > Bins::kLargest || concerns_a_region(scope) ||
        !(checked || stream.is_ordinary())) [[unlikely]]
      return false;
    const CacheKey key{stream.key(), scope ? scope->id() : kMainScope};
    StreamCache* cache = store_.caches().hint(key);
    if (cache == nullptr) [[unlikely]]
      return false;
    if (!settings_.is_capped(holder)) [[likely]]
      return cache->try_allocate(key, request, holder, block);
    Quota::Claim claim{allocations_.leases(), request.size};
    return claim && claim.keep_if(cache->try_allocate(key, request, holder, block));
  }

  StreamCache* likely_home(const BlockRef& block, StreamKey stream) noexcept {
    return block.by_address() ? store_.caches().hint({stream, kMainScope})
                              : store_.caches().lasting(block.cache);
  }

  void after_free() {
    if (!settings_.cache) [[unlikely]]
      trimmer_.trim(0, deadline());
  }

  void allocate_slowly(Request request, Holder holder, const Attachment& stream,
                       const ScopePtr& scope, Block& block);
  void deallocate_slowly(BlockRef block, const Attachment& stream);
  void drop_slowly(BlockRef block, Holder holder, std::uint64_t only_in) noexcept;

  Settings settings_;
  Store store_;
  DeviceBinding binding_;
  Observer observer_{store_, binding_, settings_};
  Ownership ownership_{store_, binding_};
  Frees frees_{store_, ownership_, observer_, settings_};
  Allocations allocations_;
  Trimmer trimmer_{store_, binding_, observer_};
};

}  // namespace millpond::detail
