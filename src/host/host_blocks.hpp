// A host pool's blocks, live and pending, under its one lock.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "base/spin_lock.hpp"
#include "host/host_queue.hpp"
#include "millpond/host_stats.hpp"

namespace millpond::detail {

/// Of one owner's blocks, or of the segments.
struct HostTally {
  std::uint64_t count = 0;
  std::uint64_t peak_count = 0;
  std::uint64_t count_ever = 0;
  Bytes bytes = 0;
  Bytes peak_bytes = 0;
  Bytes bytes_ever = 0;

  void add(Bytes size) noexcept {
    raise_to(peak_count, ++count);
    raise_to(peak_bytes, bytes += size);
    ++count_ever;
    bytes_ever += size;
  }
  void remove(Bytes size) noexcept {
    --count;
    bytes -= size;
  }
  void reset_peaks() noexcept {
    peak_count = count;
    peak_bytes = bytes;
  }
};

struct HostBooks {
  HostTally live;
  std::array<HostTally, kHostOwners> by_owner;
  HostTally segments;  ///< Without those that are being released.
  Bytes wasted = 0;
  Bytes pending = 0;
  Bytes earlier_peak_live = 0;  ///< Before the last reset.
  Bytes earlier_peak_held = 0;
};

struct HostBlock {
  Address address = 0;  ///< 0 if the address is the pool's, but in no live block.
  Bytes size = 0;
  HostOwner owner = HostOwner::caller;
  std::uint8_t flags = 0;
  std::uint64_t id = 0;  ///< Never used again by this pool.
  ContextPtr context;    ///< Of its segment.
};

using HostSegments = std::vector<std::shared_ptr<HostSegment>>;
using IdleSegments = std::vector<HostArena::IdleSegment>;

/// Its lock is a leaf, and is never held over a driver call.
class HostBlocks {
 public:
  /// Null unless it has the bytes free. `context` is a whole one, and alive.
  void* take(const DriverContext& context, const HostRequest& request, bool in_any_zone = false);
  /// Adds the segment, and takes from it before any other thread can. `segment` is null once added.
  void* take_with(std::shared_ptr<HostSegment>& segment, const HostRequest& request);

  /// False unless a live block of that owner starts there.
  bool free(Address address, HostOwner owner);
  /// The blocks that `chosen(arena's context, owner)` picks.
  void free_all(const std::function<bool(const DriverContext&, HostOwner)>& chosen);
  /// False unless the address lies in a live block.
  bool note_use(Address address, const Caller& stream, WorkMeant meant);

  /// Empty unless the address lies in a segment.
  [[nodiscard]] std::optional<HostBlock> find(Address address);

  /// Takes back the pending blocks whose fences have passed.
  void collect();
  /// The next thing that is waited for, on each stream.
  [[nodiscard]] std::vector<Ticket> awaited() const;

  /// Removes the segments that `choose` leaves in the list of idle ones, which it gets from the
  /// smallest up. It runs under the lock.
  HostSegments remove_idle(const std::function<void(IdleSegments&, const HostBooks&)>& choose);
  /// The same, but it removes none.
  void look_at_idle(const std::function<void(IdleSegments&)>& look);
  /// Makes each idle segment one tick older.
  void tick() noexcept;
  /// Asks the driver, so that was_seen_gone is current for each arena's context.
  void notice_ended_contexts() const;
  /// By the arena and the zone that would serve the request.
  [[nodiscard]] Bytes held_for(const DriverContext& context, const HostRequest& request) const;

  [[nodiscard]] HostBooks books() const noexcept;
  void reset_peaks() noexcept;
  void validate() const;

 private:
  struct Found {
    HostArena* arena = nullptr;
    Index block = kNone;

    explicit operator bool() const noexcept { return arena != nullptr; }
    [[nodiscard]] HostArena::Note& note() const noexcept { return arena->note(block); }
  };

  // These need the lock.
  [[nodiscard]] HostArena* arena_for(const DriverContext& context, HostOwner owner) const noexcept;
  void* take_from(HostArena& arena, const HostRequest& request, bool in_any_zone);
  Found look_up(Address address, Index (HostArena::*how)(Address));
  Bytes end_life(Found found) noexcept;

  bool free_after_uses(Address address, HostOwner owner);

  mutable SpinLock lock_;
  std::vector<std::unique_ptr<HostArena>> arenas_;
  HostQueue queue_;
  std::atomic<bool> any_pending_{false};
  HostBooks books_;
};

}  // namespace millpond::detail
