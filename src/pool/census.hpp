// Takes a reading of a pool, by looking at every block.
#pragma once

#include "pool/store.hpp"
#include "stats/reading.hpp"

namespace millpond::detail {

/// Needs the pool's lock, and calls no driver function. `room` is what the pool may still grow by;
/// `no_stream` is the key of the blocks that were allocated with none.
Reading take_census(Store& store, Census what, Bytes room, StreamKey no_stream);

/// Puts its lists in order, which needs no lock.
void sort_lists(Reading& reading);

}  // namespace millpond::detail
