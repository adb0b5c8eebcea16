// Reading a store, and taking bytes into it and out of it.
#include "store/store.hpp"

#include <algorithm>

#include "backing/segments.hpp"
#include "placement/invariant.hpp"
#include "store/region_pages.hpp"

namespace millpond::detail {

Store::Store(std::unique_ptr<Backing> backing, const ContextPtr& context, const Settings& settings,
             TraceSink trace)
    : caches_{backing->carving(), std::move(trace), settings.debug, settings.outputs.has_sites()},
      backing_{std::move(backing)},
      shareable_{make_direct_backing(context)},
      overflow_{make_overflow_backing(context->device())},
      inspector_{settings.debug, context},
      budget_{settings} {
  if (!backing_->holes().empty()) AddressMap::assign(backing_->holes().front(), {this});
}

BackingCounters Store::counters() const noexcept {
  const BackingCounters& a = backing_->counters();
  const BackingCounters& b = shareable_->counters();
  return {a.held + b.held,           a.leaving + b.leaving,
          a.addresses + b.addresses, a.created_bytes + b.created_bytes,
          a.created + b.created,     a.moved,
          a.released + b.released};
}

std::vector<Range> Store::backed_ranges() const {
  std::vector<Range> ranges = backing_->ranges();
  for (const Range& range : shareable_->ranges()) ranges.push_back(range);
  return merged(std::move(ranges));
}

void Store::note_ended_scopes() noexcept {
  for (const auto& [scope, caches] : scopes_->take_ended()) {
    for (const Index index : caches) {
      const CachePtr cache = caches_.at(index);
      if (!cache || !cache->timeline()) continue;
      cache->note_end_of(scope);
      cache->listing().lending.join_front(roster_.lenders);
    }
  }
}

template <typename Visit>
void Store::take_reading(Visit visit) noexcept {
  note_ended_scopes();
  ledger_.begin_reading();
  roster_.read(caches_.commons(), [&](StreamCache& cache) {
    const bool changed = cache.count(ledger_);
    visit(cache);
    return changed;
  });
  ledger_.count_withheld(free_.withheld.bytes());
  const BackingCounters backing = counters();
  budget_.slack().note_window(
      ledger_.end_reading(backing, caches_.commons().pending.most.exchange(0)));
  least_outside_ = std::min(least_outside_, backing.held - ledger_.owned_bytes());
}

const Stats& Store::read() noexcept {
  take_reading([](StreamCache& /*cache*/) {});
  return ledger_.stats();
}

const Stats& Store::read_all(const std::function<void(StreamCache&)>& visit) {
  for (StreamCache* cache : caches_.all()) {
    const std::lock_guard lock{*cache};
    cache->wake();
  }
  std::exception_ptr failure;
  take_reading([&](StreamCache& cache) {
    try {
      visit(cache);
    } catch (...) {
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
  return ledger_.stats();
}

void Store::take_from(StreamCache& cache, const FreeExtent& extent, Range part) {
  RangeSet taken{part};
  RangeSet& list = free_.list_for({cache.timeline(), extent.stamp});
  cache.give_up(extent.node, part);
  list.merge(taken);
  // A segment's entry goes with it. Until then, after a reset, it may be another pool's.
  if (!backing_->ends_with_context()) AddressMap::disown(part, *this);
}

Bytes Store::release(Bytes bytes) {
  Bytes released = 0;
  // The smallest ranges go first, which leaves those that are most use as they are.
  for (const Zone zone : {Zone::coarse, Zone::fine}) {
    free_.visit_idle(*backing_, zone, [&](Range idle) {
      if (released >= bytes) return false;
      released += backing_->release(idle, bytes - released, free_.shared);
      if (backing_->kind() != BackingKind::vmm) AddressMap::forget(idle, *this);
      return true;
    });
  }
  return released;
}

void Store::forget_lost_memory(std::vector<StreamCache::UsersByRecord>& leftovers) {
  const bool all = backing_->ends_with_context();
  const std::vector<Range> segments = all ? backed_ranges() : shareable_->ranges();
  leftovers.reserve(caches_.all().size());
  read();
  for (StreamCache* cache : caches_.all()) {
    if (all || cache->rules().shareable) leftovers.push_back(caches_.abandon(*cache));
  }
  for (const Range& segment : segments) AddressMap::forget(segment, *this);
  shareable_->forget_memory();
  if (!all) return;
  backing_->forget_memory();
  free_ = {};
}

void Store::validate() {
  std::vector<Range> ranges = free_.ranges();
  for (const Range& range : free_.withheld.ranges()) ranges.push_back(range);
  Bytes owned = free_.withheld.bytes();
  Bytes pending = 0;
  Bytes on_host = overflow_->counters().leaving;
  read_all([&](StreamCache& cache) {
    cache.validate();
    owned += cache.resident_bytes();
    if (!cache.is_aside()) pending += cache.usage().pending - cache.usage().parked.now;
    for (const Range& run : resident_runs(cache)) ranges.push_back(run);
    if (cache.rules().on_host) on_host += cache.heap().extents().owned_bytes();
    for (const Range& run : cache.heap().extents().runs()) {
      const AddressMap::Owner owner{this, cache.index()};
      invariant(AddressMap::find(run.begin) == owner && AddressMap::find(run.end - 1) == owner,
                "the address map knows each cache's runs");
    }
  });
  invariant(owned == ledger_.owned_bytes() && pending == ledger_.stats().pending_bytes,
            "the ledger has every cache's bytes");
  invariant(on_host == overflow_->counters().held, "every host page is a block's, or leaving");
  Bytes listed = counters().leaving;
  for (const Range& range : ranges) listed += range.size();
  invariant(listed == counters().held && merged(ranges) == backed_ranges(),
            "every backed byte is in exactly one place");
}

}  // namespace millpond::detail
