// One device's graph pools and MemPools, and which allocations go to them.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "common.hpp"

namespace millpond::torch {

class PrivatePools {
 public:
  using Filter = std::function<bool(cudaStream_t)>;

  struct Target {
    MempoolId_t id = kNoPool;
    std::optional<Pool> pool;  ///< Empty if it has an allocator of its own, which PyTorch serves.
  };

  explicit PrivatePools(const Pool& parent) : parent_{parent} {}

  /// Makes the pool if it is new. Returns whether it is millpond's to serve.
  bool retain(MempoolId_t id, bool has_allocator) {
    const std::lock_guard lock{mutex_};
    return retain_locked(id, has_allocator).pool.has_value();
  }

  /// Its memory stays pinned until its graphs are gone too, or it is wanted and they have run.
  void release(MempoolId_t id) {
    const std::lock_guard lock{mutex_};
    Entry& entry = at(id);
    if (--entry.uses != 0) return;
    last_released_ = {id, 0};
    for (const std::optional<Pool>& part : {entry.pool, entry.annex}) {
      if (part && !entry.has_other_graphs) bridge::note_released(*part);
    }
    if (entry.pool) {
      for (const bridge::Segment& segment : bridge::segments(parent_)) {
        if (segment.scope == bridge::scope_of(*entry.pool)) last_released_.second += segment.bytes;
      }
    }
    std::erase_if(routes_, [&](const Route& route) { return route.id == id; });
    routing_ = !routes_.empty();
    pools_.erase(id);
  }

  /// What the pool had, if it was the last to go.
  std::size_t take_size_of_released(MempoolId_t id) {
    const std::lock_guard lock{mutex_};
    return last_released_.first == id ? std::exchange(last_released_.second, 0) : 0;
  }

  /// Also retains it, and returns what retain does. `end` gives `note` back.
  bool begin(MempoolId_t id, Filter filter, MempoolId_t note) {
    const std::lock_guard lock{mutex_};
    TORCH_CHECK(find_route(id) == routes_.end(), "already allocating to this memory pool");
    // A CUDAGraph's route takes only its own capture, which has yet to begin.
    const bool is_of_a_graph = !filter(c10::cuda::getCurrentCUDAStream());
    const bool ours = retain_locked(id, false).pool.has_value();
    routes_.push_back({id, std::move(filter), note, is_of_a_graph});
    routing_ = true;
    return ours;
  }

  MempoolId_t end(MempoolId_t id, bool capturing) {
    const std::lock_guard lock{mutex_};
    const auto route = find_route(id);
    TORCH_CHECK(route != routes_.end(), "not allocating to this memory pool");
    const MempoolId_t note = route->note;
    routes_.erase(route);
    routing_ = !routes_.empty();
    at(id).used = true;
    if (routing_ || capturing) return note;
    for (auto& [other, entry] : pools_) {
      if (std::exchange(entry.used, false) && entry.pool) bridge::end_captures(*entry.pool);
    }
    return note;
  }

  /// The innermost that wants this allocation, if any does.
  std::optional<Target> route(cudaStream_t stream) {
    if (!routing_) [[likely]]
      return std::nullopt;
    const std::lock_guard lock{mutex_};
    const auto route = std::find_if(routes_.rbegin(), routes_.rend(),
                                    [&](const Route& other) { return other.filter(stream); });
    if (route == routes_.rend()) return std::nullopt;
    Entry& entry = at(route->id);
    if (!route->is_of_a_graph) note_capture(entry, stream);
    return Target{route->id, entry.pool};
  }

  Target target(MempoolId_t id) {
    const std::lock_guard lock{mutex_};
    return {id, at(id).pool};
  }

  /// For the pool's blocks that must stay outside its region. It lasts as long, since its graphs
  /// may use them.
  Pool annex(MempoolId_t id) {
    const std::lock_guard lock{mutex_};
    std::optional<Pool>& annex = at(id).annex;
    if (!annex) annex = parent_.make_private();
    return *annex;
  }

  std::vector<Target> all() {
    std::vector<Target> found;
    const std::lock_guard lock{mutex_};
    found.reserve(pools_.size());
    for (const auto& [id, entry] : pools_) found.push_back({id, entry.pool});
    return found;
  }

  /// Those that may serve an allocation on `stream` that would otherwise fail.
  std::vector<Target> lenders(cudaStream_t stream) {
    std::vector<Target> found;
    const std::lock_guard lock{mutex_};
    for (auto& [id, entry] : pools_) {
      if (!entry.lends) continue;
      note_capture(entry, stream);
      found.push_back({id, entry.pool});
    }
    return found;
  }

  int uses(MempoolId_t id) {
    const std::lock_guard lock{mutex_};
    return at(id).uses;
  }

  /// Whether it serves other allocations, which would otherwise fail.
  void set_lends(MempoolId_t id, bool lends) {
    const std::lock_guard lock{mutex_};
    at(id).lends = lends;
  }

 private:
  struct Entry {
    std::optional<Pool> pool;
    std::optional<Pool> annex;
    int uses = 0;
    bool lends = false;
    bool used = false;  ///< Since no capture was last open.
    /// It served a graph that is not among its uses, and so may be launched after its release.
    bool has_other_graphs = false;
  };

  struct Route {
    MempoolId_t id;
    Filter filter;
    MempoolId_t note;
    bool is_of_a_graph;  ///< A CUDAGraph, which counts among the pool's uses until it is dropped.
  };

  Entry& retain_locked(MempoolId_t id, bool has_allocator) {
    auto found = pools_.find(id);
    if (found == pools_.end()) {
      Entry entry;
      if (!has_allocator) entry.pool = bridge::make_restorable(parent_);
      found = pools_.emplace(id, std::move(entry)).first;
    }
    ++found->second.uses;
    return found->second;
  }

  /// For an allocation that no CUDAGraph has sent to this pool.
  static void note_capture(Entry& entry, cudaStream_t stream) {
    if (entry.has_other_graphs || stream == nullptr) return;
    cudaStreamCaptureStatus status{};
    C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
    entry.has_other_graphs = status != cudaStreamCaptureStatusNone;
  }

  Entry& at(MempoolId_t id) {
    const auto found = pools_.find(id);
    TORCH_CHECK(found != pools_.end(), "there is no memory pool (", id.first, ", ", id.second,
                ") on this device");
    return found->second;
  }

  std::vector<Route>::iterator find_route(MempoolId_t id) {
    return std::find_if(routes_.begin(), routes_.end(),
                        [&](const Route& route) { return route.id == id; });
  }

  Pool parent_;
  std::atomic<bool> routing_{false};
  std::mutex mutex_;
  std::map<MempoolId_t, Entry> pools_;
  std::vector<Route> routes_;
  std::pair<MempoolId_t, std::size_t> last_released_;
};

}  // namespace millpond::torch
