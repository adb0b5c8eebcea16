// What an owning type costs beyond the raw pair.
#pragma once

#include "worker.hpp"

namespace millpond::bench {

void measure_owners(const Job& job);

}  // namespace millpond::bench
