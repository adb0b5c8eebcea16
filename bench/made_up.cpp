// Traces that no job recorded: the hardest cases for a pool that moves pages.
#include <cmath>
#include <random>

#include "worker.hpp"

namespace millpond::bench {
namespace {

using detail::kGiB;
using detail::kKiB;
using detail::kMiB;

/// Every block has a slot of its own, and all are freed at the end.
template <typename Size>
Trace make_trace(const char* name, std::uint32_t count, Bytes most_live, Size next_size) {
  std::mt19937_64 random{1};  // NOLINT(*-random-generator-seed, cert-*): the same on every run.
  Trace trace{"", name, {}, count, 1};
  std::vector<detail::TraceEvent> frees;
  Bytes live = 0;
  for (std::uint32_t slot = 0; slot < count; ++slot) {
    const Bytes size = next_size(static_cast<double>(random() >> 11U) * 0x1p-53);
    while (live + size > most_live) {
      std::swap(frees[random() % frees.size()], frees.back());
      live -= trace.events.emplace_back(frees.back()).size;
      frees.pop_back();
    }
    trace.events.push_back({size, slot});
    frees.push_back({size, slot, 0, true});
    trace.peak_live = std::max(trace.peak_live, live += size);
  }
  trace.events.insert(trace.events.end(), frees.begin(), frees.end());
  return trace;
}

}  // namespace

std::vector<Trace> random_churns(bool quick) {
  const std::uint32_t count = quick ? 300 : 40'000;
  return {make_trace("uniform to 256 MiB", count, 16'000 * kMiB,
                     [](double share) { return 1 + static_cast<Bytes>(share * 256 * kMiB); }),
          make_trace("log-uniform, 1 KiB to 1 GiB", count, 16'000 * kMiB, [](double share) {
            return static_cast<Bytes>(kKiB * std::exp2(20 * share));
          })};
}

std::vector<Trace> fills(const Context& context) {
  constexpr Bytes kAll = 75 * kGiB;
  if (context.free_memory() < kAll + kGiB) return {};
  return {make_trace("one block", 1, kAll, [](double /*share*/) { return kAll; }),
          make_trace("300 blocks", 300, kAll, [](double /*share*/) { return kAll / 300; })};
}

}  // namespace millpond::bench
