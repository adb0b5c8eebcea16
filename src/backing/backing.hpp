// Where a pool's memory comes from. A backing knows nothing of streams, and has no lock.
#pragma once

#include <cstdint>
#include <future>
#include <memory>
#include <span>
#include <vector>

#include "driver/context.hpp"
#include "driver/device.hpp"
#include "placement/heap.hpp"
#include "placement/range_set.hpp"

namespace millpond::detail {

enum class BackingKind : std::uint8_t { vmm, mempool, direct };

/// The free backed ranges that a miss may draw on, each list in address order.
struct Offers {
  std::vector<Range> usable;   ///< May be part of the block where they lie.
  std::vector<Range> movable;  ///< Those whose whole pages may also go elsewhere.
  std::vector<Range> own;      ///< Those that the stream itself freed.
};

/// What the pool allows one miss to spend.
struct Terms {
  Bytes room = 0;        ///< The most that may be created.
  Bytes cheap_room = 0;  ///< Up to this, creating is better than moving.
  /// Up to this too, but only if it spares every move: growth ends a miss that keeps coming back
  /// only by leaving all the donors where they are.
  Bytes settling_room = 0;
  Bytes page_size = 0;  ///< The largest new page.
  /// The largest that may stick out of a gap. Above that, a page ends where its gap does.
  Bytes small_gap_page = 0;
};

/// A block that has whole pages, and keeps addresses after them to grow into.
struct Growable {
  Range present;  ///< Empty for a new one.
  Bytes size = 0;
  Bytes spare = 0;
  bool may_relocate = false;  ///< Its pages may go to other addresses if it has too few.
};

enum class Shortage : std::uint8_t { none, memory, addresses };

struct Plan {
  struct Step {
    Range target;
    Address source = 0;  ///< The page to move there, or 0 to create one.
  };

  Shortage shortage = Shortage::none;
  Range result;                 ///< Free and backed afterwards. A new segment's is not yet known.
  std::vector<Range> consumed;  ///< What to take out of the free lists first, in address order.
  std::vector<Step> steps;
  Bytes created_bytes = 0;
  Range spare;          ///< Addresses to keep for the result.
  Address old_end = 0;  ///< Of the block whose spare addresses those replace.

  /// Also to take `consumed` out of a list, to queue the aliases, and to share out the result.
  [[nodiscard]] std::size_t nodes_to_carry_out() const noexcept {
    return 6 * steps.size() + 4 * consumed.size() + 2 * SpareNodes::kForOneStep;
  }
};

struct BackingCounters {
  Bytes held = 0;
  Bytes addresses = 0;
  Bytes created_bytes = 0;  ///< In all.
  std::uint64_t created = 0;
  std::uint64_t moved = 0;
  std::uint64_t released = 0;
};

class Backing {
 public:
  Backing() = default;
  Backing(const Backing&) = delete;
  Backing& operator=(const Backing&) = delete;
  virtual ~Backing() = default;

  [[nodiscard]] virtual BackingKind kind() const noexcept = 0;
  [[nodiscard]] Carving carving() const noexcept {
    return kind() == BackingKind::direct ? Carving::whole : Carving::split;
  }

  /// Calls no driver function, so it may run under a stream's lock.
  [[nodiscard]] virtual Plan plan(Request request, const Offers& offers,
                                  const Terms& terms) const = 0;

  /// The same for a growable block. The result is all of it, and ends at the end of a page.
  [[nodiscard]] virtual Plan plan_growable(const Growable& /*block*/, const Offers& /*offers*/,
                                           const Terms& /*terms*/) const {
    return Plan{Shortage::addresses};
  }
  /// The first end of a page at or after `address`, which lies in a growable block.
  [[nodiscard]] virtual Address page_end(Address address) const { return address; }
  /// Gives up the spare addresses of the growable block that ends at `end`.
  virtual void drop_spare(Address /*end*/) {}

  /// All or nothing. Each step's source stays mapped as an alias until drop_alias. Reserve
  /// nodes_to_carry_out first.
  virtual Range carry_out(const Plan& plan) = 0;

  /// False if the driver refused; try again later.
  virtual bool drop_alias(Address /*source*/) { return true; }

  /// Answers Shortage::addresses, if it can.
  virtual bool reserve_addresses(Request /*request*/) { return false; }

  /// Gives back the pages that lie wholly in `idle`, which nothing can still be using, until
  /// held is down to `goal`. Removes each from `listed` as it goes.
  virtual void release(std::span<const Range> idle, Bytes goal, RangeSet& listed) = 0;

  /// How much of `idle` is of use to a request only by being released to make room.
  [[nodiscard]] virtual Bytes tradable(std::span<const Range> /*idle*/) const { return 0; }

  /// Released memory counts as held until the driver has really taken it.
  [[nodiscard]] virtual bool is_releasing() const noexcept { return false; }
  /// Counts what the driver has taken since, and tries again what it refused.
  virtual void finish_releases() {}
  /// Valid while a release is running in the background.
  [[nodiscard]] virtual std::shared_future<bool> pending_release() const { return {}; }

  virtual void enable_peer_access(const ContextPtr& peer) = 0;

  /// After a device reset. False if the memory went with the old context, and is forgotten.
  virtual bool move_to(const ContextPtr& context) = 0;

  /// The size of the pages or segments that any of `ranges`, which are in order, lies in.
  [[nodiscard]] virtual Bytes bytes_touched_by(std::span<const Range> ranges) const = 0;

  /// Whether the address is in memory or a reservation of this backing's.
  [[nodiscard]] virtual bool owns(Address address) const = 0;
  /// Never uses the unbacked addresses of `range` again, if it has any say.
  virtual void retire(Range /*range*/) {}

  /// Every backed address but the aliases, merged and in order.
  [[nodiscard]] virtual std::vector<Range> ranges() const = 0;

  [[nodiscard]] const BackingCounters& counters() const noexcept { return counters_; }

 protected:
  BackingCounters counters_;
};

/// For bytes_touched_by. `pieces` maps each start to something that size_of measures.
template <typename Pieces, typename SizeOf>
Bytes bytes_touched(const Pieces& pieces, std::span<const Range> ranges, SizeOf size_of) {
  Bytes bytes = 0;
  auto range = ranges.begin();
  for (const auto& [begin, piece] : pieces) {
    while (range != ranges.end() && range->end <= begin) ++range;
    if (range != ranges.end() && range->begin < begin + size_of(piece)) bytes += size_of(piece);
  }
  return bytes;
}

/// Falls back from vmm to mempool to direct, with a warning, where the device lacks one.
std::unique_ptr<Backing> make_backing(BackingKind kind, const ContextPtr& context,
                                      const DeviceInfo& device, bool shows_blocks);

const char* name_of(BackingKind kind) noexcept;

}  // namespace millpond::detail
