// Which region each thread is inside, and what that means for an allocation.
#pragma once

#include <atomic>
#include <memory>

#include "store/store.hpp"

namespace millpond::detail {

class RegionCore;
using RegionPtr = std::shared_ptr<RegionCore>;

/// One thread's stay in a region, or outside all of them.
struct RegionEntry {
  RegionPtr region;  ///< Null for outside.
  RegionEntry* outer = nullptr;
  bool is_from_c = false;
  /// How another thread ends the stay. The entry's own thread may then delete it at any time.
  std::atomic<bool> is_abandoned{false};
  const std::shared_ptr<void> life = std::make_shared<char>();  ///< For others to see it end.
};

/// The result is this thread's innermost entry, until it is given to leave_region.
RegionEntry* enter_region(RegionPtr region);
/// In any order. False, with nothing changed, unless it is one of this thread's.
bool leave_region(RegionEntry* entry) noexcept;
/// Null if this thread has none.
RegionEntry* innermost_entry() noexcept;
bool is_in_a_region() noexcept;
/// Whether this thread counts as inside the private pool's region without having entered it. That
/// is so while it works for a capture whose own thread is inside, as PyTorch's backward pass does.
bool has_joined_a_stay(const Scope& scope, std::uint64_t capture);

inline std::atomic<bool> g_regions_in_use{false};

/// If not, a hit may go ahead. `given` is a private pool's scope, or null.
[[gnu::always_inline]] inline bool concerns_a_region(const ScopePtr& given) noexcept {
  return g_regions_in_use.load(std::memory_order_relaxed) &&
         (is_in_a_region() || (given && given->has_region()));
}

/// The scope for an allocation by this thread: its region's, or else `given`. `capture` is the one
/// that its stream is in, or 0. Hold no lock or turn.
ScopePtr scope_in_region(Store& store, const ScopePtr& given, std::uint64_t capture);

}  // namespace millpond::detail
