// What --help says of the fields that --json prints. Later releases keep them all.
#pragma once

namespace millpond::cli {

inline constexpr const char* kReplayFields = R"(
JSON fields:
  device device_name simulated options trace_device
      Where it ran, with what options, and which recorded device.
  verify
      "off", "clean" or "corrupt".
  streams allocations failed_allocations frees misses overflows
  pages_created pages_moved pages_released
      Counts.
  peak_live_bytes peak_held_bytes peak_overflowed_bytes
  live_bytes held_bytes overflowed_bytes
      The exact peaks, and the same at the end.
  unmatched_frees recorded_failures other_device_rows foreign_lines
      Rows that were skipped.
  gaps dropped_rows
      How often the trace's writer dropped rows, and how many.
  smallest_limit_bytes unlimited_peak_held_bytes
      With --fit. The first is null if the device is too small.
  pytorch_peak_reserved_bytes pytorch_reserved_bytes
      For a snapshot, PyTorch's reserve at its most and at the end.
  earlier_blocks earlier_live_bytes
      For a snapshot, what was live when its history began.)";

inline constexpr const char* kInfoFields = R"(JSON fields:
  cuda simulated
      The driver's version and kind.
  python: executable ready why
      The wheel's Python, or else python3, and whether install() has what it needs.
  devices: device device_name device_bytes compute_capability backings peers
           smallest_page_bytes rdma_pages exportable_pages
      The last three are of vmm. Without it the smallest page is 0.)";

inline constexpr const char* kTopFields = R"(JSON fields:
  pools: pid program rank pool device device_name device_uuid device_bytes
         limit_bytes options host_memory tags
      These and the counters are as in a log.
  cards: device_uuid device_name device_bytes held_bytes device_free_bytes
         foreign_bytes
      The last two are null unless a pool there has the option neighbours on.
  silent: pid reason
      Processes that did not answer.)";

}  // namespace millpond::cli
