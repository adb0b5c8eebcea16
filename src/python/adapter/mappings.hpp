// The history's entries for addresses that gain and lose memory. PyTorch's viewer plays them
// backwards from a snapshot.
#pragma once

#include <set>
#include <utility>
#include <vector>

#include "allocations.hpp"
#include "history.hpp"

namespace millpond::torch {

class Mappings {
 public:
  void start(const Pool& pool) {
    const std::lock_guard lock{mutex_};
    known_ = backed(pool);
  }

  void catch_up(const Pool& pool, DeviceIndex device, History& history, const Frames& frames) {
    std::unique_lock lock{mutex_};
    const Spans before = std::exchange(known_, backed(pool));
    const Spans now = known_;
    lock.unlock();
    const auto record = [&](Action action, const Spans& spans) {
      for (const auto& [begin, end] : spans) {
        history.record(action, {nullptr, end - begin, device}, begin, frames);
      }
    };
    record(Action::SEGMENT_UNMAP, without(before, now));
    record(Action::SEGMENT_MAP, without(now, before));
  }

 private:
  using Spans = std::vector<std::pair<std::uint64_t, std::uint64_t>>;

  static Spans backed(const Pool& pool) {
    Spans spans;
    for (const bridge::Segment& segment : bridge::segments(pool)) {
      const std::uint64_t end = segment.address + segment.bytes;
      if (!spans.empty() && spans.back().second == segment.address) {
        spans.back().second = end;
      } else {
        spans.emplace_back(segment.address, end);
      }
    }
    return spans;
  }

  static Spans without(const Spans& spans, const Spans& removed) {
    Spans left;
    auto first = removed.begin();
    for (auto [begin, end] : spans) {
      while (first != removed.end() && first->second <= begin) ++first;
      for (auto cut = first; cut != removed.end() && cut->first < end; ++cut) {
        if (begin < cut->first) left.emplace_back(begin, cut->first);
        begin = cut->second;
      }
      if (begin < end) left.emplace_back(begin, end);
    }
    return left;
  }

  std::mutex mutex_;
  Spans known_;
};

/// The viewer needs each such entry to lie in one segment, and each block to have a segment until
/// it comes to the block's own entry. So these are cut at every edge, and left out where another
/// library has a block.
inline void fit_to_segments(std::vector<api::TraceEntry>& trace, DeviceIndex device,
                            const std::vector<api::SegmentInfo>& segments,
                            const Allocations& allocations) {
  std::set<std::size_t> edges;
  std::set<std::size_t> others;
  for (const api::SegmentInfo& segment : segments) {
    if (segment.device != device) continue;
    edges.insert({segment.address, segment.address + segment.total_size});
    for (std::size_t at = segment.address; const api::BlockInfo& block : segment.blocks) {
      if (block.active && !allocations.find(pointer_to(at))) {
        edges.insert({at, at + block.size});
        others.insert(at);
      }
      at += block.size;
    }
  }
  for (const api::TraceEntry& entry : trace) {
    if (is_mapping(entry.action_)) edges.insert({entry.addr_, entry.addr_ + entry.size_});
  }
  for (api::TraceEntry& entry : std::exchange(trace, {})) {
    if (!is_mapping(entry.action_)) {
      trace.push_back(std::move(entry));
      continue;
    }
    for (auto edge = edges.find(entry.addr_); *edge < entry.addr_ + entry.size_; ++edge) {
      if (others.contains(*edge)) continue;
      api::TraceEntry& part = trace.emplace_back(entry);
      part.addr_ = *edge;
      part.size_ = *std::next(edge) - *edge;
    }
  }
}

}  // namespace millpond::torch
