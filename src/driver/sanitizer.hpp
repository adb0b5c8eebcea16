// Tells compute-sanitizer which bytes of the pool are in a block, through NVTX.
#pragma once

#include "base/bits.hpp"

namespace millpond::detail::sanitizer {

/// Whether the process runs under it. The rest does nothing otherwise, or if NVTX's headers were
/// missing from the build.
bool is_present() noexcept;

// It takes only memory from cuMemAlloc, so a segment has one block at most.

/// All of it is out of bounds at first.
void add_segment(Address segment, Bytes size) noexcept;
void remove_segment(Address segment) noexcept;
/// In place of whatever the segment had.
void show_block(Address segment, Address begin, Bytes size) noexcept;
/// Work that is already enqueued may go on using it.
void hide_block(Address segment) noexcept;

}  // namespace millpond::detail::sanitizer
