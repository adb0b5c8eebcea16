// The workloads, as templates so that every allocator is called directly.
//
// An Allocator is made from a Setting, and has a Handle type, allocate(size, lane),
// free(handle, size, lane) and peak_held(). It throws when it is out of memory.
#pragma once

#include <algorithm>
#include <exception>
#include <string>
#include <vector>

#include "worker.hpp"

namespace millpond::bench {

struct Setting {
  Context context;
  Bytes limit = 0;      ///< 0 for none.
  std::string options;  ///< For millpond alone.
};

template <typename Allocator>
double time_pairs(const Job& job, Bytes size, std::size_t threads) {
  const std::vector<Lane> lanes = make_lanes(job, threads);
  Allocator allocator{Setting{job.context}};
  return time_loop(job, threads, [&](std::size_t thread, std::size_t count) {
    const Lane& lane = lanes[thread];
    while (count-- != 0) allocator.free(allocator.allocate(size, lane), size, lane);
  });
}

template <typename Allocator>
void measure_pairs(const Job& job) {
  if (!job.wants(Part::pair)) return;
  for (const std::size_t threads : {1U, 8U}) {
    const std::string suffix = threads == 1 ? "" : ", 8 threads";
    emit("pair/4 KiB" + suffix, time_pairs<Allocator>(job, 4 * detail::kKiB, threads));
    emit("pair/8 MiB" + suffix, time_pairs<Allocator>(job, 8 * detail::kMiB, threads));
  }
}

/// Replays a trace on idle streams, as often as it is asked to.
template <typename Allocator>
class Replay {
 public:
  Replay(const Job& job, const Trace& trace, Bytes limit = 0)
      : trace_{trace},
        lanes_{make_lanes(job, trace.streams)},
        allocator_{Setting{job.context, limit, job.options()}},
        blocks_(trace.slots) {}

  /// Nanoseconds a call.
  double pass() {
    return pass([](const detail::TraceEvent&) {});
  }

  template <typename AfterCall>
  double pass(AfterCall after_call) {
    const double time = nanoseconds([&] {
      for (const detail::TraceEvent& event : trace_.events) {
        const Lane& lane = lanes_[event.stream];
        if (event.is_free) {
          allocator_.free(blocks_[event.slot], event.size, lane);
        } else {
          blocks_[event.slot] = allocator_.allocate(event.size, lane);
        }
        after_call(event);
      }
    });
    for (const Lane& lane : lanes_) lane.synchronize();
    return time / static_cast<double>(trace_.events.size());
  }

  [[nodiscard]] double held_over_live() {
    return static_cast<double>(allocator_.peak_held()) / static_cast<double>(trace_.peak_live);
  }

  Allocator& allocator() { return allocator_; }

 private:
  const Trace& trace_;
  std::vector<Lane> lanes_;
  Allocator allocator_;
  std::vector<typename Allocator::Handle> blocks_;
};

/// Three passes on a fresh allocator. That is repeated unless it takes over a second, and the times
/// are medians.
template <typename Allocator>
void measure_replay(const Job& job, const Trace& trace, bool report_held = true) {
  if (!job.wants(Part::replay)) return;
  std::vector<double> cold;
  std::vector<double> warm;
  for (int repeat = 0; repeat < (job.quick ? 1 : 3); ++repeat) {
    Replay<Allocator> replay{job, trace};
    cold.push_back(replay.pass());
    if (report_held && repeat == 0) emit("held/" + trace.name, replay.held_over_live());
    replay.pass();
    warm.push_back(replay.pass());
    if (report_held && repeat == 0) emit("held after 3/" + trace.name, replay.held_over_live());
    if (repeat == 0 && (cold[0] + 2 * warm[0]) * static_cast<double>(trace.events.size()) > 1e9)
      break;
  }
  emit("cold/" + trace.name, median(cold));
  emit("warm/" + trace.name, median(warm));
}

/// One cold pass each.
template <typename Allocator>
void measure_made_up(const Job& job) {
  const auto milliseconds = [](Replay<Allocator>& replay, const Trace& trace) {
    return replay.pass() * static_cast<double>(trace.events.size()) / 1e6;
  };
  const std::vector<Trace> none;
  for (const Trace& trace : job.wants(Part::churn) ? random_churns(job.quick) : none) {
    Replay<Allocator> replay{job, trace};
    emit("churn/" + trace.name, milliseconds(replay, trace));
    emit("churn held/" + trace.name, replay.held_over_live());
  }
  for (const Trace& trace : job.wants(Part::fill) ? fills(job.context) : none) {
    Replay<Allocator> replay{job, trace};
    emit("fill/" + trace.name, milliseconds(replay, trace));
  }
}

/// The first of some limits, as multiples of peak live, under which one pass completes.
template <typename Allocator>
void measure_smallest_limit(const Job& job, const Trace& trace) {
  if (!job.wants(Part::limit)) return;
  for (const double factor : {1.01, 1.02, 1.03, 1.05, 1.1, 1.25, 1.5, 2.0, 4.0, 8.0}) {
    try {
      const auto limit = static_cast<Bytes>(static_cast<double>(trace.peak_live) * factor);
      Replay<Allocator>{job, trace, limit}.pass();
      return emit("limit/" + trace.name, factor);
    } catch (const typename Allocator::Exhausted&) {
      continue;
    }
  }
}

template <typename Allocator>
void measure_all(const Job& job) {
  measure_pairs<Allocator>(job);
  for (const Trace& trace : job.traces) measure_replay<Allocator>(job, trace);
}

}  // namespace millpond::bench
