// One device's memory as the segments of a PyTorch snapshot.
#pragma once

#include <map>

#include "allocations.hpp"
#include "private_pools.hpp"

namespace millpond::torch {

/// PyTorch's name for each of millpond's private pools.
inline std::map<std::uint64_t, MempoolId_t> ids_by_scope(PrivatePools& pools) {
  std::map<std::uint64_t, MempoolId_t> ids;
  for (const auto& [id, pool] : pools.all()) {
    if (pool) ids.emplace(bridge::scope_of(*pool), id);
  }
  return ids;
}

/// Other libraries' blocks are there too, with no frames.
inline api::SegmentInfo describe(const bridge::Segment& segment, DeviceIndex device,
                                 MempoolId_t pool, const Allocations& allocations) {
  api::SegmentInfo info;
  info.device = device;
  info.address = segment.address;
  info.total_size = segment.bytes;
  info.stream = pointer_to(segment.stream);
  info.is_large = true;
  info.owner_private_pool_id = pool;
  for (const bridge::Piece& piece : segment.pieces) {
    api::BlockInfo& block = info.blocks.emplace_back();
    block.size = piece.bytes;
    block.requested_size = piece.requested;
    block.allocated = piece.is_live;
    block.active = piece.requested != 0;
    info.requested_size += piece.requested;
    info.allocated_size += block.allocated ? piece.bytes : 0;
    info.active_size += block.active ? piece.bytes : 0;
    if (!piece.is_live) continue;
    const auto known = allocations.find(pointer_to(piece.address));
    if (known) block.context_when_allocated = known->frames;
  }
  return info;
}

}  // namespace millpond::torch
