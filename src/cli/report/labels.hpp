// The name under which a report shows each pool.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/report/digest.hpp"

namespace millpond::cli {

using Labels = std::map<const Digest*, std::string>;

/// "rank 3", or else the file's name; with what tells it from others of that name.
Labels labels_of(const std::vector<const Digest*>& all);

}  // namespace millpond::cli
