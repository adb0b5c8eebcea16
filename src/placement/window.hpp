// Chooses where a block goes when no backed range fits it.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "placement/range.hpp"

namespace millpond::detail {

struct Window {
  /// A part of the window with no memory behind it, widened to whole granules.
  struct Gap {
    Range needed;
    Range hole;  ///< The unbacked range around it, into which pages may stick out.
  };

  Range range;
  std::vector<Gap> gaps;
};

/// The place for `request`, over free backed ranges and unbacked holes, that needs the fewest
/// bytes mapped; among equals, the one in the smallest free stretch. Both lists are in address
/// order, and holes are whole granules.
std::optional<Window> choose_window(Request request, std::span<const Range> backed,
                                    std::span<const Range> holes, Bytes granule);

}  // namespace millpond::detail
