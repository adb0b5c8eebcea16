// Whether a job's live memory keeps rising, and whose does.
//
// The job is split into fifths by its allocations, each with its lowest and highest live memory.
// Memory keeps rising if one of those rose in every fifth after the second, and the lowest rose in
// all by 32 MiB and a tenth of the peak. A line grew if its own memory did so, by 4 MiB and a
// thousandth of the peak. A long job's second half is also judged alone. With under 50 samples the
// rule is adapted, and the verdict may be unknown.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/report/digest.hpp"

namespace millpond::cli {

/// A tenth of the whole, and enough to be worth anyone's time.
inline bool matters(Bytes part, Bytes whole) {
  return part >= 32 * detail::kMiB && part >= whole / 10;
}

struct Rise {
  Bytes from = 0;
  Bytes to = 0;

  [[nodiscard]] Bytes bytes() const { return detail::excess(to, from); }
};

struct Trend {
  enum class Verdict : std::uint8_t { unknown, steady, rising };

  struct Grower {
    StackTable::Id site = 0;
    Rise rise;
  };

  Verdict verdict = Verdict::unknown;
  std::uint64_t looks = 0;

  // If it is rising.
  bool by_peak = false;  ///< The samples are too few to show the troughs.
  Rise rise;
  double from_t = 0;
  double to_t = 0;
  std::optional<std::string> tag;  ///< That has most of the rise.

  std::vector<Grower> growers;  ///< The fastest first. A small leak shows here alone.
};

Trend trend_of(const Digest& digest);

}  // namespace millpond::cli
