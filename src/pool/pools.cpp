// The process's pools.
#include "pool/pools.hpp"

#include <algorithm>

namespace millpond::detail {
namespace {

struct Entry {
  std::shared_ptr<PoolCore> core;
  std::weak_ptr<PoolCore> open;  ///< Its last owner closes the pool.
  bool lingering = false;
};

/// Its mutex is a leaf: pools are copied out before anything is asked of them.
class Registry {
 public:
  void add(Entry entry) {
    const std::lock_guard lock{mutex_};
    entries_.push_back(std::move(entry));
  }

  std::vector<Entry> entries() {
    const std::lock_guard lock{mutex_};
    return entries_;
  }

  void close(const std::shared_ptr<PoolCore>& core, Deadline deadline) noexcept {
    const bool empty = core->close(deadline);
    const std::lock_guard lock{mutex_};
    const auto entry = std::find_if(entries_.begin(), entries_.end(),
                                    [&](const Entry& other) { return other.core == core; });
    if (entry == entries_.end()) return;
    entry->lingering = true;
    if (empty) entries_.erase(entry);
  }

  void retry_lingering() noexcept try {
    for (const Entry& entry : entries()) {
      if (entry.lingering) close(entry.core, {});
    }
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): they linger a little longer.
  }

 private:
  std::mutex mutex_;
  std::vector<Entry> entries_;
};

}  // namespace

std::shared_ptr<PoolCore> open_pool(const ContextPtr& context, const Settings& settings) {
  require_alive(*context);
  auto& registry = immortal<Registry>();
  registry.retry_lingering();
  const Settings resolved = with_environment_outputs(settings);
  if (resolved.outputs.level) set_log_level(*resolved.outputs.level);
  const DeviceInfo device = describe_device(context->device());
  auto core = std::make_shared<PoolCore>(context, device, resolved);
  // In a forked child the registry keeps its copy, so nothing is destroyed.
  std::shared_ptr<PoolCore> open{core.get(), [core, &registry](PoolCore* /*same*/) mutable {
                                   if (in_forked_child()) return;
                                   registry.retry_lingering();
                                   registry.close(core, core->deadline());
                                   core.reset();
                                 }};
  registry.add({core, open});
  core->start_monitor(device);
  core->start_releasing();
  return {core.get(), [open](PoolCore* same) mutable {
            if (!in_forked_child()) same->keep_for_buffers(open);
            open.reset();
          }};
}

std::vector<std::shared_ptr<PoolCore>> open_pools() {
  require_original_process();
  std::vector<std::shared_ptr<PoolCore>> pools;
  for (const Entry& entry : immortal<Registry>().entries()) {
    if (auto open = entry.open.lock()) pools.push_back(std::move(open));
  }
  return pools;
}

Bytes trim_siblings(const PoolCore& pool, Deadline deadline) {
  auto& registry = immortal<Registry>();
  Bytes released = 0;
  for (const Entry& entry : registry.entries()) {
    if (entry.core.get() == &pool || entry.core->device() != pool.device()) continue;
    released += entry.core->trim(0, deadline);
  }
  registry.retry_lingering();
  return released;
}

}  // namespace millpond::detail
