// Frees beyond the fast path: bare, across streams, by pointer alone, and wrong.
#include <algorithm>

#include "base/text.hpp"
#include "pool/pool_core.hpp"

namespace millpond::detail {

void PoolCore::deallocate(const BlockRef& block, CUstream handle) {
  if (block.address == 0 || in_forked_child()) return;
  const Caller caller{handle, context_handle()};
  StreamCache* home = likely_home(block, caller.key());
  TimelinePtr to_fence;
  // Until the fence is recorded the block's stamp is open, so no other stream can take it.
  if (caller.is_bare_and_capturing() || home == nullptr ||
      !home->lock_and_free(block, caller.key(), &to_fence)) [[unlikely]] {
    deallocate_slowly(block, &caller);
  } else if (to_fence && caller.is_bare()) {
    to_fence->fence_bare(handle, false);
  }
  after_free();
}

void PoolCore::deallocate(const BlockRef& block) {
  if (block.address == 0 || in_forked_child()) return;
  const CacheDirectory& caches = store_.caches();
  StreamCache* home = block.by_address() ? caches.home_of(block) : caches.at(block.cache);
  if (home == nullptr || !home->try_free(block, kOwnStream)) deallocate_slowly(block, nullptr);
  after_free();
}

void PoolCore::deallocate_slowly(BlockRef block, const Attachment& stream) {
  const Caller caller{stream};
  deallocate_slowly(block, &caller);
}

void PoolCore::deallocate_slowly(const BlockRef& block, const Caller* caller, Holder holder) {
  StreamCache* home = store_.caches().home_of(block);
  if (home == nullptr) return reject(block, "free");
  if (caller != nullptr && caller->is_bare_and_capturing()) {
    const CacheKey key{caller->key(), scope_of(capture_of(caller->handle()))};
    if (home->try_free_in_capture(block, key)) return;
  }

  const TimelinePtr user = caller != nullptr ? caller->timeline() : nullptr;
  std::vector<Ticket> tickets;
  bool freed = false;
  bool inspected = false;
  decltype(leaked_)::node_type leaked;
  {
    const Locked locked{*this};
    if (auto pending = home->make_pending(block, user, holder, &tickets)) {
      if (const PinPtr graph = graph_sharing(*home, caller, tickets))
        pending->graphs.push_back(graph);
      if (holder == Holder::growable) store_.backing().drop_spare(block.address + pending->taken);
      if (pending->holder == Holder::leaked) leaked = leaked_.extract(block.address);
      store_.add_pending(std::move(*pending));
      freed = true;
      inspected = home->is_inspected();
    }
  }
  if (!freed) return reject(block, "free");  // A buffer has it, or another thread was first.
  // The caller has a Pool, so this is not the last of what keeps it open.
  if (leaked) static_cast<void>(home->let_go());

  // Recorded now rather than lazily, so that reuse waits for the free and no later work.
  if (caller != nullptr && caller->is_bare()) user->fence_bare(caller->handle(), true);
  for (const Ticket& ticket : tickets) ticket.timeline->fence_attached(ticket.stamp);
  if (inspected) inspect_freed(std::move(tickets));
}

/// So that a report comes at the free. Otherwise it comes with a later miss or trim.
void PoolCore::inspect_freed(std::vector<Ticket> tickets) try {
  wait({std::move(tickets)}, Until::all, deadline());
  const Locked locked{*this};
  store_.collect();
} catch (const std::exception& error) {
  warn_noexcept("could not inspect a freed block yet", error);
}

/// A pinned block that another stream used in a capture must not be reused by its own stream, whose
/// branch of the graph may run alongside. Returns what to keep it out of use for.
PinPtr PoolCore::graph_sharing(const StreamCache& home, const Caller* caller,
                               const std::vector<Ticket>& tickets) noexcept try {
  const bool elsewhere = caller != nullptr && caller->key() != home.key().stream;
  if (!home.is_pinned() || (!elsewhere && tickets.empty())) return nullptr;
  if (is_capture(home.key().scope)) return home.pin();

  // A private pool may outlive the graph, and gets the block back then.
  std::optional<Capture> capture = elsewhere ? caller->capture() : std::nullopt;
  for (const Ticket& ticket : tickets) {
    const bool is_caller = caller != nullptr && ticket.timeline->key() == caller->key();
    if (capture || is_caller) continue;
    if (ticket.timeline->awaits_handle(ticket.stamp)) return home.pin();  // We cannot ask it.
    capture = ticket.timeline->capture();
  }
  return capture && capture->graph != nullptr ? pins_.pin(*capture, nullptr) : nullptr;
} catch (const std::exception&) {
  return home.pin();
}

void PoolCore::record_stream(const BlockRef& block, const Attachment& stream) {
  if (block.address == 0) return;
  require_alive(*stream.context());
  add_user(block, stream.timeline());
}

void PoolCore::record_stream(const BlockRef& block, CUstream handle) {
  if (block.address == 0) return;
  require_original_process();
  const Caller caller{handle, context_handle()};
  const TimelinePtr user = caller.timeline();
  if (caller.is_bare() && !user->is_attached()) user->fence_bare(handle, true);
  add_user(block, user);
}

void PoolCore::add_user(const BlockRef& block, const TimelinePtr& user) {
  StreamCache* home = store_.caches().home_of(block);
  if (home == nullptr || !home->add_user(block, user)) reject(block, "record a stream for");
}

/// Throws, unless the block went with its context: its owner cannot know that.
void PoolCore::reject(const BlockRef& block, const char* action) {
  const Locked locked{*this};
  const StreamCache* named = store_.caches().at(block.cache);
  if (named != nullptr && named->is_abandoned()) return;

  const Address address = block.address;
  for (StreamCache* cache : store_.caches().in_use()) {
    const std::lock_guard lock{*cache};
    if ((block.by_address() || cache == named) && cache->record_of(block) != nullptr) {
      fail(ErrorCode::invalid_value, "cannot {} {:#x}: a buffer or a lease owns it", action,
           address);
    }
    const Records& records = cache->heap().records();
    for (Index index = 0; block.by_address() && index < records.capacity(); ++index) {
      const Record& record = records[index];
      if (record.is_live() && record.address < address &&
          address < record.address + record.size()) {
        fail(ErrorCode::invalid_value, "cannot {} {:#x}: it is {} bytes into the block at {:#x}",
             action, address, address - record.address, record.address);
      }
    }
  }
  const bool ours = store_.backing().owns(address);
  fail(ErrorCode::invalid_value, "cannot {} {:#x}: {}", action, address,
       ours ? "it was already freed" : "it is not from this pool, or was freed and trimmed");
}

}  // namespace millpond::detail
