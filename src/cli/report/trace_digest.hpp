// Folds a trace into a digest for each of its devices.
#pragma once

#include <vector>

#include "cli/progress.hpp"
#include "cli/report/digest.hpp"

namespace millpond::cli {

std::vector<Digest> digest_trace(detail::LineReader lines, Progress& progress);

}  // namespace millpond::cli
