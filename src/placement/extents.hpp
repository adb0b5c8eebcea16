// Exact-size placement with good fit and coalescing, over ranges that come and go.
#pragma once

#include <map>
#include <vector>

#include "placement/bins.hpp"
#include "placement/node_pool.hpp"
#include "placement/range.hpp"

namespace millpond::detail {

struct FreeExtent {
  Range range;
  Stamp stamp = kPassed;
  Index node = kNone;  ///< Valid until the next take, give_back or add.
};

/// A *run* is a stretch of adjacent bytes owned here: a list of extents in address order between
/// two edge nodes. Thanks to the edges, take and give_back never look at the maps of runs.
/// A call that throws has changed nothing.
class Extents {
 public:
  /// Returns kNone if no fit is found. The range added last is always considered.
  Index take(Request request, Zone zone);
  /// The same, but never splits: the extent may be larger, and start before the aligned address.
  Index take_whole(Request request) noexcept;
  /// Takes exactly `range`, or else the whole extent that it lies in. kNone unless it is all free.
  /// It walks the run.
  Index take_at(Range range, bool whole);
  /// Takes part of a free extent. What lies before that part keeps the index.
  Index take_part(Index index, Range part);
  void give_back(Index index, Stamp stamp) noexcept;

  [[nodiscard]] Range range(Index index) const noexcept {
    const Node& node = nodes_[index];
    return {node.begin, end_of(node), node.base};
  }

  [[nodiscard]] bool begins_run(Index index) const noexcept {
    return nodes_[nodes_[index].prev].stamp == kEdge;
  }
  [[nodiscard]] bool ends_run(Index index) const noexcept {
    return nodes_[nodes_[index].next].stamp == kEdge;
  }

  /// Gives back the part of a taken extent from `end` on.
  void shorten(Index index, Address end, Stamp stamp);

  void add(Range range, Stamp stamp) { give_back(add_taken(range), stamp); }
  Index add_taken(Range range);
  /// Gives up an extent, free or taken. Other FreeExtents stay valid.
  void withdraw(Index index);

  /// After this, that many calls that change the extents cannot throw.
  void reserve(std::size_t changes);

  /// The free extents of about `least` bytes or more: in each zone the `most` largest, from the
  /// largest down.
  [[nodiscard]] std::vector<FreeExtent> free_extents(Bytes least, std::size_t most) const;
  /// Adds those that begin or end a run, which may be worth more with the bytes next to them,
  /// unless there are over `most` runs. The list ends up in address order.
  void add_run_ends(std::vector<FreeExtent>& list, std::size_t most) const;
  /// Appends the free extents that `range`, which is not owned here, would merge with.
  void list_neighbours(Range range, std::vector<FreeExtent>& list) const;

  [[nodiscard]] Bytes owned_bytes() const noexcept { return owned_; }
  [[nodiscard]] bool has_free() const noexcept;
  [[nodiscard]] std::vector<Range> runs() const;

  /// Returns the bytes taken.
  [[nodiscard]] Bytes validate() const;

 private:
  // Stamps that no timeline reaches mark the nodes that are not free.
  static constexpr Stamp kTaken = ~Stamp{0};
  static constexpr Stamp kEdge = kTaken - 1;

  struct Node {
    Address begin = 0;
    Address base = 0;
    Stamp stamp = kTaken;
    Index prev = kNone;
    Index next = kNone;
    Link bin;
    unsigned listed_in = 0;  ///< The bin of a free one, kept since working it out slows a hit.

    [[nodiscard]] bool is_free() const { return stamp < kEdge; }
  };

  using Edges = std::map<Address, Index>;

  /// An extent ends where the next node begins.
  [[nodiscard]] Address end_of(const Node& node) const noexcept { return nodes_[node.next].begin; }
  [[nodiscard]] Bytes size_of(Index index) const noexcept { return range(index).size(); }

  Bins& bins_of(Index index) noexcept {
    return bins_[static_cast<std::size_t>(zone_of(nodes_[index].base))];
  }

  [[nodiscard]] Index find(Request request, Zone zone, Bytes largest) const noexcept;
  void list_if_free(Index index, std::vector<FreeExtent>& list) const;
  Index make_edge(Edges& edges, Address at, Address base) noexcept;
  void list(Index index) noexcept;
  void unlist(Index index) noexcept;
  Index split(Index index, Address at) noexcept;
  Index carve(Index index, Address begin, Bytes size);
  void absorb_next(Index index) noexcept;
  void connect(Index left, Index right) noexcept;
  Index make_node(Address begin, Address base, Stamp stamp) noexcept;

  NodePool<Node> nodes_;
  std::array<Bins, kZones.size()> bins_;
  Edges run_starts_;
  Edges run_ends_;
  std::vector<Edges::node_type> spare_edges_;
  Bytes owned_ = 0;
};

/// Sorts by address, and drops repeats.
void put_in_order(std::vector<FreeExtent>& extents);

}  // namespace millpond::detail
