// Growing and shrinking a block in place.
#include "pool/growable.hpp"

namespace millpond::detail {
namespace {

// Addresses cost nothing but are not endless. A block that outgrows its own takes its pages along.
constexpr Bytes kMostGrowthInPlace = 16;

/// Empty if the block cannot be growable.
std::optional<Growable> new_growable(PoolCore& pool, Bytes size, const Caller& stream) {
  const Attachment* attached = stream.attachment();
  if (attached != nullptr) require_alive(*attached->context());
  if (pool.settings().backing != BackingKind::vmm || pool.settings().debug ||
      size > Bins::kLargest ||
      !(attached != nullptr ? attached->is_ordinary() : stream.is_bare())) {
    return std::nullopt;
  }
  const Bytes most = excess(pool.store().budget().ceiling(), size);
  return Growable{{}, size, std::min(size * (kMostGrowthInPlace - 1), most)};
}

/// False if the caller should make an ordinary block instead. Throws if that could not help.
bool grow(PoolCore& pool, const Order& order) {
  Allocations& allocations = pool.allocations();
  const Block& block = order.want.block;
  for (;;) {
    const Outcome outcome = allocations.serve(order, Allocations::Patience::max_wait);
    // A new block may yet fit among other blocks' pages. A copy would need more than growth does.
    if (outcome == Outcome::served || outcome == Outcome::no_addresses || !block) {
      return outcome == Outcome::served;
    }
    const Bytes added = order.want.request.size - block.size();
    if (allocations.ask_handler(added)) continue;
    // Growth takes whole pages, but the rest of a large one may have room for a copy.
    if (pool.observer().stats().cached_bytes >= order.want.request.size) return false;
    if (pool.settings().overflow.bytes != 0 && !order.scope)
      return false;  // The copy may go there.
    pool.observer().fail_out_of_memory(order, added, outcome);
  }
}

}  // namespace

bool try_make_unused(PoolCore& pool, Block& block, Bytes size, const Attachment& stream) {
  const Caller caller{stream};
  const std::optional<Growable> growable = new_growable(pool, size, caller);
  if (!growable) return false;
  const Order order = pool.allocations().prepare(
      {{size, kGrain}, Holder::growable, block, &*growable, true}, caller, nullptr);
  {
    // So that what the stream has finished with counts as passed.
    const RelaxedCaptureMode relaxed;
    order.timeline->poll(order.timeline->now());
  }
  return pool.allocations().serve(order, Allocations::Patience::none) == Outcome::served;
}

bool try_resize(PoolCore& pool, Block& block, Bytes size, const Caller& stream) {
  const std::optional<Growable> fresh = new_growable(pool, size, stream);
  if (!fresh) return false;
  Growable growable = *fresh;
  Store& store = pool.store();
  ScopeId scope = kMainScope;
  if (block) {
    const StoreLock lock{store, Turn::none};
    const CachePtr home = store.caches().at(Access::ref(block).cache);
    const std::lock_guard cache_lock{*home};
    if (home->pause().is_frozen()) home->pause().region->require_open();
    scope = home->key().scope;
    const Record& record = *home->record_of(Access::ref(block));
    const Range present = growable.present = home->heap().extents().range(record.node);
    // Only its own stream's fence would guard the addresses or the bytes that it leaves.
    growable.may_relocate = record.life == Life::live;
    if (size <= present.size()) {
      const Address end = size < block.size()
                              ? store.backing().page_around(present.begin + size - 1).end
                              : present.end;
      if (end != present.end && !growable.may_relocate) return false;
      home->seat(present.part(present.begin, end), size, block);
      if (end != present.end) store.backing().drop_spare(present.end);
      return true;
    }
  }
  const Order order = pool.allocations().prepare(
      {{size, kGrain}, Holder::growable, block, &growable}, stream, nullptr);
  // Its pages belong to its scope. Across a region's border it is a new block, with a copy.
  if (block && order.key.scope != scope) return false;
  return grow(pool, order);
}

}  // namespace millpond::detail
