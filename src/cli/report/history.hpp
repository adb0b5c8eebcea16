// Memory over time, in a bounded number of buckets that keep their peaks.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "cli/report/shares.hpp"

namespace millpond::cli {

struct Moment {
  double t = 0;
  Bytes live = 0;
  Bytes held = 0;
  std::array<Bytes, 6> rest{};    ///< Wasted, pending, pinned, cached, overflowed and paused.
  std::vector<TagShare> tags;     ///< The largest few.
  std::vector<StackShare> sites;  ///< The same.
};

class History {
 public:
  struct Marks {
    std::uint64_t count = 0;
    double first_t = 0;

    void add(const Marks& later) {
      if (count == 0) first_t = later.first_t;
      count += later.count;
    }
  };

  struct Bucket {
    std::uint64_t index = 0;
    Moment top;   ///< The one with the most live.
    Moment last;  ///< Set where a pause follows, or else a peak would seem to last.
    bool has_last = false;
    Bytes most_held = 0;
    Bytes least_live = detail::kUnlimited;
    Marks failures;
    Marks overflows;
  };

  /// Call before the state changes at `t`. describe(moment) fills in the state as it still is.
  template <typename Describe>
  void before(double t, Describe describe) {
    if (!buckets_.empty() && t - now_ > width_) close(describe);
  }

  /// Call after the change. describe(moment) is called only for a moment that is kept.
  template <typename Describe>
  void after(double t, Bytes live, Bytes held, Describe describe) {
    const bool fresh = advance(t);
    Bucket& bucket = buckets_.back();
    bucket.most_held = std::max(bucket.most_held, held);
    bucket.least_live = std::min(bucket.least_live, live);
    bucket.has_last = false;
    if (!fresh && live <= bucket.top.live) return;
    bucket.top.t = now_;
    describe(bucket.top);
  }

  /// Notes the state that the last change left.
  template <typename Describe>
  void close(Describe describe) {
    if (buckets_.empty()) return;
    Bucket& bucket = buckets_.back();
    bucket.has_last = true;
    bucket.last.t = now_;
    describe(bucket.last);
  }

  /// At the time of the last change.
  void mark(Marks Bucket::* kind, std::uint64_t count = 1) {
    (buckets_.back().*kind).add({count, now_});
  }

  [[nodiscard]] const std::vector<Bucket>& buckets() const noexcept { return buckets_; }

 private:
  /// Returns whether `t` opened a bucket.
  bool advance(double t);
  void double_width();

  std::vector<Bucket> buckets_;
  double origin_ = 0;
  double now_ = 0;
  double width_ = 1e-6;
};

}  // namespace millpond::cli
