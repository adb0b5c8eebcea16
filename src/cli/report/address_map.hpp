// A snapshot laid out for drawing: its backed ranges end to end, in a bounded number of runs.
#pragma once

#include <string>
#include <vector>

#include "cli/report/digest.hpp"

namespace millpond::cli {

struct AddressMap {
  /// Neighbouring blocks that look alike. What no run covers is cached.
  struct Run {
    Bytes at = 0;  ///< From the start of the map, which has no gaps.
    Bytes bytes = 0;
    Bytes used = 0;  ///< Less than `bytes` where free slivers were merged in.
    std::uint64_t blocks = 0;
    const detail::LogBlock* largest = nullptr;  ///< Gives the run its state and tag.
    bool mixed = false;                         ///< Some of its blocks have others.
  };

  Bytes bytes = 0;
  std::vector<detail::LogSpan> ranges;  ///< In order, and joined where they touch.
  std::vector<Run> runs;
};

AddressMap lay_out(const Snapshot& snapshot);

}  // namespace millpond::cli
