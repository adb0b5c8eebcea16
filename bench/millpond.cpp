// millpond on attached streams and on bare handles, and with each slack of its curve.
#include <malloc.h>

#include <random>

#include "base/text.hpp"
#include "cli/replay.hpp"
#include "driver/api.hpp"
#include "logging.hpp"
#include "millpond/millpond.hpp"
#include "owners.hpp"
#include "two_threads.hpp"

namespace millpond::bench {
namespace {

using detail::kKiB;

Options limited_to(Bytes limit, const std::string& otherwise = "") {
  return Options::parse(limit != 0 ? detail::text("limit={}", limit) : otherwise);
}

template <bool kBare>
class Millpond {
 public:
  using Handle = Block;
  using Exhausted = OutOfMemory;

  explicit Millpond(const Setting& setting)
      : pool_{setting.context, limited_to(setting.limit, setting.options)} {}

  Block allocate(Bytes size, const Lane& lane) { return pool_.allocate(size, stream_of(lane)); }
  void free(const Block& block, Bytes /*size*/, const Lane& lane) {
    pool_.deallocate(block, stream_of(lane));
  }

  Block allocate(Bytes size) { return pool_.allocate(size); }
  void free(const Block& block) { pool_.deallocate(block); }

  [[nodiscard]] Bytes peak_held() const { return stats().peak_held_bytes; }
  [[nodiscard]] Stats stats() const { return pool_.stats(); }

 private:
  static decltype(auto) stream_of(const Lane& lane) {
    if constexpr (kBare) {
      return BareStream{lane.handle};
    } else {
      return *lane.attached;  // NOLINT(bugprone-unchecked-optional-access)
    }
  }

  Pool pool_;
};

/// Makes the driver calls of a hit on a bare handle and nothing else, so no such hit is faster.
class BareCalls {
 public:
  using Handle = unsigned long long;

  explicit BareCalls(const Setting& /*setting*/) {}

  [[nodiscard]] Handle allocate(Bytes /*size*/, const Lane& lane) const {
    CUstreamCaptureStatus status{};
    Handle id = 0;
    api_.cuStreamIsCapturing(lane.handle, &status);
    api_.cuStreamGetId(lane.handle, &id);
    return id;
  }

  void free(Handle /*block*/, Bytes size, const Lane& lane) const {
    thread_local const std::shared_ptr<CUevent_st> fence = make_fence();
    static_cast<void>(allocate(size, lane));
    detail::check(api_.cuEventRecord(fence.get(), lane.handle), "cuEventRecord");
  }

 private:
  [[nodiscard]] std::shared_ptr<CUevent_st> make_fence() const {
    CUevent event = nullptr;
    detail::check(api_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    return {event, api_.cuEventDestroy};
  }

  const detail::Api& api_ = detail::load_driver();
};

double host_bytes_in_use() {
  const struct mallinfo2 info = mallinfo2();
  return static_cast<double>(info.uordblks + info.hblkhd);
}

void measure_crowd(const Job& job, Bytes size, std::size_t count, const std::string& name) {
  const Stream stream{job.context};
  const Pool pool{job.context};
  std::vector<Block> blocks(count);
  const double host_before = host_bytes_in_use();
  for (Block& block : blocks) block = pool.allocate(size, stream);

  emit("crowd pair/" + name, time_loop(job, 1, [&](std::size_t, std::size_t pairs) {
         while (pairs-- != 0) pool.deallocate(pool.allocate(size, stream), stream);
       }));
  std::minstd_rand random{1};  // NOLINT(*-random-generator-seed, cert-*): the same on every run.
  emit("crowd churn/" + name, time_loop(job, 1, [&](std::size_t, std::size_t pairs) {
         while (pairs-- != 0) {
           Block& victim = blocks[random() % count];
           pool.deallocate(victim, stream);
           victim = pool.allocate(size, stream);
         }
       }));
  pool.deallocate(blocks.back().data());  // Builds the index by address, so that it counts too.
  emit("crowd host/" + name, (host_bytes_in_use() - host_before) / static_cast<double>(count));
}

void measure_third_pass_moves(const Job& job, const Trace& trace) {
  Replay<Millpond<false>> replay{job, trace};
  replay.pass();
  replay.pass();
  const Stats before = replay.allocator().stats();
  replay.pass();
  const Stats after = replay.allocator().stats();
  emit("mapped/" + trace.name, static_cast<double>(after.pages_moved + after.pages_created -
                                                   before.pages_moved - before.pages_created));
}

void verify_under_limit(const Job& job, const Trace& trace) {
  detail::TraceReader reader{trace.path};
  const Pool pool{job.context, limited_to(trace.peak_live + trace.peak_live * 3 / 100)};
  const cli::ReplayResult result = cli::replay(reader, pool, true);
  emit("verified/" + trace.name,
       result.failed_allocations == 0 && result.corruption.empty() ? 1 : 0);
}

void measure_churn_under_limit(const Job& job, const Trace& trace) try {
  Replay<Millpond<false>>{job, trace, trace.peak_live + trace.peak_live / 10}.pass();
  emit("churn limit/" + trace.name, 1);
} catch (const OutOfMemory&) {
  emit("churn limit/" + trace.name, 0);
}

void measure_crowds(const Job& job) {
  for (const Bytes size : {4 * kKiB, 40 * kKiB}) {
    const std::string name = detail::text("{} KiB", size / kKiB);
    measure_crowd(job, size, 1'000, name + "/few");
    if (!job.quick) measure_crowd(job, size, 1'000'000, name + "/many");
  }
}

void run(const Job& job) {
  if (job.variant == "bare") {
    measure_pairs<Millpond<true>>(job);
    return;
  }
  if (job.variant == "bare-calls") return measure_pairs<BareCalls>(job);
  if (job.variant == "buffers") return measure_owners(job);
  if (job.variant == "logging") return measure_logging(job);
  measure_all<Millpond<false>>(job);
  measure_made_up<Millpond<false>>(job);
  measure_two_threads<Millpond<false>>(job);
  if (job.wants(Part::churn) && job.options().empty()) {
    for (const Trace& trace : random_churns(job.quick)) measure_churn_under_limit(job, trace);
  }
  if (job.wants(Part::crowd)) measure_crowds(job);
  for (const Trace& trace : job.traces) {
    if (job.wants(Part::replay) && job.options().empty()) measure_third_pass_moves(job, trace);
    measure_smallest_limit<Millpond<false>>(job, trace);
    if (job.wants(Part::limit)) verify_under_limit(job, trace);
  }
}

}  // namespace
}  // namespace millpond::bench

int main(int argc, char** argv) {
  return millpond::bench::run_worker(argc, argv, millpond::bench::run);
}
