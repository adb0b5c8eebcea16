// What PyTorch's captures need: pools that can be put back as they were, for a tree of graphs.
#include "base/text.hpp"
#include "pool/pool_core.hpp"

namespace millpond::detail {

void PoolCore::restore(const Block& earlier, const PinPtr& pin, Block& block) {
  const BlockRef was = Access::ref(earlier);
  const Request request{earlier.size(), earlier.alignment().bytes()};
  for (const Deadline end = deadline();;) {
    Outstanding outstanding;
    {
      const Locked locked{*this};
      StreamCache* cache = store_.caches().at(was.cache);
      if (cache == nullptr || !pin || !pin->restorable || cache->pin() != pin) {
        fail(ErrorCode::invalid_value, "cannot restore {:#x}: it is not from this private pool",
             was.address);
      }
      store_.collect();
      std::unique_lock lock{*cache};
      if (cache->place_at(was.address, request, block)) return;
      const bool may_come_free = cache->usage().pending != 0;
      lock.unlock();
      if (may_come_free) outstanding = store_.outstanding(false);
    }
    if (!wait(std::move(outstanding), Until::any, end)) {
      fail(ErrorCode::invalid_value, "cannot restore the {} bytes at {:#x}: some are in use",
           request.size, was.address);
    }
  }
}

void PoolCore::fence_frees() {
  const Locked locked{*this};
  for (StreamCache* cache : store_.caches().in_use()) {
    if (cache->is_pinned()) continue;
    std::unique_lock lock{*cache};
    const Stamp newest = cache->heap().newest();
    lock.unlock();
    cache->timeline()->poll(newest);
  }
}

void PoolCore::end_captures(const PinPtr& pin) {
  const Locked locked{*this};
  store_.forget_graphs(pin->scope);
}

}  // namespace millpond::detail
