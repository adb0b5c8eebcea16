// Where millpond's messages go.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "millpond/impl/export.hpp"

namespace millpond {

enum class LogLevel : std::uint8_t { debug = 10, info = 20, warning = 30, error = 40 };

using LogHandler = std::function<void(LogLevel level, std::string_view message)>;

/// Sends the process's messages to `handler` in place of stderr; an empty one restores stderr.
/// The option log_level says which there are. It runs on any thread, with no millpond lock held, so
/// it may use any pool. What it throws is dropped.
MILLPOND_API void set_log_handler(LogHandler handler);

}  // namespace millpond
