// Switches the process to the simulated driver.
#pragma once

#include "sim/control.hpp"

namespace millpond::cli {

/// Must come before the first use of a device.
sim::Control& use_simulator(const sim::Setup& setup);

}  // namespace millpond::cli
