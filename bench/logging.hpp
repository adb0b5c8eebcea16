// What logs, traces and tags cost a warm pair.
#pragma once

#include "worker.hpp"

namespace millpond::bench {

void measure_logging(const Job& job);

}  // namespace millpond::bench
