// Switches the process to the simulated driver.
#include "cli/simulator.hpp"

#include <dlfcn.h>

#include "base/text.hpp"
#include "cli/own_files.hpp"
#include "driver/api.hpp"

namespace millpond::cli {

sim::Control& use_simulator(const sim::Setup& setup) {
  const std::string path = own_file("sim/libcuda.so.1");
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* function = library != nullptr ? dlsym(library, sim::kControlSymbol) : nullptr;
  if (function == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps one message for each thread.
    detail::fail(ErrorCode::no_driver, "cannot load the simulated driver: {}", dlerror());
  }
  sim::Control& control = *reinterpret_cast<sim::ControlFunction>(function)();
  control.set_up(setup);
  detail::choose_driver(path);
  return control;
}

}  // namespace millpond::cli
