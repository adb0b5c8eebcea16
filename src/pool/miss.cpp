// Serving a miss.
#include "pool/miss.hpp"

#include <algorithm>

#include "millpond/error.hpp"
#include "placement/invariant.hpp"
#include "pool/growth.hpp"

namespace millpond::detail {
namespace {

// Above this, asking the driver what is free costs less than growth that has to be undone.
constexpr Bytes kWorthAsking = 256 * kMiB;

/// Takes the parts of `own` that lie in `consumed` out of the heap, and returns them.
std::vector<FreeExtent> withdraw(Heap& heap, const std::vector<FreeExtent>& own,
                                 const std::vector<Range>& consumed) {
  std::vector<FreeExtent> taken;
  std::vector<FreeExtent> left;
  std::vector<Index> nodes;
  auto first = consumed.begin();
  for (const auto& [range, stamp, node] : own) {
    while (first != consumed.end() && first->end <= range.begin) ++first;
    Address from = range.begin;
    for (auto part = first; part != consumed.end() && part->overlaps(range); ++part) {
      const Address begin = std::max(part->begin, range.begin);
      if (from < begin) left.push_back({range.part(from, begin), stamp});
      from = std::min(part->end, range.end);
      taken.push_back({range.part(begin, from), stamp});
    }
    if (from == range.begin) continue;
    nodes.push_back(node);
    if (from < range.end) left.push_back({range.part(from, range.end), stamp});
  }
  for (const Index node : nodes) heap.extents().withdraw(node);
  for (const FreeExtent& extent : left) heap.add(extent.range, extent.stamp);
  return taken;
}

}  // namespace

Miss::Miss(Store& store, const Settings& settings, const DriverContext& context, StreamCache& cache,
           Request request, Block& block)
    : store_{store},
      settings_{settings},
      context_{context},
      cache_{cache},
      request_{request},
      need_{cache.heap().shortfall(request)},
      block_{block} {}

Outcome Miss::serve() {
  store_.collect();
  store_.undrain(cache_);
  if (from_own()) return Outcome::served;
  store_.read_counters();
  store_.sweep(cache_, need_.size);
  if (from_shared()) return Outcome::served;
  if (store_.borrow(cache_, need_) && from_shared()) return Outcome::served;
  store_.reclaim(cache_, need_.size);
  return from_shared() ? Outcome::served : from_backing();
}

Outcome Miss::serve_at_any_cost() {
  store_.drain(&cache_);
  store_.undrain(cache_);  // Its stream's other caches, such as a dead graph's, are now its own.
  Outcome outcome = from_own() || from_shared() ? Outcome::served : from_backing();
  if (outcome == Outcome::served) return outcome;

  // What is idle has the wrong shape. It can be released only once its own fence has passed too.
  store_.drain(nullptr);
  store_.collect_ranges();
  const Bytes held = store_.backing().counters().held;
  const Bytes lacking = excess(need_.padded_size(), room_);
  if (lacking > store_.shared().bytes() && outcome != Outcome::no_addresses) {
    return from_backing();  // A release may have finished just now.
  }
  for (const Bytes goal : {excess(held, lacking + Buddy::kLargestRegion), Bytes{0}}) {
    store_.release(goal);
    outcome = from_shared() ? Outcome::served : from_backing();
    if (outcome == Outcome::served || store_.backing().pending_release().valid()) break;
  }
  return outcome;
}

bool Miss::could_succeed_later() const noexcept {
  const Stats& stats = store_.ledger().stats();
  const Bytes own = cache_.is_pinned() ? stats.pinned_bytes : 0;
  return excess(request_.size, room_) <= stats.cached_bytes + stats.pending_bytes + own;
}

bool Miss::from_own() {
  const std::lock_guard lock{cache_};
  if (cache_.place(request_, block_)) return true;
  cache_.heap().shed();
  return cache_.place(request_, block_);
}

bool Miss::from_shared() {
  const bool whole = store_.backing().carving() == Carving::whole;
  const auto range = store_.shared().best_fit(need_, whole ? need_.largest_whole() : kUnlimited);
  if (!range) return false;
  store_.shared().remove(*range);
  // A stream that has shown an appetite takes a little more, to spare it a miss for each slab.
  const Bytes appetite = std::min(cache_.heap().extents().owned_bytes(), Buddy::kLargestRegion);
  grant(*range, kPassed, cache_.is_pinned() ? 0 : excess(appetite, need_.size));
  return true;
}

Outcome Miss::from_backing() {
  const Bytes under_limit = excess(settings_.limit.bytes, store_.backing().counters().held);
  const auto on_device = [&] { return excess(context_.free_memory(), settings_.headroom.bytes); };
  const bool ask = settings_.headroom.bytes != 0 || need_.size > kWorthAsking;
  room_ = ask ? std::min(under_limit, on_device()) : under_limit;

  for (int refusals = 0;;) {
    try {
      const Shortage shortage = remap(room_);
      if (shortage == Shortage::none) return Outcome::served;
      if (shortage == Shortage::memory) break;
      if (!store_.backing().reserve_addresses(need_)) return Outcome::no_addresses;
    } catch (const Error& error) {
      if (error.driver_status() != CUDA_ERROR_OUT_OF_MEMORY) throw;
      // The driver may refuse even what it calls free. Then only moves are left.
      if (++refusals == 3) return Outcome::device_full;
      room_ = refusals == 1 ? std::min(room_, on_device()) : 0;
    }
  }
  return room_ < under_limit ? Outcome::device_full : Outcome::at_limit;
}

std::vector<FreeExtent> Miss::plan_and_withdraw(const Terms& terms, Plan& plan) {
  const Backing& backing = store_.backing();
  if (backing.carving() == Carving::whole) {
    plan = backing.plan(need_, {}, terms);
    return {};
  }
  Offers offers{store_.shared().ranges()};
  // A graph has the addresses of its pinned memory written into it.
  const bool pinned = cache_.is_pinned();
  if (pinned) offers.movable = offers.usable;

  const std::lock_guard lock{cache_};
  const auto own =
      cache_.heap().extents().free_extents(std::min(need_.size, kMiB), RunEnds::include);
  for (const FreeExtent& extent : own) offers.own.push_back(extent.range);
  offers.usable.insert(offers.usable.end(), offers.own.begin(), offers.own.end());
  offers.usable = merged(std::move(offers.usable));
  if (!pinned) offers.movable = offers.usable;
  plan = backing.plan(need_, offers, terms);
  return withdraw(cache_.heap(), own, plan.consumed = merged(std::move(plan.consumed)));
}

Shortage Miss::remap(Bytes room) {
  Plan plan;
  const std::vector<FreeExtent> own =
      plan_and_withdraw(growth_terms(store_.ledger(), settings_, request_.size, room), plan);
  if (plan.shortage != Shortage::none) return plan.shortage;

  Range result;
  try {
    result = store_.backing().carry_out(plan);
  } catch (...) {
    const std::lock_guard lock{cache_};
    for (const FreeExtent& extent : own) cache_.heap().add(extent.range, extent.stamp);
    throw;
  }
  for (const Range& range : plan.consumed) store_.shared().remove(range);

  // The stream's own bytes may still be in use, wherever they now lie: their fence goes with them.
  Stamp stamp = kPassed;
  for (const FreeExtent& extent : own) stamp = std::max(stamp, extent.stamp);
  const Ticket old_addresses{cache_.timeline(), cache_.is_pinned() ? kPassed : stamp};
  for (const Plan::Step& step : plan.steps) {
    if (step.source != 0) store_.add_alias(old_addresses, step.source);
  }
  // A pinned cache gets no more than it needs, unless the rest includes bytes of its own.
  grant(result, stamp, cache_.is_pinned() && own.empty() ? 0 : result.size());
  store_.collect_ranges();
  return Shortage::none;
}

/// Places the block in `range`. What lies more than `extra` bytes from it goes to the shared list.
void Miss::grant(Range range, Stamp stamp, Bytes extra) {
  if (store_.backing().carving() == Carving::split && extra < range.size()) {
    const Address begin = align_up(range.begin, need_.alignment);
    const Address end = std::min(range.end, begin + need_.size + extra);
    store_.shared().add(range.part(range.begin, begin));
    store_.shared().add(range.part(end, range.end));
    range = range.part(begin, end);
  }
  const std::lock_guard lock{cache_};
  cache_.heap().add(range, stamp);
  invariant(cache_.place(request_, block_), "a granted range serves its request");
  // Held may have grown for this block, so the moment before it is no low point.
  cache_.usage().least_taken = cache_.usage().taken();
}

}  // namespace millpond::detail
