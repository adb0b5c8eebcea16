// The first contents of a buffer whose constructor was given no stream.
//
// They are written on a stream of ours. On the default stream the write would race with other
// streams, and waiting for it would wait for the program's work.
#pragma once

#include <functional>

#include "buffers/holdings.hpp"
#include "buffers/queue.hpp"

namespace millpond::detail {

using FirstWrite = std::function<void(const Queue& queue, Address at)>;

/// Gives `holding` a block for the source's default stream, and writes it to the end, on a stream
/// that has none of the program's work. False, with nothing done, if the default stream is
/// capturing, or if it has yet to finish with so much that a block apart would waste the device.
bool try_write_apart(impl::Holding& holding, Bytes size, Alignment alignment, bool growable,
                     const Source& source, const FirstWrite& write);

/// Otherwise the default stream's work may still be writing it, and an upload must come after that.
bool is_pageable(const void* host);

}  // namespace millpond::detail
