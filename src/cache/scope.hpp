// Scopes: sets of blocks that a pool keeps apart from its others.
#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "driver/capture.hpp"
#include "placement/node_pool.hpp"

namespace millpond::detail {

/// Never reused within a pool.
using ScopeId = std::uint64_t;
inline constexpr ScopeId kMainScope = 0;

struct ScopeRules {
  /// While the scope lasts, its memory serves no other scope, and is neither moved nor released.
  bool pinned = false;
  /// It shares no page with another scope, unless the pool has no other way to serve it.
  bool whole_pages = false;
  /// A freed block can be had again at its address, and so the scope has no slabs.
  bool restorable = false;
  /// Each block is one cuMemAlloc, which goes back to the driver once it is freed and has passed.
  bool shareable = false;
  /// All its blocks were allocated in one capture.
  bool one_graph = false;
  /// Each block is host pages of its own, which go back as a shareable block does.
  bool on_host = false;

  /// Its caches hear when it ends. Until then other scopes get whole idle pages from it at most.
  [[nodiscard]] bool keeps_apart() const noexcept { return pinned || whole_pages; }
  [[nodiscard]] bool is_uncached() const noexcept { return shareable || on_host; }
  /// Its pages can go nowhere while it lasts, so zones would only make it larger.
  [[nodiscard]] bool ignores_zones() const noexcept { return pinned && whole_pages; }
};

/// What the scopes and caches of a region know of it.
struct RegionMark {
  std::string name;
  /// From the start of a pause to the end of a resume. Nothing can be allocated in it then.
  std::atomic<bool> is_closed{false};

  void require_open() const;
};

using MarkPtr = std::shared_ptr<const RegionMark>;

class Scopes;

/// A pinned scope's owners are its private pool's handles and its graphs. When the last has gone it
/// *ends*, on any thread, and its pool finds out at its next reading.
class Scope {
 public:
  /// What a pool must do about a scope that has ended.
  struct End {
    ScopeId scope = kMainScope;
    std::set<Index> caches;  ///< Those that are in it, or have blocks that wait for its end.
  };

  Scope(ScopeId id, std::string_view name, ScopeRules rules, std::weak_ptr<Scopes> registry)
      : id_{id}, name_{name}, rules_{rules}, registry_{std::move(registry)}, end_{{id, {}}} {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  [[nodiscard]] ScopeId id() const noexcept { return id_; }
  /// For messages, such as "a graph". Empty for the main scope.
  [[nodiscard]] std::string_view name() const noexcept { return name_; }
  [[nodiscard]] const ScopeRules& rules() const noexcept { return rules_; }

  /// Makes the graph an owner. It calls the driver.
  static void keep_for(const std::shared_ptr<Scope>& scope, const Capture& capture);
  /// Its graphs stop being owners. None of them may be running, or run again.
  void disown_graphs() noexcept;
  [[nodiscard]] bool has_served_a_graph() const noexcept { return last_capture_ != 0; }
  /// Whether all its blocks were allocated in that capture.
  [[nodiscard]] bool is_only_for(const Capture& capture) const noexcept {
    return rules_.one_graph && last_capture_ == capture.id;
  }

  /// Has the cache told of its end.
  void add_cache(Index cache);
  [[nodiscard]] std::set<Index> caches() const;

  /// The region that it is paused with, or null. A cache takes this when it opens.
  [[nodiscard]] MarkPtr region() const;
  void set_region(MarkPtr region);
  [[nodiscard]] bool has_region() const noexcept {
    return has_region_.load(std::memory_order_relaxed);
  }
  /// For a private pool: the last capture that allocated from it inside its region.
  struct CaptureInRegion {
    std::uint64_t id = 0;
    std::weak_ptr<void> stay;  ///< Expires when the thread that did so leaves the region.
  };
  [[nodiscard]] CaptureInRegion capture_in_region() const;
  void set_capture_in_region(CaptureInRegion capture);

 private:
  const ScopeId id_;
  const std::string_view name_;
  const ScopeRules rules_;
  const std::weak_ptr<Scopes> registry_;
  std::atomic<std::uint64_t> last_capture_{0};  // The last whose graph became an owner.
  mutable std::mutex mutex_;                    // A leaf.
  std::list<End> end_;                          // One, made ahead so that ending cannot fail.
  std::weak_ptr<std::shared_ptr<Scope>> graphs_share_;  // They all own it through this one pointer.
  MarkPtr region_;
  CaptureInRegion capture_in_region_;
  std::atomic<bool> has_region_{false};
};

using ScopePtr = std::shared_ptr<Scope>;

/// A pool's scopes. Any thread may call it, under any lock.
class Scopes : public std::enable_shared_from_this<Scopes> {
 public:
  static const Scope& main();
  static const ScopePtr& shareable();
  static const ScopePtr& overflow();
  [[nodiscard]] ScopePtr make_private(bool restorable);
  /// A region's own, or that of what one graph allocates inside it.
  [[nodiscard]] ScopePtr make_in_region(MarkPtr region, bool for_a_graph);
  /// It has no blocks of its own. Those that were lent wait for its end, as for a graph's.
  [[nodiscard]] ScopePtr make_loan();
  /// The graph's own scope, which the graph now keeps. It calls the driver, so hold no lock.
  [[nodiscard]] ScopePtr of_graph(const Capture& capture);

  /// Those that have ended since the last call.
  [[nodiscard]] std::list<Scope::End> take_ended() noexcept;

 private:
  friend class Scope;

  std::atomic<ScopeId> private_count_{kMainScope};
  std::mutex mutex_;  // A leaf.
  std::map<ScopeId, std::weak_ptr<Scope>> graphs_;
  std::list<Scope::End> ended_;
};

}  // namespace millpond::detail
