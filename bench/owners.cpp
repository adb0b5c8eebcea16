// What an owning type costs beyond the raw pair.
#include "owners.hpp"

#include <map>

#include "millpond/millpond.hpp"

namespace millpond::bench {
namespace {

constexpr Bytes kSize = 4 * detail::kKiB;

using Loop = std::function<void(std::size_t thread, std::size_t count)>;

template <typename Pair>
Loop loop_of(const std::vector<Stream>& streams, Pair pair) {
  return [&streams, pair](std::size_t thread, std::size_t count) {
    for (const Stream& stream = streams[thread]; count-- != 0;) pair(stream);
  };
}

}  // namespace

void measure_owners(const Job& job) {
  const Pool& pool = default_pool(job.context.device());
  const Stream legacy = Stream::legacy(job.context);
  for (const std::size_t threads : {1U, 8U}) {
    std::vector<Stream> streams;
    const auto raw = [&](const Stream& s) { pool.deallocate(pool.allocate(kSize, s), s); };
    std::map<std::string, Loop> loops{
        {"raw", loop_of(streams, raw)},
        {"AlignedBuffer", loop_of(streams, [&](auto& s) { AlignedBuffer<char>{kSize, s, pool}; })},
        {"lease", loop_of(streams, [&](auto& s) { DeviceBytes{kSize, s, pool}; })},
        {"lease, no pool given", loop_of(streams, [](auto& s) { DeviceBytes{kSize, s}; })}};
    if (threads == 1) {
      loops["raw, default stream"] = loop_of(streams, [&](auto&) { raw(legacy); });
      loops["lease, nothing given"] = loop_of(streams, [](auto&) { DeviceBytes{kSize}; });
    }
    // They take turns, since the differences are smaller than the machine's drift.
    std::map<std::string, std::vector<double>> times;
    for (int turn = 0; turn < (job.quick ? 1 : 3); ++turn) {
      for (const auto& [name, loop] : loops) {
        // New streams, since a stream's lock favours only the first few threads that it meets.
        for (streams.clear(); streams.size() < threads;) streams.emplace_back(job.context);
        times[name].push_back(time_loop(job, threads, loop));
      }
    }
    for (auto& [name, turns] : times) {
      emit((threads == 1 ? "owner/" : "owner, 8 threads/") + name, median(turns));
    }
  }
}

}  // namespace millpond::bench
