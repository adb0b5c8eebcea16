// The kinds of scope, and how one ends.
#include "cache/scope.hpp"

#include <utility>

#include "base/process.hpp"
#include "base/text.hpp"

namespace millpond::detail {
namespace {

constexpr ScopeId kShareableScope = ScopeId{1} << 62;
constexpr ScopeId kGraphScopes = ScopeId{1} << 63;

struct LastingScopes {
  Scope main{kMainScope, "", {}, {}};
  ScopePtr shareable = std::make_shared<Scope>(
      kShareableScope, "a shareable block", ScopeRules{.shareable = true}, std::weak_ptr<Scopes>{});
  ScopePtr overflow = std::make_shared<Scope>(kShareableScope + 1, "a block on the host",
                                              ScopeRules{.on_host = true}, std::weak_ptr<Scopes>{});
};

}  // namespace

void RegionMark::require_open() const {
  if (is_closed)
    fail(ErrorCode::invalid_value, "cannot allocate in region {}: it is paused", quote(name));
}

Scope::~Scope() {
  const std::shared_ptr<Scopes> scopes = in_forked_child() ? nullptr : registry_.lock();
  if (!scopes) return;
  const std::lock_guard lock{scopes->mutex_};
  const auto graph = scopes->graphs_.find(id_);
  if (graph != scopes->graphs_.end() && graph->second.expired()) scopes->graphs_.erase(graph);
  if (!end_.front().caches.empty()) scopes->ended_.splice(scopes->ended_.end(), end_);
}

void Scope::keep_for(const ScopePtr& scope, const Capture& capture) {
  if (capture.graph != nullptr && scope->last_capture_ == capture.id) return;
  std::unique_lock lock{scope->mutex_};
  std::shared_ptr<ScopePtr> share = scope->graphs_share_.lock();
  if (!share) scope->graphs_share_ = share = std::make_shared<ScopePtr>(scope);
  lock.unlock();
  keep_with_graph(capture.graph, std::move(share));
  scope->last_capture_ = capture.id;
}

void Scope::disown_graphs() noexcept {
  ScopePtr owner;  // Dropped after the lock.
  const std::lock_guard lock{mutex_};
  if (const auto share = std::exchange(graphs_share_, {}).lock()) owner.swap(*share);
}

void Scope::add_cache(Index cache) {
  const std::lock_guard lock{mutex_};
  end_.front().caches.insert(cache);
}

std::set<Index> Scope::caches() const {
  const std::lock_guard lock{mutex_};
  return end_.front().caches;
}

MarkPtr Scope::region() const {
  const std::lock_guard lock{mutex_};
  return region_;
}

void Scope::set_region(MarkPtr region) {
  const std::lock_guard lock{mutex_};
  has_region_ = region != nullptr;
  region_ = std::move(region);
}

Scope::CaptureInRegion Scope::capture_in_region() const {
  const std::lock_guard lock{mutex_};
  return capture_in_region_;
}

void Scope::set_capture_in_region(CaptureInRegion capture) {
  const std::lock_guard lock{mutex_};
  capture_in_region_ = std::move(capture);
}

const Scope& Scopes::main() { return immortal<LastingScopes>().main; }

const ScopePtr& Scopes::shareable() { return immortal<LastingScopes>().shareable; }

const ScopePtr& Scopes::overflow() { return immortal<LastingScopes>().overflow; }

ScopePtr Scopes::make_private(bool restorable) {
  const ScopeRules rules{.pinned = true, .whole_pages = true, .restorable = restorable};
  return std::make_shared<Scope>(++private_count_, "a private pool", rules, weak_from_this());
}

ScopePtr Scopes::make_in_region(MarkPtr region, bool for_a_graph) {
  const ScopeRules rules{.pinned = for_a_graph, .whole_pages = true, .one_graph = for_a_graph};
  auto scope = std::make_shared<Scope>(++private_count_, "a region", rules, weak_from_this());
  scope->set_region(std::move(region));
  return scope;
}

ScopePtr Scopes::make_loan() {
  return std::make_shared<Scope>(++private_count_, "a loan", ScopeRules{}, weak_from_this());
}

ScopePtr Scopes::of_graph(const Capture& capture) {
  ScopePtr scope;  // Before the lock, which its end takes.
  {
    const std::lock_guard lock{mutex_};
    const ScopeId id = kGraphScopes | capture.id;
    if (const auto known = graphs_.find(id); known != graphs_.end()) scope = known->second.lock();
    if (!scope) {
      // Not whole pages: a program may keep thousands of graphs with a few KiB each.
      const ScopeRules rules{.pinned = true, .one_graph = true};
      scope = std::make_shared<Scope>(id, "a graph", rules, weak_from_this());
      graphs_[id] = scope;
    }
  }
  Scope::keep_for(scope, capture);
  return scope;
}

std::list<Scope::End> Scopes::take_ended() noexcept {
  const std::lock_guard lock{mutex_};
  return std::exchange(ended_, {});
}

}  // namespace millpond::detail
