// Lays out a snapshot.
#include "cli/report/address_map.hpp"

namespace millpond::cli {
namespace {

using detail::excess;
using detail::LogBlock;
using detail::LogSpan;

constexpr Bytes kGrains = 8192;  // Anything finer than this part of the map is below a pixel.

detail::Address end_of(const LogSpan& span) {
  return span.start + std::min(span.bytes, detail::kUnlimited - span.start);
}

std::vector<LogSpan> joined(std::vector<LogSpan> spans) {
  std::sort(spans.begin(), spans.end(),
            [](const LogSpan& a, const LogSpan& b) { return a.start < b.start; });
  std::vector<LogSpan> result;
  for (const LogSpan& span : spans) {
    if (result.empty() || span.start > end_of(result.back())) result.push_back({span.start, 0});
    LogSpan& last = result.back();
    last.bytes = std::max(last.bytes, end_of(span) - last.start);
  }
  return result;
}

void place(const LogBlock& block, Bytes at, AddressMap& map) {
  const Bytes grain = map.bytes / kGrains;
  const Bytes bytes = end_of(block.span) - block.span.start;
  if (!map.runs.empty()) {
    AddressMap::Run& run = map.runs.back();
    const bool alike = run.largest->state == block.state && run.largest->tag == block.tag;
    // Large blocks keep their outlines. Small ones join a run that is like them, or is tiny too.
    const bool small = bytes <= grain && run.largest->span.bytes <= grain;
    if (small && excess(at, run.at + run.bytes) <= grain && (alike || run.bytes <= grain)) {
      run.bytes = std::max(run.bytes, at + bytes - run.at);
      run.used += bytes;
      ++run.blocks;
      run.mixed = run.mixed || !alike;
      if (bytes > run.largest->span.bytes) run.largest = &block;
      return;
    }
  }
  map.runs.push_back({at, bytes, bytes, 1, &block});
}

}  // namespace

AddressMap lay_out(const Snapshot& snapshot) {
  // A block is backed, even where an incomplete snapshot lacks its range.
  std::vector<LogSpan> backed = snapshot.ranges;
  std::vector<const LogBlock*> blocks;
  for (const LogBlock& block : snapshot.blocks) {
    backed.push_back(block.span);
    blocks.push_back(&block);
  }
  std::sort(blocks.begin(), blocks.end(),
            [](const LogBlock* a, const LogBlock* b) { return a->span.start < b->span.start; });

  AddressMap map{.ranges = joined(std::move(backed))};
  for (const LogSpan& range : map.ranges) map.bytes += range.bytes;
  auto range = map.ranges.begin();
  Bytes before = 0;
  for (const LogBlock* block : blocks) {
    for (; block->span.start > end_of(*range); ++range) before += range->bytes;
    place(*block, before + (block->span.start - range->start), map);
  }
  return map;
}

}  // namespace millpond::cli
