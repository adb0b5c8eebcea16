// Entering and leaving regions, and tying private pools to them.
#include "pool/region_entry.hpp"

#include "base/text.hpp"
#include "pool/region_core.hpp"

namespace millpond::detail {
namespace {

// It has no destructor, so that it works in a thread's last moments.
thread_local RegionEntry* t_innermost_entry = nullptr;

void drop_abandoned_entries() noexcept {
  for (RegionEntry* entry = t_innermost_entry; entry != nullptr;) {
    RegionEntry* const one = std::exchange(entry, entry->outer);
    if (one->is_abandoned) leave_region(one);
  }
}

RegionCore* region_here(Store& store) {
  drop_abandoned_entries();
  for (const RegionEntry* entry = t_innermost_entry; entry != nullptr && entry->region;
       entry = entry->outer) {
    if (entry->region->takes_from(store)) return entry->region.get();
  }
  return nullptr;
}

/// This thread's outermost stay in a region that it is in now.
const RegionEntry& longest_stay_in(const MarkPtr& region) {
  const RegionEntry* found = t_innermost_entry;
  for (const RegionEntry* entry = found; entry != nullptr && entry->region; entry = entry->outer) {
    if (entry->region->mark() == region) found = entry;
  }
  return *found;
}

void untie(Store& store, Scope& scope, const RegionMark& region) {
  // A pause closes the region before it takes this lock to list the caches.
  const StoreLock lock{store, Turn::none};
  region.require_open();
  for (const Index index : scope.caches()) {
    const CachePtr cache = store.caches().at(index);
    if (!cache || cache->key().scope != scope.id()) continue;
    const std::lock_guard cache_lock{*cache};
    cache->pause().region.reset();
  }
  scope.set_region(nullptr);
}

/// A private pool reuses its bytes for any of its blocks, so it is paused whole or not at all. It
/// belongs to a region only for as long as all its allocations are made inside that one.
void tie_private_pool(Store& store, Scope& scope, const MarkPtr& here, std::uint64_t capture) {
  if (here) here->require_open();
  if (here && !scope.has_region() && scope.caches().empty()) scope.set_region(here);
  const MarkPtr own = scope.region();
  if (own == here) {
    if (own && capture != 0) scope.set_capture_in_region({capture, longest_stay_in(own).life});
    return;
  }
  if (own && has_joined_a_stay(scope, capture)) return;
  if (own) untie(store, scope, *own);
  if (static std::atomic<bool> said{false}; !said.exchange(true)) {
    warn(text("a private pool is used both inside and outside region {}, so no pause will free it",
              quote((own ? own : here)->name)));
  }
}

}  // namespace

RegionEntry* enter_region(RegionPtr region) {
  drop_abandoned_entries();
  if (region) g_regions_in_use = true;
  return t_innermost_entry =
             new RegionEntry{std::move(region), t_innermost_entry};  // NOLINT(*-owning-memory)
}

bool leave_region(RegionEntry* entry) noexcept {
  RegionEntry** link = &t_innermost_entry;
  while (*link != nullptr && *link != entry) link = &(*link)->outer;
  if (*link == nullptr) return false;
  *link = entry->outer;
  delete entry;  // NOLINT(*-owning-memory)
  return true;
}

RegionEntry* innermost_entry() noexcept { return t_innermost_entry; }

bool is_in_a_region() noexcept {
  drop_abandoned_entries();
  return t_innermost_entry != nullptr && t_innermost_entry->region;
}

bool has_joined_a_stay(const Scope& scope, std::uint64_t capture) {
  const auto [id, stay] = scope.capture_in_region();
  return t_innermost_entry == nullptr && id == capture && !stay.expired();
}

ScopePtr scope_in_region(Store& store, const ScopePtr& given, std::uint64_t capture) {
  if (given && given->rules().shareable) return given;
  RegionCore* region = region_here(store);
  // With no pages there is nothing to take from under a block, which a pause will say.
  if (store.backing().kind() != BackingKind::vmm) return given;
  if (!given) return region != nullptr ? region->scope_for(store, capture) : nullptr;
  tie_private_pool(store, *given, region != nullptr ? region->mark() : nullptr, capture);
  return given;
}

}  // namespace millpond::detail
