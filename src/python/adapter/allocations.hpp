// PyTorch's live blocks, and their part of memory_stats. CuPy's and Numba's are not among them.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <array>
#include <optional>
#include <vector>

#include "common.hpp"

namespace millpond::torch {

class Allocations {
 public:
  struct Counts {
    c10::CachingAllocator::StatArray blocks;
    c10::CachingAllocator::StatArray rounded;
    c10::CachingAllocator::StatArray requested;
    std::size_t in_pool = 0;  ///< The part of requested that is live in millpond's pool.
  };

  void add(const Allocation& allocation) {
    const std::lock_guard lock{mutex_};
    live_.emplace(allocation.pointer, allocation);
    count(allocation, &Stat::increase);
    if (allocation.block) counts_.at(index(allocation.device)).in_pool += allocation.size;
  }

  std::optional<Allocation> remove(void* pointer) {
    const std::lock_guard lock{mutex_};
    const auto found = live_.find(pointer);
    if (found == live_.end()) return std::nullopt;
    Allocation allocation = std::move(found->second);
    live_.erase(found);
    count(allocation, &Stat::decrease);
    if (allocation.block) counts_.at(index(allocation.device)).in_pool -= allocation.size;
    return allocation;
  }

  std::optional<Allocation> find(const void* pointer) const {
    const std::lock_guard lock{mutex_};
    const auto found = live_.find(pointer);
    return found != live_.end() ? std::optional{found->second} : std::nullopt;
  }

  /// It looks at every block.
  std::optional<Allocation> around(const void* pointer) const {
    const auto address = reinterpret_cast<std::size_t>(pointer);
    const std::lock_guard lock{mutex_};
    for (const auto& [start, allocation] : live_) {
      if (address - allocation.address() < allocation.size) return allocation;
    }
    return std::nullopt;
  }

  std::vector<Allocation> in_pool(DeviceIndex device, MempoolId_t pool) const {
    std::vector<Allocation> found;
    const std::lock_guard lock{mutex_};
    for (const auto& [pointer, allocation] : live_) {
      if (allocation.device == device && allocation.pool == pool) found.push_back(allocation);
    }
    return found;
  }

  Counts counts(DeviceIndex device) const {
    const std::lock_guard lock{mutex_};
    return counts_.at(index(device));
  }

  void reset(DeviceIndex device, void (c10::CachingAllocator::Stat::*how)()) {
    const std::lock_guard lock{mutex_};
    Counts& counts = counts_.at(index(device));
    for (auto* stats : {&counts.blocks, &counts.rounded, &counts.requested}) {
      for (Stat& stat : *stats) (stat.*how)();
    }
  }

 private:
  using Stat = c10::CachingAllocator::Stat;

  static std::size_t index(DeviceIndex device) { return static_cast<unsigned char>(device); }

  void count(const Allocation& allocation, void (Stat::*change)(std::size_t)) {
    using c10::CachingAllocator::StatType;
    Counts& counts = counts_.at(index(allocation.device));
    const bool small = allocation.size <= kLargestSmall;
    for (const StatType type :
         {StatType::AGGREGATE, small ? StatType::SMALL_POOL : StatType::LARGE_POOL}) {
      const auto at = static_cast<std::size_t>(type);
      (counts.blocks[at].*change)(1);
      (counts.rounded[at].*change)(allocation.rounded_size());
      (counts.requested[at].*change)(allocation.size);
    }
  }

  mutable std::mutex mutex_;
  ska::flat_hash_map<const void*, Allocation> live_;
  std::array<Counts, bridge::kMostDevices> counts_;
};

}  // namespace millpond::torch
