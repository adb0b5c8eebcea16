// What a pool does for callers that have no Stream: the C interface, the hooks and Numba.
#include "pool/pool_core.hpp"

namespace millpond::detail {

void PoolCore::deallocate_after(const BlockRef& block, const TimelinePtr& fence) {
  const Caller caller{fence};
  deallocate_slowly(block, &caller);
  after_free();
}

void PoolCore::wait_until_passed(const TimelinePtr& fence) {
  const Deadline start = Deadline::clock::now();
  wait_for_all_of(fence, deadline());
  const std::lock_guard lock{mutex_};
  store_.ledger().note_wait(Deadline::clock::now() - start);
}

void PoolCore::retire_blocks_of(StreamKey stream) {
  std::vector<Range> retired;
  {
    const Locked locked{*this};
    for (StreamCache* cache : store_.caches().in_use()) {
      if (cache->key().stream != stream) continue;
      for (const BlockRef& block : cache->blocks_left()) {
        auto pending = cache->make_pending(block, nullptr, Holder::caller);
        if (!pending) continue;
        const Range range{block.address, block.address + pending->taken};
        store_.add_pending(std::move(*pending));
        retired.push_back(range);
      }
    }
  }
  // The other backings would need a context, and give out the driver's addresses anyway.
  if (settings_.backing != BackingKind::vmm) return;
  trim(0, {});
  const Locked locked{*this};
  for (const Range& range : retired) store_.backing().retire(range);
}

std::optional<PoolCore::Found> PoolCore::find(Address address, Search search) {
  const auto describe = [&](StreamCache& cache, const Record& record) {
    const bool whole = cache.is_shareable() || cache.heap().carving() == Carving::whole;
    return Found{record.address, record.size(),
                 std::uint64_t{cache.index() + 1} << 32U | record.serial, whole, cache.timeline()};
  };
  if (StreamCache* home = store_.caches().home_of({address})) {
    const std::lock_guard lock{*home};
    if (const Record* record = home->record_of({address})) return describe(*home, *record);
  }
  const std::lock_guard lock{mutex_};
  // Memory from cuMemAlloc went with its context, and the driver may have given the address out
  // again.
  const bool lost = context_->gone();
  const bool ours =
      (store_.backing().owns(address) && (!lost || settings_.backing != BackingKind::direct)) ||
      (store_.shareable().owns(address) && !lost);
  if (!ours) return std::nullopt;
  if (search == Search::start) return Found{};
  for (StreamCache* cache : store_.caches().in_use()) {
    const std::lock_guard cache_lock{*cache};
    if (const Record* record = cache->record_around(address)) return describe(*cache, *record);
  }
  return Found{};
}

}  // namespace millpond::detail
