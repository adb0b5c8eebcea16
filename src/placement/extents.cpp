// Exact-size placement with good fit and coalescing.
#include "placement/extents.hpp"

#include <algorithm>

#include "placement/invariant.hpp"
#include "placement/tree_node.hpp"

namespace millpond::detail {
namespace {

// Extents looked at in one bin. It bounds the search; a miss then looks further.
constexpr unsigned kProbes = 8;

}  // namespace

inline void Extents::list(Index index) noexcept {
  nodes_[index].listed_in = Bins::of(size_of(index));
  bins_of(index).insert(nodes_[index].listed_in, index,
                        [this](Index i) -> Link& { return nodes_[i].bin; });
}

inline void Extents::unlist(Index index) noexcept {
  bins_of(index).erase(nodes_[index].listed_in, index,
                       [this](Index i) -> Link& { return nodes_[i].bin; });
}

inline void Extents::connect(Index left, Index right) noexcept {
  nodes_[left].next = right;
  nodes_[right].prev = left;
}

inline Index Extents::make_node(Address begin, Address base, Stamp stamp) noexcept {
  const Index index = nodes_.acquire();
  nodes_[index] = Node{begin, base, stamp, kNone, kNone, {}};
  return index;
}

inline Index Extents::split(Index index, Address at) noexcept {
  const Node& node = nodes_[index];
  const Index rest = make_node(at, node.base, node.stamp);
  connect(rest, node.next);
  connect(index, rest);
  return rest;
}

inline void Extents::absorb_next(Index index) noexcept {
  Node& node = nodes_[index];
  const Index next = node.next;
  node.stamp = std::max(node.stamp, nodes_[next].stamp);
  connect(index, nodes_[next].next);
  nodes_.release(next);
}

inline Index Extents::find(Request request, Zone zone, Bytes largest) const noexcept {
  const Bins& bins = bins_[static_cast<std::size_t>(zone)];
  // The search starts in the request's own bin, where a block of the same size was freed to.
  const unsigned last = Bins::of(largest);
  for (unsigned bin = bins.next_occupied(Bins::of(request.size)); bin <= last;
       bin = bins.next_occupied(bin + 1)) {
    Index index = bins.head(bin);
    for (unsigned probes = 0; index != kNone && probes < kProbes; ++probes) {
      const Node& node = nodes_[index];
      const Address end = end_of(node);
      if (request.fits(node.begin, end) && end - node.begin <= largest) return index;
      index = node.bin.after;
    }
  }
  return kNone;
}

inline Index Extents::carve(Index index, Address begin, Bytes size) {
  nodes_.reserve(2);
  unlist(index);
  if (begin != nodes_[index].begin) {
    const Index gap = index;
    index = split(gap, begin);
    list(gap);
  }
  if (size_of(index) > size) list(split(index, begin + size));
  nodes_[index].stamp = kTaken;
  return index;
}

[[gnu::flatten]] Index Extents::take(Request request, Zone zone) {
  const Index index = find(request, zone, Bins::kLargest);
  if (index == kNone) return kNone;
  return carve(index, align_up(nodes_[index].begin, request.alignment), request.size);
}

Index Extents::take_part(Index index, Range part) { return carve(index, part.begin, part.size()); }

Index Extents::take_at(Range range, bool whole) {
  const auto after = run_starts_.upper_bound(range.begin);
  if (after == run_starts_.begin()) return kNone;
  Index index = nodes_[std::prev(after)->second].next;
  while (nodes_[index].stamp != kEdge && end_of(nodes_[index]) <= range.begin) {
    index = nodes_[index].next;
  }
  if (!nodes_[index].is_free() || end_of(nodes_[index]) < range.end) return kNone;
  if (whole) range = this->range(index);
  return carve(index, range.begin, range.size());
}

Index Extents::take_whole(Request request) noexcept {
  const Index index = find(request, Zone::fine, request.largest_whole());
  if (index == kNone) return kNone;
  unlist(index);
  nodes_[index].stamp = kTaken;
  return index;
}

[[gnu::flatten]] void Extents::give_back(Index index, Stamp stamp) noexcept {
  Node& node = nodes_[index];
  node.stamp = stamp;
  if (nodes_[node.next].is_free()) {
    unlist(node.next);
    absorb_next(index);
  }
  if (nodes_[node.prev].is_free()) {
    index = node.prev;
    unlist(index);
    absorb_next(index);
  }
  list(index);
}

void Extents::shorten(Index index, Address end, Stamp stamp) {
  nodes_.reserve(1);
  give_back(split(index, end), stamp);
}

void Extents::reserve(std::size_t changes) {
  // A change makes at most one extent and two edges.
  nodes_.reserve(static_cast<Index>(3 * changes));
  while (spare_edges_.size() < 2 * changes) spare_edges_.push_back(make_tree_node<Edges>());
}

Index Extents::make_edge(Edges& edges, Address at, Address base) noexcept {
  Edges::node_type edge = std::move(spare_edges_.back());
  spare_edges_.pop_back();
  edge.key() = at;
  edge.mapped() = make_node(at, base, kEdge);
  return edges.insert(std::move(edge)).position->second;
}

Index Extents::add_taken(Range range) {
  // Either extends the run that `facing` has at this address, or opens a run in `own`.
  const auto neighbour = [&](auto& facing, auto& own, Address at, Index Node::* inward) {
    const auto edge = facing.find(at);
    if (edge == facing.end() || nodes_[edge->second].base != range.base) {
      return make_edge(own, at, range.base);
    }
    const Index inner = nodes_[edge->second].*inward;
    nodes_.release(edge->second);
    facing.erase(edge);
    return inner;
  };
  reserve(1);
  const Index index = make_node(range.begin, range.base, kTaken);
  connect(neighbour(run_ends_, run_starts_, range.begin, &Node::prev), index);
  connect(index, neighbour(run_starts_, run_ends_, range.end, &Node::next));
  owned_ += range.size();
  return index;
}

void Extents::withdraw(Index index) {
  reserve(1);
  const Node node = nodes_[index];
  const Range gone = range(index);
  if (node.is_free()) unlist(index);
  nodes_.release(index);
  owned_ -= gone.size();
  if (nodes_[node.prev].stamp == kEdge) {
    run_starts_.erase(gone.begin);
    nodes_.release(node.prev);
  } else {
    connect(node.prev, make_edge(run_ends_, gone.begin, gone.base));
  }
  if (nodes_[node.next].stamp == kEdge) {
    run_ends_.erase(gone.end);
    nodes_.release(node.next);
  } else {
    connect(make_edge(run_starts_, gone.end, gone.base), node.next);
  }
}

void Extents::list_if_free(Index index, std::vector<FreeExtent>& list) const {
  if (nodes_[index].is_free()) list.push_back({range(index), nodes_[index].stamp, index});
}

std::vector<FreeExtent> Extents::free_extents(Bytes least, std::size_t most) const {
  std::vector<FreeExtent> found;
  for (const Bins& bins : bins_) {
    std::size_t left = most;
    for (unsigned bin = bins.previous_occupied(Bins::kCount);
         left != 0 && bin != Bins::kCount && bin >= Bins::of(least);
         bin = bins.previous_occupied(bin)) {
      for (Index at = bins.head(bin); left != 0 && at != kNone; at = nodes_[at].bin.after, --left) {
        list_if_free(at, found);
      }
    }
  }
  return found;
}

void Extents::add_run_ends(std::vector<FreeExtent>& list, std::size_t most) const {
  if (run_starts_.size() <= most) {
    for (const auto& [address, edge] : run_starts_) list_if_free(nodes_[edge].next, list);
    for (const auto& [address, edge] : run_ends_) list_if_free(nodes_[edge].prev, list);
  }
  put_in_order(list);
}

void Extents::list_neighbours(Range range, std::vector<FreeExtent>& list) const {
  const auto look = [&](const Edges& edges, Address at, Index Node::* inward) {
    const auto edge = edges.find(at);
    if (edge != edges.end() && nodes_[edge->second].base == range.base)
      list_if_free(nodes_[edge->second].*inward, list);
  };
  look(run_ends_, range.begin, &Node::prev);
  look(run_starts_, range.end, &Node::next);
}

bool Extents::has_free() const noexcept {
  return std::ranges::any_of(bins_,
                             [](auto& bins) { return bins.next_occupied(0) != Bins::kCount; });
}

std::vector<Range> Extents::runs() const {
  std::vector<Range> found;
  found.reserve(run_starts_.size());
  auto end = run_ends_.begin();
  for (const auto& [begin, edge] : run_starts_) {
    found.push_back({begin, (end++)->first, nodes_[edge].base});
  }
  return found;
}

Bytes Extents::validate() const {
  invariant(run_starts_.size() == run_ends_.size(), "every run has two edges");
  Bytes taken = 0;
  Bytes free = 0;
  Index seen = 0;
  for (const auto& [begin, start] : run_starts_) {
    for (Index index = start;; index = nodes_[index].next) {
      const Node& node = nodes_[index];
      ++seen;
      if (index != start && node.stamp == kEdge) {
        invariant(run_ends_.at(node.begin) == index, "a run's end is in the map");
        break;
      }
      const Node& next = nodes_[node.next];
      invariant(next.prev == index, "extents are linked both ways");
      invariant(node.begin <= next.begin && node.base == next.base, "a run is in address order");
      invariant(!node.is_free() || !next.is_free(), "free neighbours are merged");
      invariant((size_of(index) == 0) == (index == start), "only edges are empty");
      (node.is_free() ? free : taken) += size_of(index);
    }
  }
  invariant(seen == nodes_.in_use(), "no extent node is lost");
  invariant(taken + free == owned_, "extents add up to what is owned");
  for (const Zone zone : kZones) {
    const Bins& bins = bins_[static_cast<std::size_t>(zone)];
    for (unsigned bin = bins.next_occupied(0); bin != Bins::kCount;
         bin = bins.next_occupied(bin + 1)) {
      invariant(bins.head(bin) != kNone, "an occupied bin has an extent");
      for (Index index = bins.head(bin); index != kNone; index = nodes_[index].bin.after) {
        invariant(nodes_[index].is_free(), "only free extents are listed");
        invariant(Bins::of(size_of(index)) == bin && range(index).zone() == zone,
                  "an extent is in the bin for its size and zone");
        free -= size_of(index);
      }
    }
  }
  invariant(free == 0, "every free extent is listed once");
  return taken;
}

void put_in_order(std::vector<FreeExtent>& extents) {
  std::sort(extents.begin(), extents.end(), [](auto& a, auto& b) { return a.range < b.range; });
  const auto same = [](auto& a, auto& b) { return a.node == b.node; };
  extents.erase(std::unique(extents.begin(), extents.end(), same), extents.end());
}

}  // namespace millpond::detail
