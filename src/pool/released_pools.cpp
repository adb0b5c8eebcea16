// Ending released private pools once the device has passed.
#include "pool/released_pools.hpp"

#include <algorithm>

#include "base/process.hpp"

namespace millpond::detail {
namespace {

// The wait takes time even on an idle device, which max_wait=0 is not meant to forbid.
constexpr std::chrono::milliseconds kLeastWait{100};

}  // namespace

void ReleasedPools::add(const ScopePtr& scope) {
  const std::lock_guard lock{mutex_};
  forget_ended();
  scopes_.emplace(++added_, scope);
}

void ReleasedPools::end(Deadline deadline) {
  require_original_process();
  std::uint64_t last = 0;  // The wait does not cover the graphs of those that are added later.
  {
    const std::lock_guard lock{mutex_};
    forget_ended();
    if (scopes_.empty()) return;
    last = added_;
  }
  const WithoutHostLock unlocked;
  deadline = std::max(deadline, Deadline::clock::now() + kLeastWait);
  for (const ContextPtr& context : binding_.contexts_with_access()) {
    if (!context->is_green() && !wait_for_context(context, deadline)) return;
  }
  const std::lock_guard lock{mutex_};
  while (!scopes_.empty() && scopes_.begin()->first <= last) {
    if (const ScopePtr scope = scopes_.begin()->second.lock()) scope->disown_graphs();
    scopes_.erase(scopes_.begin());
    ++endings_;
  }
}

void ReleasedPools::forget_ended() {
  endings_ += std::erase_if(scopes_, [](const auto& entry) { return entry.second.expired(); });
}

}  // namespace millpond::detail
