// Waiting for fences: on the host, for a bounded time, holding no lock.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "pool/timeline.hpp"

namespace millpond::detail {

using Deadline = std::chrono::steady_clock::time_point;

enum class Until : std::uint8_t { any, all };

/// False if there was nothing to wait for, or the time ran out.
///
/// A stream is never made to wait on the GPU: a lazy fence also covers work enqueued after the
/// free, which may itself be waiting for the caller.
bool wait_for(std::vector<Ticket> tickets, Until until, Deadline deadline);

}  // namespace millpond::detail
