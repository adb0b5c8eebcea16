// Switches the process to the simulated driver.
#pragma once

#include <string>

#include "sim/control.hpp"

namespace millpond::cli {

/// The library, wherever it lies relative to the running program in a build folder.
std::string find_simulator();

/// Must come before the first use of a device.
sim::Control& use_simulator(const sim::Setup& setup);

}  // namespace millpond::cli
