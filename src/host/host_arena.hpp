// The segments of one context and one kind, and the blocks that are placed in them.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "host/host_segment.hpp"
#include "host/host_uses.hpp"
#include "placement/heap.hpp"

namespace millpond::detail {

/// Who may free a block.
enum class HostOwner : std::uint8_t {
  caller,
  buffer,
  library,  ///< A PageLocked.
  // These would have asked the driver, and still can.
  program,  ///< Under the preload.
  torch,
  cupy,
};
inline constexpr std::size_t kHostOwners = 6;

constexpr bool stands_in(HostOwner owner) { return owner >= HostOwner::program; }
constexpr InChild in_child_for(HostOwner owner) {
  return stands_in(owner) ? InChild::shared : InChild::absent;
}

struct HostRequest : Request {
  HostOwner owner = HostOwner::caller;
  std::uint8_t flags = 0;  ///< Kept for the owner.
};

/// Small blocks have segments of their own, in the fine zone, since one block keeps its whole
/// segment. It has no lock and calls no driver. A call that throws has changed nothing.
class HostArena {
 public:
  struct Note {
    HostOwner owner = HostOwner::caller;
    std::uint8_t flags = 0;
    std::uint64_t id = 0;
    std::unique_ptr<HostUses> uses;
  };
  struct IdleSegment {
    HostArena* arena = nullptr;
    FreeExtent extent;
    Stamp idle_ticks = 0;  ///< Since its last block was freed.
  };

  HostArena(const DriverContext& context, InChild in_child);

  [[nodiscard]] const ContextPtr& context() const noexcept { return context_; }
  [[nodiscard]] bool serves(const DriverContext& context, HostOwner owner) const noexcept {
    return context_.get() == &context && in_child_ == in_child_for(owner);
  }
  [[nodiscard]] InChild in_child() const noexcept { return in_child_; }

  /// Empty if nothing fits.
  Placement take(const HostRequest& request, std::uint64_t id, bool in_any_zone);
  void give_back(Index block) noexcept;

  /// The live block that starts at the address, or kNone.
  Index block_at(Address address);
  /// The live block that it lies in, or kNone.
  Index block_around(Address address);
  [[nodiscard]] bool contains(Address address) const noexcept;
  [[nodiscard]] std::vector<Index> live_blocks() const;

  Record& record(Index block) noexcept { return heap_.records()[block]; }
  Note& note(Index block) noexcept { return notes_[block]; }
  [[nodiscard]] Bytes taken_by(Index block) const noexcept {
    return heap_.taken_by(heap_.records()[block]);
  }

  void add(const std::shared_ptr<HostSegment>& segment, Zone zone);
  void tick() noexcept { ++ticks_; }
  void list_idle(std::vector<IdleSegment>& list);
  /// Other segments that were listed stay valid.
  std::shared_ptr<HostSegment> remove(const FreeExtent& idle);
  [[nodiscard]] Bytes held(Zone zone) const noexcept {
    return held_[static_cast<std::size_t>(zone)];
  }
  [[nodiscard]] bool empty() const noexcept { return segments_.empty(); }

  /// Returns what the blocks take, pending ones included.
  [[nodiscard]] Bytes validate() const;

 private:
  Placement place(const HostRequest& request, bool in_any_zone);
  void free_last() noexcept;

  const ContextPtr context_;
  const InChild in_child_;
  Heap heap_{Carving::split};
  Stamp ticks_ = 0;  // The stamp of what is freed now. No fence is needed by then.
  /// The large block that was freed last. It is kept as it is until another is asked for, since
  /// most loaders' batches have one size.
  Index last_ = kNone;
  std::vector<Note> notes_;  // By record.
  std::map<Address, std::shared_ptr<HostSegment>> segments_;
  std::array<Bytes, kZones.size()> held_{};
  /// Made at the first look-up inside a block, so that other programs never pay for it.
  std::optional<std::map<Address, Index>> in_order_;
};

}  // namespace millpond::detail
