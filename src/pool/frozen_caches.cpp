// Taking a region's pages, and giving it others.
#include "pool/frozen_caches.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "pool/loan.hpp"
#include "pool/miss.hpp"
#include "store/region_pages.hpp"
#include "store/tidy.hpp"

namespace millpond::detail {
namespace {

// A copy's call takes as long as this many bytes do, so smaller gaps between blocks are copied too.
constexpr Bytes kSmallestGapSkipped = 128 * kKiB;

/// Needs the cache's lock. A freed block that has not come back counts: a graph may still use it.
void list_blocks(StreamCache& cache, bool has_served_a_graph, std::vector<Range>& blocks) {
  // torch.compile frees a graph's outputs, and gives the program tensors that point at those bytes.
  if (cache.rules().restorable && has_served_a_graph) {
    for (const Range& run : cache.heap().extents().runs()) blocks.push_back(run);
    return;
  }
  const Records& records = cache.heap().records();
  for (Index index = 0; index < records.capacity(); ++index) {
    const Record& record = records[index];
    if (record.is_live_or_pending())
      blocks.push_back({record.address, record.address + record.size()});
  }
}

/// The parts of `blocks` that lie in `pages`. Both are merged and in order.
std::vector<Range> bytes_to_copy(const std::vector<Range>& blocks,
                                 const std::vector<Range>& pages) {
  std::vector<Range> copies;
  for (const Range& run : pages) {
    auto block = std::ranges::upper_bound(blocks, run.begin, {}, &Range::end);
    for (bool is_first = true; block != blocks.end() && block->begin < run.end; ++block) {
      const Range part{std::max(block->begin, run.begin), std::min(block->end, run.end)};
      if (std::exchange(is_first, false) || part.begin - copies.back().end >= kSmallestGapSkipped)
        copies.push_back(part);
      copies.back().end = part.end;
    }
  }
  return copies;
}

}  // namespace

FrozenCaches::FrozenCaches(RegionCore::Part& part, MarkPtr region)
    : part_{part}, region_{std::move(region)} {
  const StoreLock lock{pool_.store(), Turn::exclusive};
  for (StreamCache* cache : lock->caches().all()) {
    if (cache->pause().region == region_) caches_.push_back(cache->shared_from_this());
  }
  for (const CachePtr& cache : caches_) {
    const std::lock_guard cache_lock{*cache};
    cache->set_busy(true);
  }
}

FrozenCaches::~FrozenCaches() {
  const StoreLock lock{pool_.store(), Turn::none};
  for (const CachePtr& cache : caches_) {
    const std::lock_guard cache_lock{*cache};
    cache->set_busy(false);
    // A miss may have found nothing to take meanwhile, and taken the cache off its lists.
    cache->wake();
    cache->listing().lending.join_front(lock->roster().lenders);
  }
}

bool FrozenCaches::has_open_loan() const {
  return std::ranges::any_of(caches_, [](const CachePtr& cache) {
    const std::lock_guard lock{*cache};
    return cache->has_open_loan();
  });
}

std::vector<Range> FrozenCaches::choose_pages() {
  Store& store = pool_.store();
  // A page that was moved here keeps its old address, and so its memory, until a fence is seen to
  // pass.
  Outstanding aliases;
  StoreLock{store, Turn::none}->aliases().list_all(aliases.tickets, true);
  wait_for(std::move(aliases), Until::all, allowing_a_release(pool_.deadline()));

  std::vector<Range> blocks;
  {
    StoreLock lock{store, Turn::exclusive};
    collect_ranges(lock, kAll);
    for (const CachePtr& cache : caches_) {
      collect_blocks(lock, *cache, kAll);
      const ScopePtr scope = cache->scope();
      const std::lock_guard cache_lock{*cache};
      for (const Range& run : cache->heap().extents().runs())
        store.backing().list_pages(run, pages_);
      list_blocks(*cache, scope && scope->has_served_a_graph(), blocks);
    }
  }
  return bytes_to_copy(merged(std::move(blocks)), merged({pages_.begin(), pages_.end()}));
}

void FrozenCaches::take_pages(CopyStream* stream) noexcept {
  if (caches_.empty()) return;
  Store& store = pool_.store();
  const std::size_t wanted = pages_.size();
  StoreLock lock{store, Turn::shared};
  const Observer::Report report{pool_.observer(), lock};
  std::unique_ptr<Work> work;
  try {
    work = store.backing().begin_pausing(pages_, [this, stream](const auto& release) {
      for (const Range& page : pages_) {
        if (stream != nullptr) stream->wait_below(page.end);
        release(page);
      }
    });
    lock.run(*work);
  } catch (const std::bad_alloc&) {
    pages_.clear();
  }
  // Held falls and the blocks leave live in one hold of the lock, so no reading sees a step
  // between.
  store.read();
  if (work) lock.commit(*work);
  if (pages_.size() != wanted)
    warn_noexcept("a paused region keeps pages that could not be released");
  for (const CachePtr& cache : caches_) {
    const std::lock_guard cache_lock{*cache};
    cache->set_paused(true);
  }
  while (!pages_.empty()) {
    const Range page = *pages_.begin();
    const CachePtr home =
        store.caches().at(AddressMap::find(page.begin).value_or(AddressMap::Owner{}).cache);
    const std::lock_guard cache_lock{*home};
    home->pause().absent.insert(pages_.extract(pages_.begin()));
    home->pause().absent_bytes += page.size();
  }
  // Otherwise the paused bytes would license the rest of the pool to grow by as much.
  store.budget().slack().forget(store.read());
}

Bytes FrozenCaches::paused_bytes() const {
  Bytes bytes = 0;
  for (const CachePtr& cache : caches_) {
    const std::lock_guard lock{*cache};
    bytes += cache->usage().live;
  }
  return bytes;
}

void FrozenCaches::refill() {
  if (caches_.empty()) return;
  const ContextPtr context = pool_.binding().context();
  Bytes lacking = 0;
  const auto attempt = [&](Outstanding& outstanding) {
    // What other misses have in hand looks like no room, so only the exclusive turn may fail.
    Outcome outcome = Outcome::device_full;
    for (const Turn turn : {Turn::shared, Turn::exclusive}) {
      if (outcome == Outcome::served) break;
      StoreLock lock{pool_.store(), turn};
      const Observer::Report report{pool_.observer(), lock};
      outcome = try_refill(lock, context, outstanding, lacking);
    }
    return outcome;
  };
  const Outcome outcome =
      pool_.allocations().persist(paused_bytes(), Allocations::Patience::max_wait, attempt);
  if (outcome == Outcome::served) return;
  throw OutOfMemory{text("region {} stays paused: {}", quote(region_->name),
                         pool_.observer().note_failure(lacking, outcome))};
}

Plan FrozenCaches::plan_refill(Store& store, RangeSet& idle) const {
  std::set<Range> pages;
  for (const Range& range : store.free().shared.ranges()) store.backing().list_pages(range, pages);
  std::multimap<Bytes, Range> by_size;
  for (const Range& page : pages) by_size.emplace(page.size(), page);
  Plan plan;
  for (const CachePtr& cache : caches_) {
    // Each keeps its size, since blocks were placed by where the pages end.
    for (const Range& target : cache->pause().absent) {
      const auto source = by_size.extract(target.size());
      plan.steps.push_back({target, source ? source.mapped() : Range{}});
      plan.created_bytes += source ? 0 : target.size();
      if (!source) continue;
      RangeSet taken = store.free().shared.take(source.mapped());
      idle.merge(taken);
    }
  }
  return plan;
}

Outcome FrozenCaches::try_refill(StoreLock& lock, const ContextPtr& context,
                                 Outstanding& outstanding, Bytes& lacking) {
  Store& store = *lock;
  Budget& budget = store.budget();
  drain(lock, nullptr, Fences::first, outstanding);
  for (const CachePtr& cache : caches_) {
    free_absent_forsaken(*cache);
    const std::lock_guard cache_lock{*cache};
    give_up_idle_pages(store, *cache);
  }
  RangeSet idle;
  const auto put_back = [&store](RangeSet* pages) { store.free().shared.merge(*pages); };
  const std::unique_ptr<RangeSet, decltype(put_back)> unless_used{&idle, put_back};
  const Plan plan = plan_refill(store, idle);
  lacking = plan.created_bytes + idle.bytes();

  // The idle pages that are left have the wrong sizes, and are traded for new ones.
  lock.look_at_device(*context);
  const Bytes past_slack =
      budget.slack().overshoot(store.read(), paused_bytes(), plan.created_bytes);
  store.release(std::max(std::min(plan.created_bytes, past_slack),
                         excess(plan.created_bytes, budget.room(store.counters().held))));
  const Bytes held = store.counters().held;
  lock.clear();
  if (store.counters().held < held) lock.look_at_device(*context);
  const Bytes room = budget.room(store.counters().held);
  list_pending_ranges(store, Fences::first, outstanding);
  if (plan.created_bytes > room) return what_is_short(store, room);
  try {
    map_and_restore(lock, context, plan);
  } catch (const Error& error) {
    if (error.driver_status() != CUDA_ERROR_OUT_OF_MEMORY) throw;
    // The driver may refuse what it calls free. The next try has all that we could give it.
    store.release(kUnlimited);
    lock.clear();
    return Outcome::device_full;
  }
  idle = {};
  try {
    lock.clear();                    // The moved pages' old addresses.
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): they stay listed.
  }
  return Outcome::served;
}

void FrozenCaches::map_and_restore(StoreLock& lock, const ContextPtr& context, const Plan& plan) {
  const Budget::Claim claim{lock->budget(), plan.created_bytes};
  const std::unique_ptr<Work> work = lock->backing().begin_refilling(plan, [&](const auto& map) {
    // Each page's copy runs while the next is mapped. If one fails, the stream ends before they go.
    std::optional<CopyStream> stream;
    if (!part_.saved.empty()) stream.emplace(context);
    for (const Plan::Step& step : plan.steps) {
      map(step.target);
      if (stream) part_.saved.restore(step.target, *stream);
    }
    if (stream) stream->finish();
  });
  lock.run(*work);

  lock->read();
  lock.commit(*work);
  for (const CachePtr& cache : caches_) {
    const std::lock_guard cache_lock{*cache};
    pages_.merge(cache->pause().absent);
    cache->pause().absent_bytes = 0;
    cache->set_paused(false);
  }
  lock->read();
}

}  // namespace millpond::detail
