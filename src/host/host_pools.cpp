// The registry of host pools, and their figures together.
#include "host/host_pools.hpp"

#include <algorithm>

#include "base/messages.hpp"
#include "base/process.hpp"
#include "stats/host_counters.hpp"

namespace millpond::detail {
namespace {

/// Its mutex comes before the pools' own, and is not held over a driver call.
class HostRegistry {
 public:
  struct Entry {
    std::shared_ptr<HostCore> core;
    bool closed = false;
  };

  void add(std::shared_ptr<HostCore> core) {
    const std::lock_guard lock{mutex_};
    entries_.push_back({std::move(core)});
  }

  std::vector<Entry> entries() {
    const std::lock_guard lock{mutex_};
    return entries_;
  }

  void close(const std::shared_ptr<HostCore>& core, Deadline deadline) noexcept {
    core->stop_releasing();
    try {
      core->blocks().free_all([](const DriverContext&, HostOwner) { return true; });
      core->trim(0, deadline);
    } catch (const std::exception& error) {
      warn_noexcept("a host pool keeps its memory for now", error);
    }
    const std::lock_guard lock{mutex_};
    const auto entry = std::ranges::find(entries_, core, &Entry::core);
    if (entry == entries_.end()) return;
    entry->closed = true;
    if (core->blocks().books().segments.count != 0) return;
    const HostStats all = total_locked();
    add_stats(gone_, core->stats());
    gone_.peak_live_bytes = all.peak_live_bytes;
    gone_.peak_held_bytes = all.peak_held_bytes;
    gone_.limit_bytes = all.limit_bytes;
    entries_.erase(entry);
  }

  void retry_lingering() noexcept try {
    for (const Entry& entry : entries()) {
      if (entry.closed) close(entry.core, {});
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): they linger a little longer.
  }

  HostStats total() {
    const std::lock_guard lock{mutex_};
    return total_locked();
  }

 private:
  static void add_stats(HostStats& sum, const HostStats& more) noexcept {
    for (const HostCounter& counter : kHostCounters) sum.*counter.member += more.*counter.member;
  }

  /// Pools that are open together add their peaks, which may overstate, and their limits.
  [[nodiscard]] HostStats total_locked() const {
    if (entries_.empty()) return gone_;
    HostStats sum = gone_;
    sum.peak_live_bytes = sum.peak_held_bytes = sum.limit_bytes = 0;
    bool limited = true;
    for (const Entry& entry : entries_) {
      const HostStats stats = entry.core->stats(true);
      limited = limited && stats.limit_bytes != 0;
      add_stats(sum, stats);
    }
    if (!limited) sum.limit_bytes = 0;
    raise_to(sum.peak_live_bytes, gone_.peak_live_bytes);
    raise_to(sum.peak_held_bytes, gone_.peak_held_bytes);
    return sum;
  }

  std::mutex mutex_;
  std::vector<Entry> entries_;
  HostStats gone_;  // The totals of the pools that have gone, and the peaks so far.
};

}  // namespace

std::shared_ptr<HostCore> open_host_pool(const HostSettings& settings) {
  require_original_process();
  auto& registry = immortal<HostRegistry>();
  registry.retry_lingering();
  auto core = std::make_shared<HostCore>(settings);
  // In a forked child the registry keeps its copy, so nothing is destroyed.
  std::shared_ptr<HostCore> open{core.get(), [core, &registry](HostCore* /*same*/) {
                                   if (in_forked_child()) return;
                                   registry.retry_lingering();
                                   registry.close(
                                       core, Deadline::clock::now() + core->settings().max_wait);
                                 }};
  registry.add(core);
  g_read_host_pools = [] { return immortal<HostRegistry>().total(); };
  return open;
}

bool any_host_pool() noexcept { return g_read_host_pools.load() != nullptr; }

void note_host_transfer(const void* host, const Caller& stream) {
  for (const auto& [core, closed] : immortal<HostRegistry>().entries()) {
    if (core->blocks().note_use(reinterpret_cast<Address>(host), stream, WorkMeant::last_call))
      return;
  }
}

}  // namespace millpond::detail
