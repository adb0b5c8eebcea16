// Restoring blocks, and the beginning and end of a framework's captures.
#include "pool/restore.hpp"

#include "base/text.hpp"
#include "store/collect.hpp"

namespace millpond::detail {

void restore(PoolCore& pool, const Block& earlier, const ScopePtr& scope, Block& block) {
  const BlockRef was = Access::ref(earlier);
  const Request request{earlier.size(), earlier.alignment().bytes()};
  const PlacingFor placing{pool.observer().site_for(request.size)};
  for (const Deadline end = pool.deadline();;) {
    Outstanding outstanding;
    {
      StoreLock lock{pool.store(), Turn::shared};
      lock->read();
      const CachePtr cache = lock->caches().at(was.cache);
      if (!cache || !scope || !scope->rules().restorable || cache->scope() != scope) {
        fail(ErrorCode::invalid_value, "cannot restore {:#x}: it is not from this private pool",
             was.address);
      }
      if (const MarkPtr& region = cache->pause().region) region->require_open();
      collect_blocks(lock, *cache, kAll);
      const std::lock_guard cache_lock{*cache};
      if (cache->place_at(was.address, request, block)) return;
      cache->pending().list_all(outstanding.tickets, false);
    }
    if (!pool.observer().wait(std::move(outstanding), Until::any, end)) {
      fail(ErrorCode::invalid_value, "cannot restore the {} bytes at {:#x}: some are in use",
           request.size, was.address);
    }
  }
}

void fence_frees(Store& store) {
  StoreLock lock{store, Turn::shared};
  store.read();
  std::vector<Ticket> tickets;
  for (const Line<StreamCache>* line : {&store.roster().awake, &store.roster().lenders}) {
    for (StreamCache* cache : *line) {
      const std::lock_guard cache_lock{*cache};
      if (!cache->is_pinned()) tickets.push_back({cache->timeline(), cache->heap().newest()});
    }
  }
  lock.poll(tickets);
}

void end_captures(Store& store, const Scope& scope) {
  const StoreLock lock{store, Turn::none};
  for (const Index index : scope.caches()) {
    const CachePtr cache = store.caches().at(index);
    if (cache && cache->key().scope == scope.id()) cache->forget_graphs();
  }
}

}  // namespace millpond::detail
