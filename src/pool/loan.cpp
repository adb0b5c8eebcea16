// Opening a loan.
#include "pool/loan.hpp"

#include "base/text.hpp"

namespace millpond::detail {
namespace {

void require_on_device(StreamCache& home, Address block) {
  if (home.pause().is_frozen())
    fail(ErrorCode::invalid_value, "cannot lend {:#x}: its region is paused", block);
  if (home.rules().on_host)
    fail(ErrorCode::not_supported, "cannot lend {:#x}: it overflowed to host memory", block);
}

bool is_absent(const std::set<Range>& absent, const Record& block) {
  Address at = block.address;
  auto page = absent.upper_bound({at});
  if (page != absent.begin()) --page;
  for (; page != absent.end() && page->begin <= at && at < block.address + block.size(); ++page)
    raise_to(at, page->end);
  return at >= block.address + block.size();
}

}  // namespace

Lendable lendable(PoolCore& pool, const BlockRef& block) {
  require_original_process();
  const CachePtr home = pool.ownership().home_of(block);
  Lendable found{home, block, {}};
  bool is_whole = pool.settings().backing == BackingKind::direct;
  {
    const StoreLock lock{pool.store(), Turn::none};
    std::unique_lock<StreamCache> cache_lock;
    if (home) cache_lock = std::unique_lock{*home};
    const Record* record = home ? home->record_of(block) : nullptr;
    if (record == nullptr) {
      fail(ErrorCode::invalid_value, "cannot lend {:#x}: no live block of this pool starts there",
           block.address);
    }
    require_on_device(*home, block.address);
    found.block = {block.address, home->index(),
                   static_cast<Index>(record - &home->heap().records()[0]), record->serial};
    is_whole = is_whole || home->rules().shareable;
    if (!is_whole && !lock->backing().exports_pages()) {
      fail(ErrorCode::not_supported,
           "cannot lend {:#x}: other processes cannot map memory from backing={} here; use {}",
           block.address, name_of(pool.settings().backing),
           pool.settings().backing == BackingKind::vmm ? "backing=direct" : "vmm or direct");
    }
  }
  if (!is_whole) return found;
  const RelaxedCaptureMode relaxed;
  const ContextScope scope{pool.binding().context()->handle()};
  CUdeviceptr start = 0;
  check(api().cuMemGetAddressRange(&start, nullptr, block.address), "cuMemGetAddressRange");
  check(api().cuIpcGetMemHandle(&found.whole.emplace().handle, start), "cuIpcGetMemHandle");
  found.whole->offset = block.address - start;
  return found;
}

Loan::Loan(PoolCore& pool, const BlockRef& block) : scope_{pool.store().scopes().make_loan()} {
  const StoreLock lock{pool.store(), Turn::none};
  lock->read();  // Otherwise a pool that only has hits would never hear that earlier loans ended.
  const CachePtr home = lock->caches().at(block.cache);
  bool is_shareable = false;
  if (home) {
    const std::lock_guard cache_lock{*home};
    const Record* record = home->record_of(block);
    if (record != nullptr) require_on_device(*home, block.address);
    if (record != nullptr) bytes_ = {record->address, record->address + record->size()};
    is_shareable = home->rules().shareable;
  }
  std::vector<HeldPage> pages;
  if (bytes_.size() != 0 && !is_shareable) pages = lock->backing().pages_under(bytes_);
  // A shareable block is never reused anyway.
  if (bytes_.size() == 0 || !home->add_graph(block, scope_, is_shareable ? nullptr : was_returned_))
    fail(ErrorCode::invalid_value, "its owner has freed the block");
  pages_ = std::move(pages);
}

void free_absent_forsaken(StreamCache& cache) noexcept {
  std::unique_lock lock{cache};
  PendingBlocks& pending = cache.pending();
  for (auto next = pending.forsaken().begin(); next != pending.forsaken().end();) {
    const auto block = next++;
    if (is_absent(cache.pause().absent, cache.heap().records()[block->record]))
      pending.take_forsaken(block, pending.ready());
  }
  lock.unlock();
  cache.advance_pending({});  // Settles those that are ready.
}

}  // namespace millpond::detail
