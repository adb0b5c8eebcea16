// millpond-bench: runs each allocator's process in turn, and prints the figures side by side.
#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <iostream>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "driver/device.hpp"
#include "parts.hpp"
#include "results.hpp"
#include "shell.hpp"

namespace {

using namespace millpond::bench;
using millpond::detail::text;
namespace fs = std::filesystem;

struct Contender {
  const char* allocator;
  const char* program;
  const char* variant;
  Parts parts;  ///< Those that it can do.
  const char* environment = "";
};

constexpr Parts kBasics = parts_of({Part::pair, Part::replay});
constexpr Parts kMadeUp = parts_of({Part::churn, Part::fill});
constexpr Parts kTwoThreads = parts_of({Part::cross_free, Part::no_stream, Part::pipeline});
constexpr Parts kCommon = kBasics | kMadeUp | kTwoThreads;
constexpr Parts kCurve = parts_of({Part::replay, Part::churn});

constexpr auto kContenders = std::to_array<Contender>({
    {"millpond", "millpond", "attached", kCommon | parts_of({Part::limit, Part::crowd})},
    {"millpond, bare", "millpond", "bare", parts_of({Part::pair})},
    {"millpond, bare: the driver's share", "millpond", "bare-calls", parts_of({Part::pair})},
    // With the default, these give the curve of time against memory.
    {"millpond, slack=0", "millpond", "slack=0", parts_of({Part::replay})},  // A churn takes 30 s.
    {"millpond, slack=18%", "millpond", "slack=18%", kCurve},
    {"millpond, slack=22%", "millpond", "slack=22%", kCurve},
    {"millpond, slack=50%", "millpond", "slack=50%", kCurve},
    {"millpond, slack=200%", "millpond", "slack=200%", kCurve},
    {"millpond, slack=none", "millpond", "slack=none", kCurve},
    {"millpond, buffers", "millpond", "buffers", parts_of({Part::buffers})},
    {"millpond, logging", "millpond", "logging", parts_of({Part::logging})},
    {"millpond, reading", "reading", "reading", parts_of({Part::reading})},
    {"cudaMalloc", "cuda", "malloc", kBasics | parts_of({Part::no_stream})},
    {"cudaMallocAsync", "cuda", "async", kCommon},
    {"CUB", "cub", "cub", kBasics},
    {"PyTorch", "torch", "torch", kCommon, "PYTORCH_ALLOC_CONF=expandable_segments:False"},
    {"PyTorch expandable", "torch", "expandable", kCommon,
     "PYTORCH_ALLOC_CONF=expandable_segments:True"},
    {"RMM pool", "rmm", "rmm", kBasics | kTwoThreads | parts_of({Part::limit})},
    // It never grows, so there is no growing thread to time a call beside.
    {"RMM arena", "rmm", "arena", kBasics | parts_of({Part::limit, Part::pipeline})},
    {"an unmodified program", "preload", "preload", parts_of({Part::preload})},
    {"cuBLAS and cuDNN", "workspaces", "workspaces", parts_of({Part::workspaces})},
    {"the example solver", "solver", "solver", parts_of({Part::workspaces})},
    {"millpond, host", "host", "host", parts_of({Part::host})},
    {"millpond, host for PyTorch", "host", "host-for-torch", parts_of({Part::host})},
    {"cuMemHostAlloc", "host", "host-driver", parts_of({Part::host})},
    {"PyTorch host", "torch-host", "torch-host", parts_of({Part::host})},
});

struct Arguments {
  std::string device = "0";
  std::string json_path;
  std::vector<std::string> parts;
  std::vector<std::string> only;
  std::vector<std::string> skip;
  std::vector<std::string> traces;
  bool quick = false;
};

bool lists(const std::vector<std::string>& names, const char* name) {
  return std::count(names.begin(), names.end(), name) != 0;
}

/// Those of the contender's parts that were asked for.
Parts parts_to_run(const Arguments& arguments, const Contender& contender) {
  if (!arguments.only.empty() && !lists(arguments.only, contender.variant)) return 0;
  if (arguments.parts.empty()) return contender.parts;
  Parts asked = 0;
  for (std::size_t index = 0; index < kPartNames.size(); ++index) {
    if (lists(arguments.parts, kPartNames[index])) asked |= parts_of({static_cast<Part>(index)});
  }
  return asked & contender.parts;
}

nlohmann::ordered_json to_json(const Results& results) {
  nlohmann::ordered_json object{{"device", results.device}, {"simulated", results.simulated}};
  for (const Column& column : results.columns) {
    auto& entry = object["allocators"][column.allocator] = column.figures;
    if (!column.problem.empty()) entry["problem"] = column.problem;
  }
  object["lacking"] = lacking(results);
  object["best peer / millpond"] = leads(results);
  return object;
}

void save_json(const Results& results, const std::string& path) {
  if (path.empty()) return;
  std::ofstream file{path};
  if (!(file << to_json(results).dump() << '\n').flush())
    throw std::runtime_error{"cannot write " + path};
}

void run_contenders(const Arguments& arguments, Results& results) {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  for (const Contender& contender : kContenders) {
    const Parts parts = parts_to_run(arguments, contender);
    if (parts == 0) continue;
    const bool is_peer = !std::string_view{contender.allocator}.starts_with("millpond");
    Column& column = results.columns.emplace_back(Column{contender.allocator, is_peer});
    const fs::path program = folder / text("bench-{}", contender.program);
    if (lists(arguments.skip, contender.variant)) {
      column.problem = kSkipped;
    } else if (!exists(program)) {
      column.problem = "missing: not installed when this was built; see docs/benchmarks.md";
    } else if (is_peer && results.simulated) {
      column.problem = "missing: needs a GPU";
    } else {
      std::cerr << "running " << contender.allocator << '\n';
      // So a run that is cut short keeps its figures, and is seen to be incomplete.
      column.problem = "the run ended here";
      save_json(results, arguments.json_path);
      column.problem.clear();
      std::string command =
          text("env -u MILLPOND_CONF -u PYTORCH_CUDA_ALLOC_CONF {} {} {} {} {} {}",
               contender.environment, shell_word(program), contender.variant,
               shell_word(arguments.device), arguments.quick ? "quick" : "full", parts);
      for (const std::string& trace : arguments.traces) command += ' ' + shell_word(trace);
      if (!read_figures(command, column.figures)) column.problem = "failed; its error is above";
    }
    if (column.is_lacking()) std::cerr << column.allocator << ": " << column.problem << '\n';
  }
}

int run(int argc, char** argv) {
  Arguments arguments;
  std::vector<std::string> variants;
  variants.reserve(kContenders.size());
  for (const Contender& contender : kContenders) variants.emplace_back(contender.variant);

  CLI::App app{"Measures millpond beside its peers.", "millpond-bench"};
  app.add_option("TRACE", arguments.traces, "Traces, or folders of them")->check(CLI::ExistingPath);
  app.add_option("--device", arguments.device, "A device's number, or sim")->type_name("N|sim");
  app.add_option("--json", arguments.json_path, "Write the JSON here, not after the tables");
  const auto add_list = [&](const char* flag, auto& list, const char* help, const auto& names) {
    app.add_option(flag, list, help)
        ->check(CLI::IsMember(names))
        ->delimiter(',')
        ->allow_extra_args(false);
  };
  add_list("--part", arguments.parts, "Run only these parts, separated by commas",
           std::vector<std::string>{kPartNames.begin(), kPartNames.end()});
  add_list("--only", arguments.only, "Run only these allocators", variants);
  add_list("--skip", arguments.skip, "Leave these allocators out", variants);
  app.add_flag("--quick", arguments.quick, "Short rounds, to see that it works");
  CLI11_PARSE(app, argc, argv);

  for (const std::string& path : std::exchange(arguments.traces, {})) {
    if (!fs::is_directory(path)) arguments.traces.push_back(path);
    for (std::error_code none; const auto& entry : fs::directory_iterator{path, none}) {
      const fs::path extension = entry.path().extension();
      if (extension == ".csv" || extension == ".zst") arguments.traces.push_back(entry.path());
    }
  }
  const auto choice = millpond::cli::choose_device({arguments.device, {}});
  Results results{millpond::detail::describe_device(choice.ordinal).name,
                  choice.simulator != nullptr};
  run_contenders(arguments, results);

  std::cout << to_tables(results) << '\n';
  save_json(results, arguments.json_path);
  if (arguments.json_path.empty()) std::cout << to_json(results).dump() << '\n';
  if (lacking(results).empty()) return 0;
  // Last, so that the JSON cannot scroll it away.
  std::cout.flush();
  std::cerr << warning_of_lack(results) << "To go without one, name it in --skip.\n";
  return 1;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "millpond-bench: " << error.what() << '\n';
    return 2;
  }
}
