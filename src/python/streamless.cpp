// Blocks for Numba, whose frees name no stream and so need a fence over the whole context.
#include <dlfcn.h>

#include <algorithm>

#include "api/defaults.hpp"
#include "python/bridge.hpp"

namespace millpond::detail::bridge {
namespace {

// Numba's own manager waits for the device at every tenth free, so these make it no more often.
constexpr std::uint64_t kManyFrees = 16;
constexpr Bytes kWorthAWait = 16 * kMiB;
constexpr Bytes kShareOfPool = 32;

/// One device's frees that no fence covers yet.
struct Backlog {
  std::atomic<std::uint64_t> frees{0};
  std::atomic<Bytes> bytes{0};
};

Backlog& backlog_of(const PoolCore& pool) {
  static std::array<Backlog, kMostDevices> backlogs;
  return backlogs.at(static_cast<std::size_t>(pool.device()));
}

/// The preload connects to the hooks at its first call, which may be yet to come.
bool hooks_see_captures() {
  static const bool answer = [] {
    void* hook = dlsym(api().library, MILLPOND_SYMBOL(cuMemGetInfo));
    std::size_t free = 0;
    std::size_t total = 0;
    if (hook != nullptr) reinterpret_cast<decltype(&cuMemGetInfo)>(hook)(&free, &total);
    return captures::are_watched();
  }();
  return answer;
}

/// A stream of any device that can reach the pool may be using a block.
std::vector<TimelinePtr> everyone_on_peers(PoolCore& pool) {
  std::vector<TimelinePtr> timelines;
  for (const ContextPtr& peer : pool.binding().peers()) {
    if (!peer->gone()) timelines.push_back(unknown_timeline(*peer));
  }
  return timelines;
}

}  // namespace

StreamlessBlock allocate_streamless(const Pool& pool, std::size_t bytes, bool may_wait) {
  PoolCore& core = *Access::inside(pool).core;
  const TimelinePtr everyone = unknown_timeline(*core.binding().context());
  Backlog& backlog = backlog_of(core);
  if (may_wait && (backlog.bytes >= core.store().budget().ceiling() / kShareOfPool ||
                   (backlog.frees >= kManyFrees && backlog.bytes >= kWorthAWait))) {
    backlog.frees = 0;
    backlog.bytes = 0;
    const Deadline end = core.deadline();
    core.observer().wait_for_context_of(everyone, end);
    for (const TimelinePtr& peer : everyone_on_peers(core))
      core.observer().wait_for_context_of(peer, end);
  }
  return {pool.allocate(bytes, usual_alignment(pool)), everyone};
}

void deallocate(const Pool& pool, const StreamlessBlock& block) {
  if (!block.block || in_forked_child()) return;
  PoolCore& core = *Access::inside(pool).core;
  const std::vector<TimelinePtr> peers = everyone_on_peers(core);
  for (const TimelinePtr& peer : peers)
    core.frees().record_stream(Access::ref(block.block), Caller{peer});
  core.deallocate_after(Access::ref(block.block), block.everyone);
  const auto fence = [](const TimelinePtr& everyone) { return try_fence_context(*everyone); };
  if (hooks_see_captures() && fence(block.everyone) && std::ranges::all_of(peers, fence)) return;
  Backlog& backlog = backlog_of(core);
  ++backlog.frees;
  backlog.bytes += block.block.size() + block.block.wasted_bytes();
}

}  // namespace millpond::detail::bridge
