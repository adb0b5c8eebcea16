// Where a pool's memory comes from. A backing knows nothing of streams, and has no lock of its own.
#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "backing/plan.hpp"
#include "driver/context.hpp"
#include "driver/device.hpp"
#include "driver/virtual_memory.hpp"
#include "placement/heap.hpp"
#include "placement/range_set.hpp"

namespace millpond::detail {

enum class BackingKind : std::uint8_t { vmm, mempool, direct };

struct BackingCounters {
  Bytes held = 0;
  Bytes leaving = 0;  ///< The part of held that was released, and that the driver has yet to take.
  Bytes addresses = 0;
  Bytes created_bytes = 0;  ///< In all.
  std::uint64_t created = 0;
  std::uint64_t moved = 0;
  std::uint64_t released = 0;
};

/// A page that cannot go back to the driver while this lives.
struct HeldPage {
  Range range;
  std::shared_ptr<PhysicalMemory> memory;
};

/// Driver calls that a backing has made ready. It is made, committed and destroyed under the pool's
/// lock, and run with no lock. Destroying one that was not committed undoes it.
class Work {
 public:
  Work() = default;
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  virtual ~Work() = default;

  virtual void run() = 0;
  /// After run: the range that it has backed or reserved.
  [[nodiscard]] virtual Range result() const noexcept { return {}; }
  virtual void commit() noexcept = 0;
};

/// Calls `step` for pages, each at most once, as their contents allow. It runs with no lock.
using PageWalk = std::function<void(const std::function<void(Range page)>& step)>;

/// Its functions need the pool's lock and call no driver function, unless they say otherwise.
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

  /// The unbacked addresses that a plan may use.
  [[nodiscard]] const RangeSet& holes() const noexcept { return holes_; }
  /// The smallest page, or 0 if there are no pages.
  [[nodiscard]] virtual Bytes granule() const noexcept { return 0; }

  [[nodiscard]] virtual Plan plan(Request request, const Offers& offers,
                                  const Terms& terms) const = 0;

  /// The same for a growable block. The result is all of it, and ends at the end of a page.
  [[nodiscard]] virtual Plan plan_growable(const Growable& /*block*/, const Offers& /*offers*/,
                                           const Terms& /*terms*/) const {
    return Plan{Shortage::addresses};
  }
  /// The page that a backed address lies in.
  [[nodiscard]] virtual Range page_around(Address /*address*/) const { return {}; }
  /// Gives up the spare addresses of the growable block that ends at `end`.
  virtual void drop_spare(Address /*end*/) noexcept {}

  /// Keeps the plan's holes from other plans. The work is all or nothing, and leaves each step's
  /// source mapped as an alias.
  [[nodiscard]] virtual std::unique_ptr<Work> begin(const Plan& plan) = 0;
  /// The first answer to Shortage::addresses: gives the zone half of the other's largest hole, or
  /// more if `least` is. False if that is too small.
  virtual bool share_addresses(Bytes /*least*/, Zone /*zone*/) { return false; }
  /// The second. Null, or an empty result, if the driver has none to give.
  [[nodiscard]] virtual std::unique_ptr<Work> begin_reserving(Bytes /*least*/, Zone /*zone*/) {
    return nullptr;
  }

  // Giving back takes two steps: these functions list what is to go, and begin_clearing's work
  // tells the driver. What the driver refuses stays listed.

  /// Lists the aliases in `sources`.
  virtual void drop_aliases(Range /*sources*/) noexcept {}
  /// Lists pages or segments that lie wholly in `idle`, which nothing can still be using, until
  /// they come to `bytes`, and takes them out of `listed`. Returns how many bytes that was.
  virtual Bytes release(Range idle, Bytes bytes, RangeSet& listed) = 0;
  /// Null if nothing is listed.
  [[nodiscard]] virtual std::unique_ptr<Work> begin_clearing() = 0;
  /// Valid while a release is running in the background.
  [[nodiscard]] virtual std::shared_future<bool> pending_release() const { return {}; }

