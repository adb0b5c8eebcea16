// Where a miss looks for memory, and in what order.
#include "pool/miss.hpp"

#include <algorithm>

#include "millpond/error.hpp"
#include "placement/invariant.hpp"
#include "pool/remap.hpp"
#include "store/forsaken.hpp"
#include "store/lenders.hpp"
#include "store/region_pages.hpp"
#include "store/tidy.hpp"

namespace millpond::detail {
namespace {

// With this much room to spare, no backing's rounding can make a request fail.
constexpr Bytes kLargestStep = 32 * kMiB;
// Sleeping caches keep their slabs until the pool would pass its slack by this much. Otherwise
// streams that take turns with small blocks would pass one region round for ever.
constexpr Bytes kLeftToKeepers = 16 * kMiB;

CachePtr open_cache(Store& store, const Order& order) {
  // A pause closes its region and then takes the exclusive turn, so it waits for a miss that is
  // past this.
  if (order.scope && order.scope->has_region()) {
    if (const MarkPtr region = order.scope->region()) region->require_open();
  }
  if (CachePtr cache = store.caches().find(order.key)) return cache;
  CachePtr cache = store.caches().open(order.key, order.timeline, order.scope);
  cache->listing().quiet_readings = 0;
  cache->listing().activity.join_back(store.roster().awake);
  return cache;
}

}  // namespace

Miss::Miss(StoreLock& lock, const DriverContext& context, const Order& order)
    : lock_{lock},
      context_{context},
      want_{order.want},
      keep_{open_cache(*lock, order)},
      added_{want_.request.size - (want_.growable != nullptr ? want_.growable->present.size() : 0)},
      search_{cache_.rules().shareable
                  ? Request{align_up(added_, kGrain)}
                  : cache_.heap().shortfall({added_, want_.request.alignment})} {
  if (order.capture != 0) cache_.enter_capture(order.key, order.capture);
  ++cache_.listing().misses;
}

bool Miss::wants_whole_pages() const noexcept {
  return cache_.rules().whole_pages && store_.backing().granule() != 0 && !anywhere_;
}

Zone Miss::zone_for_block() const noexcept {
  if (want_.growable != nullptr && want_.block) return want_.growable->present.zone();
  return store_.budget().has_two_zones(store_.backing().granule()) ? search_.need.zone()
                                                                   : Zone::fine;
}

Bytes Miss::overshoot(Bytes created) const noexcept {
  return store_.budget().slack().overshoot(store_.ledger().stats(), added_, created);
}

Outcome Miss::serve() {
  // The size of pages, and so the zone, depends on how much room other processes leave.
  if (store_.budget().is_stale()) lock_.look_at_device(context_);
  store_.read();
  collect_blocks(lock_, cache_, kSome);
  collect_ranges(lock_, kSome);
  undrain(store_, cache_);
  if (from_own()) return Outcome::served;
  tidy_keepers(lock_);
  release_newly_forsaken(lock_);
  return from_shared() || from_lenders() ? Outcome::served : from_backing();
}

Bytes Miss::largest_now() {
  lock_.look_at_device(context_);
  if (search_.need.padded_size() + kLargestStep <= store_.budget().room(store_.counters().held))
    return want_.request.size;
  Outstanding ignored;
  drain(lock_, nullptr, Fences::first, ignored);
  undrain(store_, cache_);
  lock_.look_at_device(context_);
  return largest_request(store_, cache_, want_.request,
                         store_.budget().room(store_.counters().held));
}

bool Miss::could_succeed_later() const noexcept {
  const Stats& stats = store_.read();
  const Bytes own = cache_.is_pinned() || has_forsaken(store_) ? stats.pinned_bytes : 0;
  return excess(added_, room_) <= stats.cached_bytes + stats.pending_bytes + own;
}

Outcome Miss::serve_at_any_cost(Outstanding& outstanding) {
  search_.breadth = kAll;
  drain(lock_, &cache_, Fences::first, outstanding);
  undrain(store_, cache_);  // Its stream's other caches, such as a dead graph's, are now its own.
  Outcome outcome = from_own() || from_shared() ? Outcome::served : from_backing();
  if (outcome == Outcome::served) return outcome;

  // What is idle has the wrong shape. It can be released only once its own fence has passed too.
  drain(lock_, nullptr, Fences::first, outstanding);
  list_pending_ranges(store_, Fences::first, outstanding);
  outcome = by_trading(outcome);
  if (outcome == Outcome::served || from_anywhere(outstanding)) return Outcome::served;
  dismiss(store_, {keep_});
  list_pending_ranges(store_, Fences::first, outstanding);
  return outcome;
}

Outcome Miss::by_trading(Outcome outcome) {
  const auto lacking = [this] { return excess(search_.need.padded_size(), room_); };
  const auto is_hopeless = [&] {
    return lacking() > store_.free().shared.bytes() && outcome != Outcome::no_addresses;
  };
  if (is_hopeless()) {
    // A release may have finished since room_ was worked out, so this looks again.
    outcome = from_backing();
    if (outcome == Outcome::served || is_hopeless()) return outcome;
  }
  if (from_shared()) return Outcome::served;
  for (const Bytes bytes : {lacking() + Buddy::kLargestRegion, kUnlimited}) {
    store_.release(excess(bytes, store_.counters().leaving));
    lock_.clear();
    outcome = from_backing();
    if (outcome == Outcome::served || store_.backing().pending_release().valid()) break;
  }
  return outcome;
}

bool Miss::from_anywhere(Outstanding& outstanding) {
  if (store_.backing().granule() == 0 || want_.block || cache_.rules().shareable) return false;
  anywhere_ = true;
  search_.need = cache_.heap().shortfall({added_, want_.request.alignment}, true);
  undrain(store_, cache_);
  if (from_own() || from_shared()) return true;
  for (const Zone zone : kZones) {
    search_.zone = zone;
    if (from_backing() == Outcome::served) return true;
  }
  return want_.growable == nullptr && take_from_between_blocks(store_, search_.need, outstanding) &&
         from_shared();
}

bool Miss::from_own() {
  if (want_.growable != nullptr) {
    if (!anywhere_) search_.zone = zone_for_block();
    return remap(Terms{}, false) == Step::served;
  }
  const std::lock_guard lock{cache_};
  if (place()) return true;
  cache_.heap().shed();
  return place();
}

bool Miss::from_shared() {
  if (want_.growable != nullptr || cache_.rules().shareable || wants_whole_pages()) return false;
  const Request& need = search_.need;
  const Bytes largest =
      cache_.heap().carving() == Carving::whole ? need.largest_whole() : kUnlimited;
  RangeSet& shared = store_.free().shared;
  const Zone zone = zone_for_block();
  std::optional<Range> range = shared.best_fit(need, zone, largest);
  if (!range && anywhere_)
    range = shared.best_fit(need, zone == Zone::fine ? Zone::coarse : Zone::fine);
  if (!range) return false;

  // A stream that has shown an appetite takes a little more, to spare it a miss for each slab.
  const Bytes appetite = std::min(cache_.heap().extents().owned_bytes(), Buddy::kLargestRegion);
  const Range kept = part_to_keep(*range, cache_.keeps_apart() ? 0 : excess(appetite, need.size));
  AddressMap::assign(kept, {&store_, cache_.index()});
  const std::lock_guard lock{cache_};
  cache_.heap().reserve(1);
  shared.remove(kept);
  grant(kept, kPassed);
  return true;
}

bool Miss::from_lenders() {
  const bool may_borrow =
      want_.growable == nullptr && !wants_whole_pages() && !cache_.rules().shareable;
  for (Lenders lenders{lock_, cache_}; lenders.next_batch();) {
    if (from_shared()) return true;
    if (may_borrow && lenders.borrow(search_.need, zone_for_block()) && from_shared()) return true;
    lenders.reclaim(search_.need.size);
    if (from_shared()) return true;
  }
  lock_.clear();  // Shareable blocks may have come free.
  return false;
}

Outcome Miss::from_backing() {
  const Budget& budget = store_.budget();
  bool heeds_device = budget.must_look_before(search_.need.size);
  if (heeds_device) lock_.look_at_device(context_);
  if (!anywhere_) search_.zone = zone_for_block();

  for (int refusals = 0;;) {
    const Stats& stats = store_.read();
    room_ = heeds_device ? budget.room(stats.held_bytes) : budget.under_limit(stats.held_bytes);
    // The driver may refuse even what it calls free. Then only moves are left.
    if (refusals == 2) room_ = 0;
    try {
      const Step step = remap(budget.terms(stats, added_, room_), true);
      if (step == Step::served) return Outcome::served;
      if (step == Step::no_memory) break;
      if (step == Step::no_addresses && !find_addresses()) return Outcome::no_addresses;
      if (step == Step::look_again && from_further_away()) return Outcome::served;
    } catch (const Error& error) {
      if (error.driver_status() != CUDA_ERROR_OUT_OF_MEMORY) throw;
      if (++refusals == 3) return Outcome::device_full;
      heeds_device = true;
      lock_.look_at_device(context_);
    }
  }
  return what_is_short(store_, room_);
}

Outcome what_is_short(Store& store, Bytes room) noexcept {
  const bool at_limit = room >= store.budget().under_limit(store.counters().held);
  return at_limit ? Outcome::at_limit : Outcome::device_full;
}

bool Miss::find_addresses() {
  const Growable* growable = want_.growable;
  if (want_.block && !growable->may_relocate) return false;
  Backing& backing = store_.backing();
  // A growable block's size and spare addresses are each rounded up to a page.
  const Bytes least = growable != nullptr
                          ? align_up(growable->size, backing.granule()) + growable->spare
                          : search_.need.padded_size();
  if (backing.holes().largest(search_.zone, 1).empty() &&
      backing.share_addresses(least, search_.zone))
    return true;
  // Only in the exclusive turn, so that threads which miss together make one reservation.
  if (!lock_.is_exclusive()) return false;
  if (auto work = backing.begin_reserving(least, search_.zone)) {
    lock_.run(*work);
    try {
      AddressMap::assign(work->result(), {&store_});
    } catch (const std::bad_alloc&) {
      lock_.unlocked([&] { work.reset(); });  // That frees the addresses, and touches nothing else.
      throw;
    }
    lock_.commit(*work);
    if (work->result().size() != 0) return true;
  }
  return backing.share_addresses(least, search_.zone);
}

Plan Miss::make_plan(const Terms& terms, bool may_move, Survey& found) {
  if (cache_.rules().shareable) return store_.shareable().plan(search_.need, {}, terms);
  const Backing& backing = store_.backing();
  if (backing.carving() == Carving::whole) return backing.plan(search_.need, {}, terms);
  search_.whole_pages = wants_whole_pages();
  search_.only_passed = want_.takes_only_passed;
  found = survey(store_, cache_, search_);
  if (!may_move) found.offers.movable.clear();
  // Pages that cross between the zones are soon wanted back, so the slack is spent first.
  if (overshoot(search_.need.size) == 0 && terms.room >= search_.need.size + kLargestStep) {
    std::erase_if(found.offers.movable, [&](Range range) { return range.zone() != search_.zone; });
  }
  return want_.growable != nullptr ? backing.plan_growable(*want_.growable, found.offers, terms)
                                   : backing.plan(search_.need, found.offers, terms);
}

/// Whether the plan creates pages, or fails, while some that it could have moved were not offered.
bool Miss::is_worth_looking_again(const Plan& plan, const Terms& terms) const noexcept {
  if (store_.backing().granule() == 0 || cache_.rules().shareable) return false;
  if (plan.shortage == Shortage::memory) return may_have_more_;
  if (plan.created_bytes <= terms.settling_room) return false;
  return may_have_more_ || (!keepers_dismissed_ && overshoot(plan.created_bytes) > kLeftToKeepers &&
                            !store_.roster().keepers.empty());
}

bool Miss::from_further_away() {
  if (may_have_more_) {
    shed_pageless_extents(lock_, cache_, search_.breadth);
    search_.breadth *= 2;
  } else {
    keepers_dismissed_ = true;
    dismiss_keepers(lock_);
  }
  return from_shared();
}

Miss::Step Miss::remap(const Terms& terms, bool may_move) {
  Backing& backing = cache_.rules().shareable ? store_.shareable() : store_.backing();
  std::optional<Remap> remap;  // Its end takes the cache's lock.
  Bytes to_trade = 0;
  {
    const std::lock_guard lock{cache_};
    Survey found;
    Plan plan = make_plan(terms, may_move, found);
    may_have_more_ = found.may_have_more;
    if (may_move && is_worth_looking_again(plan, terms)) return Step::look_again;
    if (plan.shortage == Shortage::memory) return Step::no_memory;
    if (plan.shortage == Shortage::addresses) return Step::no_addresses;
    if (backing.granule() != 0)
      to_trade = std::min(plan.created_bytes, overshoot(plan.created_bytes));
    remap.emplace(lock_, cache_, backing, std::move(plan)).reserve(found.own);
  }
  if (to_trade != 0) {
    // The plan has every idle page that it can use, so any that are left are of the wrong size.
    const std::uint64_t before = lock_.changes().released;
    trade(lock_, cache_, to_trade);
    store_.budget().slack().note_pages(0, 2 * (lock_.changes().released - before));
  }
  const Range result = remap->map();
  // A cache that keeps apart gets no more than it needs, unless the rest includes bytes of its own.
  const bool takes_least = cache_.keeps_apart() && !remap->uses_own_bytes() && !wants_whole_pages();
  const Range kept = takes_least ? part_to_keep(result, 0) : result;
  const bool relocates = want_.block && want_.block.device_ptr() != result.begin;
  remap->commit(kept, relocates, [&](Stamp stamp) { grant(kept, stamp); });
  remap.reset();
  try {
    if (lock_.changes().moved != 0) collect_ranges(lock_, kSome);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the block is served.
  }
  return Step::served;
}

/// The part of a free range that has the block and at most `extra` bytes more.
Range Miss::part_to_keep(Range range, Bytes extra) const noexcept {
  if (want_.growable != nullptr || cache_.heap().carving() == Carving::whole) return range;
  const Address begin = align_up(range.begin, search_.need.alignment);
  return range.part(begin, std::min(range.end, begin + search_.need.size + extra));
}

/// Needs the cache's lock, and its heap reserved.
void Miss::grant(Range range, Stamp stamp) {
  if (anywhere_) cache_.pause().may_share_pages = true;
  if (want_.growable != nullptr) {
    cache_.seat(range, want_.request.size, want_.block);
  } else if (cache_.rules().shareable) {
    cache_.seat_uncached(range, want_.request.size, want_.holder, want_.block);
  } else {
    // Another thread's look at the device may have changed the zones since we chose one.
    anywhere_ = anywhere_ || range.zone() != zone_for_block();
    cache_.receive(range, stamp);
    invariant(place(), "a granted range serves its request");
  }
  // Otherwise peak cached would count the pages made for this block as cached just before it.
  cache_.usage().least_taken = cache_.usage().taken();
}

bool Miss::place() {
  Heap& heap = cache_.heap();
  heap.use_one_zone(!store_.budget().has_two_zones(store_.backing().granule()));
  if (!anywhere_ || cache_.rules().ignores_zones())
    return cache_.place(want_.request, want_.holder, want_.block);
  heap.ignore_zones(true);
  const auto heed_zones = [](Heap* same) { same->ignore_zones(false); };
  const std::unique_ptr<Heap, decltype(heed_zones)> afterwards{&heap};
  return cache_.place(want_.request, want_.holder, want_.block);
}

}  // namespace millpond::detail
