// The process's pools: who owns them, and how one asks the others for memory.
#pragma once

#include <memory>
#include <vector>

#include "pool/pool_core.hpp"

namespace millpond::detail {

/// What a public Pool is. A private pool is the same core with a pin.
struct PoolHandle {
  std::shared_ptr<PoolCore> core;
  PinPtr pin;
};

/// When the last copy of the result and the last buffer have gone, the pool closes. If a stream or
/// a graph may still touch its memory, it lingers, and is tried again whenever a pool opens, closes
/// or runs out.
std::shared_ptr<PoolCore> open_pool(const ContextPtr& context, const Settings& settings);

/// Each stays open while it is in the result.
std::vector<std::shared_ptr<PoolCore>> open_pools();

/// Trims the other pools of `pool`'s device, and returns the bytes released. Hold no lock.
Bytes trim_siblings(const PoolCore& pool, Deadline deadline);

}  // namespace millpond::detail
