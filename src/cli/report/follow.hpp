// Reads logs while their jobs write them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/report/collection.hpp"

namespace millpond::cli {

/// Returns when every pool has written its summary, or on SIGINT or SIGTERM. Calls `changed` when
/// it has caught up with new records, at most once a second.
void follow(const std::vector<std::string>& paths, Collection& collection,
            const std::function<void()>& changed);

}  // namespace millpond::cli
