// millpond replay.
#include <iostream>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/replay.hpp"
#include "driver/device.hpp"
#include "pool/settings.hpp"

namespace millpond::cli {
namespace {

using detail::text;

struct Report {
  ReplayResult result;
  std::string device;
  bool simulated = false;
  bool verified = false;
  std::string options;
};

void print_json(const Report& report) {
  const ReplayResult& result = report.result;
  const Stats& stats = result.stats;
  const char* verdict = result.corruption.empty() ? "clean" : "corrupt";
  const nlohmann::ordered_json object{
      {"device", report.device},
      {"simulated", report.simulated},
      {"options", report.options},
      {"verify", report.verified ? verdict : "off"},
      {"streams", result.streams},
      {"allocations", result.allocations},
      {"failed_allocations", result.failed_allocations},
      {"frees", result.frees},
      {"unmatched_frees", result.omissions.unmatched_frees},
      {"recorded_failures", result.omissions.recorded_failures},
      {"misses", stats.misses},
      {"peak_live_bytes", result.peak_live_bytes},
      {"peak_held_bytes", stats.peak_held_bytes},
      {"live_bytes", stats.live_bytes},
      {"held_bytes", stats.held_bytes},
      {"pages_created", stats.pages_created},
      {"pages_moved", stats.pages_moved},
      {"pages_released", stats.pages_released},
  };
  std::cout << object.dump(2) << '\n';
}

void print_text(const Report& report) {
  const ReplayResult& result = report.result;
  Stats stats = result.stats;
  stats.peak_live_bytes = result.peak_live_bytes;
  stats.failed_allocations = result.failed_allocations;
  std::cout << text("Replayed {} allocations on {} stream{}, on {}.\n\n", result.allocations,
                    result.streams, result.streams == 1 ? "" : "s",
                    report.simulated ? "the simulated driver" : report.device)
            << to_string(stats);
  if (result.peak_live_bytes != 0) {
    std::cout << text(
        "peak held / peak live: {:.3f}\n",
        static_cast<double>(stats.peak_held_bytes) / static_cast<double>(result.peak_live_bytes));
  }
  if (report.verified && result.corruption.empty()) std::cout << "verify: clean\n";
}

void print_notes(const ReplayResult& result) {
  const auto note = [](bool applies, const std::string& message) {
    if (applies) std::cerr << "millpond: " << message << '\n';
  };
  const detail::TraceOmissions& omitted = result.omissions;
  note(omitted.unmatched_frees != 0,
       text("skipped frees that have no allocation in the trace: {}", omitted.unmatched_frees));
  note(omitted.recorded_failures != 0,
       text("skipped allocations that had failed when recorded: {}", omitted.recorded_failures));
  note(omitted.cut_off, "skipped the last line, which is cut off");
  note(result.failed_allocations != 0, text("failed allocations: {}; the first on {}",
                                            result.failed_allocations, result.first_failure));
  note(!result.corruption.empty(), "verify: " + result.corruption);
}

}  // namespace

int run_replay(const ReplayArguments& arguments, const DeviceArguments& device, bool json) {
  const Options options = Options::parse(detail::environment_options() + ',' + arguments.conf);
  detail::TraceReader trace{arguments.trace};
  const DeviceChoice choice = choose_device(device);
  const Pool pool{Context{choice.ordinal}, options};

  Report report{replay(trace, pool, arguments.verify), detail::describe_device(choice.ordinal).name,
                choice.simulator != nullptr, arguments.verify, to_string(pool.options())};
  ReplayResult& result = report.result;
  result.omissions = trace.omissions();
  if (choice.simulator != nullptr) {
    const auto violations = choice.simulator->take_violations();
    if (!violations.empty()) result.corruption = violations.front();
  }

  (json ? print_json : print_text)(report);
  print_notes(result);
  if (!result.corruption.empty()) return kFault;
  return result.failed_allocations != 0 ? kAllocationFailed : kSuccess;
}

}  // namespace millpond::cli
