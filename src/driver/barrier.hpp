// Calls that wait for a whole context, made so that we can give up on them.
#pragma once

#include <chrono>
#include <functional>
#include <future>

#include "driver/context.hpp"

namespace millpond::detail {

/// Runs `calls` on a thread of their own, in the context and in relaxed capture mode, since a free
/// cannot be cancelled. The result is false if they could not be run.
std::shared_future<bool> run_detached(ContextPtr context, std::function<bool()> calls);

/// Waits for the current context by allocating and freeing, which unlike cuCtxSynchronize is
/// allowed beside a capture wherever the thread's mode allows a free.
bool free_something() noexcept;

/// True if all work enqueued in the context before the call, on destroyed streams too, was done
/// by the deadline.
///
/// cuCtxSynchronize and cuCtxRecordEvent invalidate every open capture, and we cannot know that
/// there is none. Freeing memory waits for the same work and invalidates nothing. It does hold up
/// other threads' launches meanwhile, so this is a last resort.
bool drain_context(const ContextPtr& context, std::chrono::steady_clock::time_point deadline);

}  // namespace millpond::detail
