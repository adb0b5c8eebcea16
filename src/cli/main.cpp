// The millpond command: its arguments and its exit status.
#include <algorithm>
#include <iostream>
#include <span>
#include <sstream>

#include <CLI/CLI.hpp>

#include "api/options.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/json_help.hpp"
#include "cli/report/words.hpp"
#include "millpond/error.hpp"
#include "millpond/version.h"

namespace {

using namespace millpond::cli;
using millpond::ErrorCode;
using millpond::detail::fail;
using millpond::detail::option_keys;
using millpond::detail::quote;
using millpond::detail::text;

void add_conf(CLI::App& command, std::string& conf) {
  command.add_option("--conf", conf, "Pool options, applied after MILLPOND_CONF")
      ->type_name("OPTIONS")
      ->delimiter(',')
      ->multi_option_policy(CLI::MultiOptionPolicy::Join);
}

std::string options_help() {
  std::string help = "OPTIONS is key=value,... such as limit=8GiB,log=run.jsonl. The keys are";
  for (std::size_t count = 0; const std::string_view key : option_keys()) {
    help += text("{}{}", count++ % 7 == 0 ? "\n  " : " ", key);
  }
  return help + "\n\n";
}

bool is_option_key(std::string_view word) { return std::ranges::count(option_keys(), word) != 0; }

/// The commonest slips, of which the parser would say only what it did not expect.
void refuse_slips(CLI::App& app, std::span<char*> words) {
  if (words.empty() || words[0][0] == '-') return;
  const auto named =
      app.get_subcommands([&](CLI::App* each) { return each->check_name(words[0]); });
  if (named.empty()) {
    fail(ErrorCode::invalid_value,
         "{} is no command; there are run, report, replay, info, top, trim and snapshot",
         quote(words[0]));
  }
  if (named[0]->get_option_no_throw("--conf") == nullptr) return;
  for (const std::string_view word : words.subspan(1)) {
    if (word.starts_with("--") && is_option_key(word.substr(2, word.find('=') - 2))) {
      fail(ErrorCode::invalid_value, "{} is a pool's option: write --conf {}=VALUE", quote(word),
           word.substr(2, word.find('=') - 2));
    }
    if (named[0]->check_name("run") && !word.starts_with('-')) return;
  }
}

int dispatch(int argc, char** argv) {
  CLI::App app{"A caching allocator for CUDA device memory.", "millpond"};
  app.set_version_flag("--version", "millpond " MILLPOND_VERSION);
  app.require_subcommand(1);

  ReplayArguments replay_arguments;
  ReportArguments report_arguments;
  RunArguments run_arguments;
  DeviceArguments device;
  bool json = false;

  CLI::App* replay =
      app.add_subcommand("replay", "Serve a trace or a snapshot, and print statistics");
  replay
      ->add_option("TRACE", replay_arguments.trace,
                   "A trace, RMM's log or PyTorch's snapshot: plain, zstd, or -")
      ->required();
  add_conf(*replay, replay_arguments.conf);
  replay->add_flag("--verify", replay_arguments.verify,
                   "Fill every block on its stream, and check it before its free");
  replay->add_flag("--fit", replay_arguments.fit,
                   "Find the smallest limit under which the trace completes");
  replay
      ->add_option("--trace-device", replay_arguments.trace_device,
                   "Which recorded device to replay (a trace's first, a snapshot's busiest)")
      ->type_name("N");
  replay->footer(options_help() +
                 "Exit status: 0 success, 1 an allocation failed, 2 bad input or no device,\n"
                 "3 corruption or a driver failure.\n" +
                 kReplayFields);

  CLI::App* report = app.add_subcommand("report", "Say where the memory went");
  report
      ->add_option("FILE", report_arguments.files,
                   "Logs, traces or PyTorch's snapshots: plain, zstd, or -")
      ->required();
  report->add_option("--html", report_arguments.html, "Also write a self-contained page")
      ->type_name("OUT");
  report->add_flag("--follow", report_arguments.follow,
                   "Keep reading a running job's logs, until it ends or Ctrl-C");

  CLI::App* run = app.add_subcommand("run", "Serve an unmodified program's device allocations");
  add_conf(*run, run_arguments.conf);
  run->add_flag("--summary", run_arguments.summary, "Print the statistics when it ends");
  run->add_flag("--preload-only", run_arguments.preload_only,
                "Leave PyTorch, CuPy and Numba their own allocators");
  run->add_option("--device", device.device, "Use the simulated driver")->type_name("sim");
  run->add_option("--sim-memory", device.sim_memory, "The simulated card's memory (80GiB)")
      ->type_name("SIZE");
  run->add_option("PROGRAM", run_arguments.command, "And its arguments; put -- before it");
  run->positionals_at_end();
  run->footer(options_help() +
              "The exit status is the program's; 126 or 127 if it could not be started.");

  CLI::App* info = app.add_subcommand("info", "List the devices, and check what Python needs");
  info->footer(kInfoFields);

  constexpr int kMostPid = 1 << 22;  // Linux's limit.
  int pid = 0;
  CLI::App* top = app.add_subcommand("top", "Show who holds what, in all of your processes");
  top->footer(kTopFields);
  CLI::App* trim = app.add_subcommand("trim", "Have a running process release idle GPU memory");
  CLI::App* snapshot = app.add_subcommand("snapshot", "Report on a running process");
  snapshot->add_option("--html", report_arguments.html, "Also write a self-contained page")
      ->type_name("OUT");
  for (CLI::App* command : {trim, snapshot})
    command->add_option("PID", pid, "As top lists it")->required()->check(CLI::Range(1, kMostPid));

  for (CLI::App* command : {run, replay}) {
    command
        ->add_option("--sim-card", device.sim_card, "Share a simulated card with other processes")
        ->type_name("NAME");
  }
  for (CLI::App* command : {replay, info}) {
    command->add_option("--device", device.device, "A device's number, or the simulated driver")
        ->type_name("N|sim");
    command->add_option("--sim-memory", device.sim_memory, "The simulated card's memory (80GiB)")
        ->type_name("SIZE");
  }
  for (CLI::App* command : {replay, report, info, top, snapshot}) {
    command->add_flag("--json", json, "Print one JSON object");
  }

  // What follows -- is the program's, word for word.
  char** const end = argv + argc;
  char** const dashes = argc > 1 && argv[1] == std::string_view{"run"}
                            ? std::find(argv, end, std::string_view{"--"})
                            : end;
  if (argc <= 1) {
    std::cerr << app.help();
    return kBadInput;
  }
  refuse_slips(app, {argv + 1, dashes});
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kSuccess : kBadInput;
  }
  if (run->parsed()) {
    // Without a program before it, -- is ours and not the program's.
    const bool ours = dashes != end && run_arguments.command.empty();
    run_arguments.command.insert(run_arguments.command.end(), dashes + (ours ? 1 : 0), end);
    return run_program(run_arguments, device);
  }
  int status = kSuccess;
  if (replay->parsed()) status = run_replay(replay_arguments, device, json);
  if (report->parsed()) status = run_report(report_arguments, json);
  if (info->parsed()) status = run_info(device, json);
  if (top->parsed()) status = run_top(json);
  if (trim->parsed()) status = run_trim(pid);
  if (snapshot->parsed()) status = run_snapshot(pid, report_arguments.html, json);
  if (!std::cout.flush()) throw std::runtime_error{"cannot write to standard output"};
  return status;
}

/// A message may quote a file's name, which may have anything in it.
void complain(const std::exception& error) {
  std::istringstream lines{error.what()};
  std::cerr << "millpond: ";
  for (std::string line; std::getline(lines, line);)
    std::cerr << millpond::cli::printable(line, line.size()) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return dispatch(argc, argv);
  } catch (const millpond::Error& error) {
    const bool no_gpu =
        error.code() == ErrorCode::no_driver || error.code() == ErrorCode::no_device;
    complain(error);
    if (no_gpu) std::cerr << "millpond: --device sim needs no GPU\n";
    return no_gpu || error.code() == ErrorCode::invalid_value ? kBadInput : kFault;
  } catch (const std::exception& error) {
    complain(error);
    return kFault;
  }
}
