// Chooses where a block goes when no backed range fits it.
#include "placement/window.hpp"

#include <algorithm>
#include <tuple>

namespace millpond::detail {
namespace {

struct Piece {
  Range range;
  bool backed = false;
  Bytes unbacked_before = 0;
};

using Stretch = std::span<const Piece>;

std::vector<Piece> interleave(std::span<const Range> backed, std::span<const Range> holes) {
  std::vector<Piece> pieces;
  pieces.reserve(backed.size() + holes.size());
  Bytes unbacked = 0;
  auto next_backed = backed.begin();
  auto next_hole = holes.begin();
  while (next_backed != backed.end() || next_hole != holes.end()) {
    if (next_hole == holes.end() || (next_backed != backed.end() && *next_backed < *next_hole)) {
      pieces.push_back({*next_backed++, true, unbacked});
    } else {
      pieces.push_back({*next_hole, false, unbacked});
      unbacked += (next_hole++)->size();
    }
  }
  return pieces;
}

Bytes unbacked_below(Stretch stretch, Address address) {
  const auto after = std::partition_point(stretch.begin(), stretch.end(), [&](const Piece& piece) {
    return piece.range.begin <= address;
  });
  if (after == stretch.begin()) return stretch.front().unbacked_before;
  const Piece& piece = *(after - 1);
  const Bytes inside = std::min(address, piece.range.end) - piece.range.begin;
  return piece.unbacked_before + (piece.backed ? 0 : inside);
}

struct Choice {
  Bytes cost = kUnlimited;
  Bytes stretch_size = 0;
  Range range;
};

void consider(Stretch stretch, Request request, Bytes granule, Choice& best) {
  const Range whole = stretch.front().range.part(stretch.front().range.begin,  //
                                                 stretch.back().range.end);
  if (whole.size() < request.size) return;
  const auto try_at = [&](Address begin) {
    const Address end = begin + request.size;
    if (begin < whole.begin || end > whole.end) return;
    const Bytes cost = unbacked_below(stretch, align_up(end, granule)) -
                       unbacked_below(stretch, align_down(begin, granule));
    if (std::tuple{cost, whole.size()} < std::tuple{best.cost, best.stretch_size}) {
      best = {cost, whole.size(), whole.part(begin, end)};
    }
  };
  // Sliding a window changes its cost steadily between pieces, so a best one touches a boundary.
  for (const Piece& piece : stretch) {
    try_at(align_up(piece.range.begin, request.alignment));
    if (piece.backed) try_at(align_down(excess(piece.range.end, request.size), request.alignment));
  }
}

}  // namespace

std::optional<Window> choose_window(Request request, std::span<const Range> backed,
                                    std::span<const Range> holes, Bytes granule) {
  const std::vector<Piece> pieces = interleave(backed, holes);
  Choice best;
  for (std::size_t first = 0, end = 0; first < pieces.size(); first = end) {
    end = first + 1;
    while (end < pieces.size() && pieces[end - 1].range.joins(pieces[end].range)) ++end;
    consider(Stretch{pieces}.subspan(first, end - first), request, granule, best);
  }
  if (best.cost == kUnlimited) return std::nullopt;

  Window window{best.range, {}};
  for (const Range& hole : holes) {
    if (!hole.overlaps(best.range)) continue;
    const Address begin = std::max(hole.begin, align_down(best.range.begin, granule));
    const Address end = std::min(hole.end, align_up(best.range.end, granule));
    window.gaps.push_back({hole.part(begin, end), hole});
  }
  return window;
}

}  // namespace millpond::detail
