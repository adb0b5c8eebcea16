// The troughs of a job's memory, in order of its own work rather than by the clock.
#pragma once

#include <cstdint>
#include <vector>

#include "cli/report/shares.hpp"

namespace millpond::cli {

class Course {
 public:
  /// One look at the job, or several in a row: a log's samples, or a trace's allocations.
  struct Looks {
    std::uint64_t count = 0;
    std::uint64_t allocations = 0;  ///< That the job had made by the last.
    Bytes peak = 0;                 ///< Its peak live by then.
    Bytes floor = detail::kUnlimited;
    double floor_t = 0;
    Bytes most_paused = 0;

    void extend(const Looks& next);
  };

  struct Stretch : Looks {
    // Each one's own floor.
    std::vector<TagShare> tags;
    std::vector<StackShare> sites;

    void extend(const Looks& next, const std::vector<TagShare>& next_tags,
                const std::vector<StackShare>& next_sites);
  };

  void add(const Looks& looks, const std::vector<TagShare>& tags,
           const std::vector<StackShare>& sites);

  /// How many looks make a stretch by now. It doubles, so that their number is bounded.
  [[nodiscard]] std::uint64_t stride() const noexcept { return stride_; }
  [[nodiscard]] const std::vector<Stretch>& stretches() const noexcept { return stretches_; }

 private:
  void double_stride();

  std::vector<Stretch> stretches_;
  std::uint64_t stride_ = 1;
};

}  // namespace millpond::cli
