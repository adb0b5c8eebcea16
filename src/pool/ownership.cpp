// Who has a block.
#include "pool/ownership.hpp"

#include "base/text.hpp"

namespace millpond::detail {

CachePtr Ownership::home_of(const BlockRef& block) const {
  const CacheDirectory& caches = store_.caches();
  // The cache in which this thread last found a block usually spares the address map's lock.
  thread_local Index last = 0;
  CachePtr cache = caches.at(block.by_address() ? last : block.cache);
  if (cache && cache->holds(block)) return cache;
  const auto owner = block.by_address() ? AddressMap::find(block.address) : std::nullopt;
  if (!owner || owner->store != &store_) return nullptr;
  cache = caches.at(last = owner->cache);
  return cache && cache->holds(block) ? cache : nullptr;
}

std::optional<Ownership::Found> Ownership::find(Address address, Index cache, Match match) const {
  bool is_whole = store_.backing().ends_with_context();
  if (const CachePtr home = store_.caches().at(cache)) {
    const std::lock_guard lock{*home};
    is_whole = is_whole || home->rules().shareable;
    const Record* record = home->record_of({address});
    if (record == nullptr && match == Match::inside) record = home->record_around(address);
    if (record != nullptr) {
      return Found{
          record->address, record->size(),   std::uint64_t{cache + 1} << 32U | record->serial,
          is_whole,        home->timeline(), home->rules().on_host};
    }
  }
  // Memory from cuMemAlloc went with its context, and the driver may have given the address out
  // again.
  return is_whole && binding_.has_gone() ? std::nullopt : std::optional{Found{}};
}

void Ownership::reject(const BlockRef& block, const char* action) const {
  const Address address = block.address;
  const auto owner = AddressMap::find(address);
  const bool ours = owner && owner->store == &store_;
  const Index index = block.by_address() && ours ? owner->cache : block.cache;
  if (const CachePtr cache = store_.caches().at(index)) {
    const std::lock_guard lock{*cache};
    if (cache->is_abandoned()) return;
    if (cache->record_of(block) != nullptr) {
      fail(ErrorCode::invalid_value, "cannot {} {:#x}: a buffer or a lease owns it", action,
           address);
    }
    const Records& records = cache->heap().records();
    for (Index i = 0; block.by_address() && i < records.capacity(); ++i) {
      const Record& record = records[i];
      if (record.is_live() && record.address < address &&
          address < record.address + record.size()) {
        fail(ErrorCode::invalid_value, "cannot {} {:#x}: it is {} bytes into the block at {:#x}",
             action, address, address - record.address, record.address);
      }
    }
  }
  fail(ErrorCode::invalid_value, "cannot {} {:#x}: {}", action, address,
       ours ? "it was already freed" : "it is not from this pool, or was freed and trimmed");
}

void Ownership::leak(const BlockRef& block, std::shared_ptr<void> token) {
  require_original_process();
  store_.caches().at(block.cache)->leak(block, std::move(token));
}

std::optional<Ownership::Adopted> Ownership::adopt(Address address, const KeepAlive& pool) {
  const StoreLock lock{store_, Turn::none};
  const CachePtr home = home_of({address});
  if (!home) return std::nullopt;
  std::shared_ptr<void> token;
  const auto block = home->adopt(address, token);
  if (!block) {
    fail(ErrorCode::invalid_value, "cannot take {:#x}: a buffer or a lease owns it", address);
  }
  if (orphaned_) home->keep_for_buffers(pool);
  const bool streamless = !token && kind_of(home->key().stream) == KeyKind::none;
  return Adopted{*block, streamless ? nullptr : home->timeline(), std::move(token)};
}

void Ownership::keep_for_buffers(const KeepAlive& pool) noexcept {
  const StoreLock lock{store_, Turn::none};
  orphaned_ = true;
  for (StreamCache* cache : store_.caches().all()) cache->keep_for_buffers(pool);
}

void Ownership::keep_for_capture(const BlockRef& block, CUstream stream) {
  const Capture capture = capture_of(stream);
  const RelaxedCaptureMode relaxed;
  const CachePtr home = store_.caches().at(block.cache);
  const ScopePtr scope = home->scope();
  if (scope && scope->is_only_for(capture)) return;
  if (scope && !scope->rules().one_graph) {
    // A private pool's blocks may be reused under its graphs, which run one after another.
    Scope::keep_for(scope, capture);
  } else {
    home->add_graph(block, store_.scopes().of_graph(capture));
  }
}

}  // namespace millpond::detail
