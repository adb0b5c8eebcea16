// A report's three forms.
#pragma once

#include <string>
#include <vector>

#include "cli/report/labels.hpp"

namespace millpond::cli {

using Digests = std::vector<const Digest*>;

std::string to_text(const Digests& digests);
std::string to_json(const Digests& digests);
std::string to_page(const Digests& digests);

/// One line on where a running pool stands.
std::string status_of(const Digest& digest, const std::string& label);

}  // namespace millpond::cli