  /// The last page or segment that lies wholly in `range`, or an empty range.
  [[nodiscard]] virtual Range last_whole_piece(Range range) const = 0;

  /// Whether other processes can map its pages.
  [[nodiscard]] virtual bool exports_pages() const noexcept { return false; }
  /// The pages that any of `range`, which is backed, lies in, in order.
  [[nodiscard]] virtual std::vector<HeldPage> pages_under(Range /*range*/) const { return {}; }

  // A page that is *absent* has given up its memory. Its addresses are no hole: they are kept for
  // the paused blocks that lie there.

  /// Adds the pages that lie wholly in `range` and have no other address.
  virtual void list_pages(Range /*range*/, std::set<Range>& /*pages*/) const {}
  /// Makes pages absent. Its commit erases those that the walk left out or the driver refused.
  [[nodiscard]] virtual std::unique_ptr<Work> begin_pausing(std::set<Range>& /*pages*/,
                                                            const PageWalk& /*walk*/) {
    return nullptr;
  }
  /// Backs absent pages again, all or none, as the plan's steps say. The walk visits every target,
  /// and nothing may be using a source, whose old address is listed to go.
  [[nodiscard]] virtual std::unique_ptr<Work> begin_refilling(const Plan& /*plan*/,
                                                              const PageWalk& /*walk*/) {
    return nullptr;
  }
  /// For absent pages that no block wants back. Leaves `addresses` empty.
  void add_holes(RangeSet& addresses) noexcept { holes_.merge(addresses); }
  /// Whether work on that device may reach its memory. Only the vmm backing can rule that out,
  /// since the program can open the others' memory to a peer without our knowing.
  [[nodiscard]] virtual bool is_open_to(int /*device*/) const noexcept { return true; }

  // These three call the driver. They need the pool's exclusive turn, and not its lock.

  virtual void enable_peer_access(const ContextPtr& peer) = 0;
  /// The same for a whole device. False if this backing needs a context there.
  virtual bool open_to_device(int /*device*/) { return false; }
  /// After a device reset.
  virtual void move_to(const ContextPtr& /*context*/) {}

  /// Whether its memory goes when its context does.
  [[nodiscard]] bool ends_with_context() const noexcept { return kind() == BackingKind::direct; }
  /// For such a backing, once that has happened.
  virtual void forget_memory() noexcept {}

  /// The size of the pages or segments that any of `ranges`, which are in order, lies in.
  [[nodiscard]] virtual Bytes bytes_touched_by(std::span<const Range> ranges) const = 0;

  /// Never uses the unbacked addresses of `range` again, if it has any say.
  virtual void retire(Range /*range*/) {}

  /// Every backed address but the aliases and what is leaving, merged and in order.
  [[nodiscard]] virtual std::vector<Range> ranges() const = 0;

  [[nodiscard]] const BackingCounters& counters() const noexcept { return counters_; }

 protected:
  BackingCounters counters_;
  RangeSet holes_;
};

/// For bytes_touched_by. `pieces` maps each start to something that size_of measures.
template <typename Pieces, typename SizeOf>
Bytes bytes_touched(const Pieces& pieces, std::span<const Range> ranges, SizeOf size_of) {
  Bytes bytes = 0;
  auto piece = pieces.begin();
  const auto is_before = [&](Address at) { return piece->first + size_of(piece->second) <= at; };
  for (const Range& range : ranges) {
    // It seeks, so that a few ranges cost little however many pieces there are.
    if (piece != pieces.end() && is_before(range.begin)) {
      piece = std::prev(pieces.upper_bound(range.begin));
      if (is_before(range.begin)) ++piece;
    }
    for (; piece != pieces.end() && piece->first < range.end; ++piece)
      bytes += size_of(piece->second);
  }
  return bytes;
}

/// Falls back from vmm to mempool to direct, with a warning, where the device lacks one.
std::unique_ptr<Backing> make_backing(BackingKind kind, const ContextPtr& context,
                                      const DeviceInfo& device, bool shows_blocks);

const char* name_of(BackingKind kind) noexcept;

}  // namespace millpond::detail
