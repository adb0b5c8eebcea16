// Exact-size placement with good fit and coalescing, over ranges that come and go.
#pragma once

#include <vector>

#include "placement/bins.hpp"
#include "placement/node_pool.hpp"
#include "placement/range.hpp"
#include "placement/spare_nodes.hpp"

namespace millpond::detail {

struct FreeExtent {
  Range range;
  Stamp stamp = kPassed;
  Index node = kNone;  ///< Valid until the next take, give_back or add.
};

/// Whether to list small extents that end a run, which may be worth more next to their neighbours.
enum class RunEnds : bool { skip, include };

/// A *run* is a stretch of adjacent bytes owned here: a list of extents in address order between
/// two edge nodes. Thanks to the edges, take and give_back never look at the maps of runs.
class Extents {
 public:
  /// Returns kNone if no fit is found. The range added last is always considered.
  Index take(Request request);
  /// The same, but never splits: the extent may be larger, and start before the aligned address.
  Index take_whole(Request request) noexcept;
  /// Takes exactly `range`, or else the whole extent that it lies in. kNone unless it is all free.
  /// It walks the run.
  Index take_at(Range range, bool whole);
  void give_back(Index index, Stamp stamp) noexcept;

  [[nodiscard]] Range range(Index index) const noexcept {
    const Node& node = nodes_[index];
    return {node.begin, end_of(node), node.base};
  }

  /// Gives back the part of a taken extent from `end` on.
  void shorten(Index index, Address end, Stamp stamp);

  void add(Range range, Stamp stamp) { give_back(add_taken(range), stamp); }
  Index add_taken(Range range);
  /// Gives up an extent, free or taken. Other FreeExtents stay valid.
  void withdraw(Index index);

  /// An add takes three nodes at most, and a withdrawal two; each also takes two spare ones.
  void reserve(Index nodes) { nodes_.reserve(nodes); }
  void set_aside(Index nodes) noexcept { nodes_.set_aside(nodes); }
  void put_back() noexcept { nodes_.put_back(); }

  /// The free extents of about `least` bytes or more, in address order.
  [[nodiscard]] std::vector<FreeExtent> free_extents(Bytes least, RunEnds run_ends) const;

  [[nodiscard]] Bytes owned_bytes() const noexcept { return owned_; }
  [[nodiscard]] bool has_free() const noexcept { return bins_.next_occupied(0) != Bins::kCount; }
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

    [[nodiscard]] bool is_free() const { return stamp < kEdge; }
  };

  /// An extent ends where the next node begins.
  [[nodiscard]] Address end_of(const Node& node) const noexcept { return nodes_[node.next].begin; }
  [[nodiscard]] Bytes size_of(Index index) const noexcept { return range(index).size(); }

  [[nodiscard]] Index find(Request request, Bytes largest) const noexcept;
  void list(Index index) noexcept;
  void unlist(Index index) noexcept;
  Index split(Index index, Address at) noexcept;
  Index carve(Index index, Address begin, Bytes size);
  void absorb_next(Index index) noexcept;
  void connect(Index left, Index right) noexcept;
  Index make_node(Address begin, Address base, Stamp stamp) noexcept;

  NodePool<Node> nodes_;
  Bins bins_;
  NodeMap<Address, Index> run_starts_;
  NodeMap<Address, Index> run_ends_;
  Bytes owned_ = 0;
};

}  // namespace millpond::detail
