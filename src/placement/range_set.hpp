// Disjoint ranges that merge, found by address or by size. For slow paths only.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "placement/range.hpp"
#include "placement/spare_nodes.hpp"

namespace millpond::detail {

/// An add takes two nodes at most, and a remove four.
class RangeSet {
 public:
  void add(Range range);
  /// Removes whatever the set has of `range`.
  void remove(Range range);

  /// The smallest range that fits, and is no larger than `largest`.
  [[nodiscard]] std::optional<Range> best_fit(Request request, Bytes largest = kUnlimited) const;

  [[nodiscard]] Bytes bytes() const noexcept { return bytes_; }
  /// In address order.
  [[nodiscard]] std::vector<Range> ranges() const {
    return {by_address_.begin(), by_address_.end()};
  }

 private:
  using Position = NodeSet<Range>::const_iterator;

  void insert(Range range);
  Position erase(Position position) noexcept;

  NodeSet<Range> by_address_;
  NodeSet<std::pair<Bytes, Range>> by_size_;
  Bytes bytes_ = 0;
};

/// Sorts ranges and joins those that touch.
std::vector<Range> merged(std::vector<Range> ranges);

}  // namespace millpond::detail
