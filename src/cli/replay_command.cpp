// millpond replay.
#include <filesystem>
#include <iostream>

#include "api/options.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/commands.hpp"
#include "cli/fit.hpp"
#include "cli/json.hpp"
#include "cli/recording.hpp"
#include "cli/report/advice.hpp"
#include "cli/report/log_file.hpp"
#include "cli/report/words.hpp"
#include "driver/device.hpp"

namespace millpond::cli {
namespace {

using detail::format_size;
using detail::text;

struct Report {
  ReplayResult result;
  int device = 0;
  std::string device_name;
  bool simulated = false;
  bool verified = false;
  bool fitted = false;
  std::optional<detail::Bytes> limit;
  detail::Bytes unlimited_held = 0;
  int trace_device = 0;
  detail::TraceOmissions omissions;
  std::optional<detail::TorchFigures> torch;
};

void print_json(const Report& report) {
  const ReplayResult& result = report.result;
  const Stats& stats = result.stats;
  const char* verdict = result.corruption.empty() ? "clean" : "corrupt";
  Json object{
      {"device", report.device},
      {"device_name", report.device_name},
      {"simulated", report.simulated},
      {"options", result.options},
      {"verify", report.verified ? verdict : "off"},
      {"trace_device", report.trace_device},
      {"streams", result.streams},
      {"allocations", result.allocations - result.failed_allocations},
      {"failed_allocations", result.failed_allocations},
      {"frees", result.frees},
      {"unmatched_frees", report.omissions.unmatched_frees},
      {"recorded_failures", report.omissions.recorded_failures},
      {"other_device_rows", report.omissions.other_device_rows},
      {"foreign_lines", report.omissions.foreign_lines},
      {"gaps", report.omissions.gaps},
      {"dropped_rows", report.omissions.dropped_rows},
      {"misses", stats.misses},
      {"peak_live_bytes", result.peak_live_bytes},
      {"peak_held_bytes", stats.peak_held_bytes},
      {"live_bytes", stats.live_bytes},
      {"held_bytes", stats.held_bytes},
      {"overflows", stats.overflows},
      {"overflowed_bytes", stats.overflowed_bytes},
      {"peak_overflowed_bytes", stats.peak_overflowed_bytes},
      {"pages_created", stats.pages_created},
      {"pages_moved", stats.pages_moved},
      {"pages_released", stats.pages_released},
  };
  if (report.torch) {
    object["pytorch_peak_reserved_bytes"] = report.torch->peak_reserved;
    object["pytorch_reserved_bytes"] = report.torch->reserved;
    object["earlier_blocks"] = report.torch->earlier_blocks;
    object["earlier_live_bytes"] = report.torch->earlier_live;
  }
  if (report.fitted) {
    object["unlimited_peak_held_bytes"] = report.unlimited_held;
    object["smallest_limit_bytes"] = nullptr;
  }
  if (report.limit) object["smallest_limit_bytes"] = *report.limit;
  std::cout << dump(object) << '\n';
}

std::string comparison(const detail::TorchFigures& torch, const ReplayResult& result) {
  const detail::Bytes held = result.stats.peak_held_bytes;
  const std::string reserved =
      text("PyTorch reserved {} at most", format_size(torch.peak_reserved));
  if (result.failed_allocations != 0) return reserved + "; this replay did not serve every call.\n";
  if (result.stats.overflows != 0) return reserved + "; this replay overflowed to the host.\n";
  const auto [less, more] = std::minmax(held, torch.peak_reserved);
  const std::string difference =
      less == more ? "the same" : format_size(more - less) + (held == less ? " less" : " more");
  return text("{}; millpond would hold {}, which is {}.\n", reserved, format_size(held),
              difference);
}

void print_text(const Report& report) {
  const ReplayResult& result = report.result;
  Stats stats = result.stats;
  stats.peak_live_bytes = result.peak_live_bytes;
  stats.failed_allocations = result.failed_allocations;
  std::cout << text("Replayed {} allocations on {} stream{}, on {}.\n\n", result.allocations,
                    result.streams, result.streams == 1 ? "" : "s",
                    report.simulated ? "the simulated driver" : report.device_name)
            << to_string(stats);
  if (result.peak_live_bytes != 0) {
    std::cout << text(
        "peak held / peak live: {:.3f}\n",
        static_cast<double>(stats.peak_held_bytes) / static_cast<double>(result.peak_live_bytes));
  }
  if (const auto limit = limit_without_overflow(stats)) {
    std::cout << text(
        "overflowed to the host: {}, and {} at most; {} on the device would avoid that\n",
        counted(stats.overflows, "allocation"), format_size(stats.peak_overflowed_bytes),
        format_size(*limit));
  }
  if (report.torch) std::cout << comparison(*report.torch, result);
  if (report.verified && result.corruption.empty()) std::cout << "verify: clean\n";
  if (report.limit) {
    std::cout << text("smallest limit: {} (limit={}MiB)\n", format_size(*report.limit),
                      *report.limit / detail::kMiB);
  }
}

void print_notes(const Report& report) {
  const ReplayResult& result = report.result;
  const auto note = [](bool applies, const std::string& message) {
    if (applies) std::cerr << "millpond: " << message << '\n';
  };
  const detail::TraceOmissions& omitted = report.omissions;
  note(omitted.unmatched_frees != 0,
       text("skipped frees that have no allocation in the trace: {}", omitted.unmatched_frees));
  note(omitted.recorded_failures != 0,
       text("skipped allocations that had failed when recorded: {}", omitted.recorded_failures));
  note(omitted.other_device_rows != 0,
       text("replayed the trace's device {}; --trace-device chooses. Skipped rows of others: {}",
            report.trace_device, omitted.other_device_rows));
  note(omitted.cut_off, "skipped the last line, which is cut off");
  note(omitted.foreign_lines != 0, text("skipped lines that are not rows: {}; the first is line {}",
                                        omitted.foreign_lines, omitted.first_foreign_line));
  note(omitted.gaps != 0,
       text("the trace has gaps, so these figures are not the job's. Gaps: {}; dropped rows: {}",
            omitted.gaps, omitted.dropped_rows));
  note(omitted.sharing_streams != 0, text("streams past the first {} shared those: {}",
                                          detail::StreamNumbers::kMost, omitted.sharing_streams));
  const detail::TorchFigures torch = report.torch.value_or(detail::TorchFigures{});
  note(
      torch.earlier_blocks != 0,
      text("{}, so the {} that was live by then is allocated first. PyTorch's {} at that point may "
           "be left from a peak that the replay does not have.",
           torch.entries != 0 ? "the history began late" : "the snapshot has no history",
           format_size(torch.earlier_live), format_size(torch.earlier_reserved)));
  note(torch.in_private_pools != 0,
       text("PyTorch had {} in private pools, as for CUDA graphs. The replay shares that memory "
            "with the rest, so the job would hold more.",
            format_size(torch.in_private_pools)));
  note(report.unlimited_held != 0 &&
           report.limit > detail::align_up(report.unlimited_held, 2 * detail::kMiB),
       text("with no limit the trace held only {}. A limit changes where blocks go, and it failed "
            "under that one and those just below it.",
            format_size(report.unlimited_held)));
  note(result.failed_allocations != 0, text("failed allocations: {}; the first on {}",
                                            result.failed_allocations, result.first_failure));
  note(report.fitted && !report.limit && result.corruption.empty(),
       "no limit fits, because the trace needs more than this device has free; try --device sim "
       "with a larger --sim-memory");
  note(!result.corruption.empty(), "verify: " + result.corruption);
}

Report serve(const ReplayArguments& arguments, const DeviceArguments& device,
             const std::string& options) {
  Progress progress;
  Recording recording{arguments.trace, arguments.trace_device, progress};
  Report report{.verified = arguments.verify, .fitted = arguments.fit};
  DeviceChoice choice;
  if (arguments.fit) {
    Fit found = fit(recording, device, options, arguments.verify, progress);
    choice = found.device;
    report.result = std::move(found.result);
    report.limit = found.limit;
    report.unlimited_held = found.unlimited_held;
  } else {
    choice = choose_device(device);
    progress.begin("replaying");
    const Pool pool{Context{choice.ordinal}, Options::parse(options)};
    report.result = replay([&] { return recording.next(); }, recording.unit(), pool,
                           arguments.verify, OnFailure::go_on);
  }
  if (const auto violation = first_violation(choice)) report.result.corruption = *violation;
  report.device = choice.ordinal;
  report.device_name = detail::describe_device(choice.ordinal).name;
  report.simulated = choice.simulator != nullptr;
  report.omissions = recording.omissions();
  report.trace_device = recording.device();
  report.torch = recording.torch();
  if (arguments.trace_device && report.result.allocations == 0 &&
      report.omissions.other_device_rows != 0) {
    detail::fail(ErrorCode::invalid_value, "{}: it has no allocation on device {}",
                 recording.name(), recording.device());
  }
  return report;
}

/// A new trace takes the place of the old one, and that the place of the one before.
void refuse_to_record_over(const std::string& input, const std::string& recording) {
  for (const std::string& name : {recording, rotated_name(recording, 1)}) {
    if (std::error_code none;
        !recording.empty() &&
        std::filesystem::equivalent(name, input == "-" ? "/dev/stdin" : input, none)) {
      detail::fail(ErrorCode::invalid_value,
                   "{}: the option trace would replace it; add --conf trace=none", input);
    }
  }
}

}  // namespace

int run_replay(const ReplayArguments& arguments, const DeviceArguments& device, bool json) {
  const std::string options = detail::environment_options() + ',' + arguments.conf;
  // A mistake there should not wait for a device.
  const Options parsed = Options::parse(options);
  if (!arguments.fit) refuse_to_record_over(arguments.trace, detail::trace_path_of(parsed));
  const Report report = serve(arguments, device, options);
  const ReplayResult& result = report.result;

  (json ? print_json : print_text)(report);
  print_notes(report);
  if (!result.corruption.empty()) return kFault;
  if (report.fitted && !report.limit) return kAllocationFailed;
  return result.failed_allocations != 0 ? kAllocationFailed : kSuccess;
}

}  // namespace millpond::cli
