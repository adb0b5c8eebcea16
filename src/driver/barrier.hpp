// A fence over a whole context that leaves open captures intact.
#pragma once

#include <chrono>

#include "driver/context.hpp"

namespace millpond::detail {

/// True if all work enqueued in the context before the call, on destroyed streams too, was done
/// by the deadline.
///
/// cuCtxSynchronize and cuCtxRecordEvent invalidate every open capture, and we cannot know that
/// there is none. Freeing memory waits for the same work and invalidates nothing. It does hold up
/// other threads' launches meanwhile, so this is a last resort.
bool drain_context(const ContextPtr& context, std::chrono::steady_clock::time_point deadline);

}  // namespace millpond::detail
