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
  const char* environment = "";
};

constexpr auto kContenders = std::to_array<Contender>({
    {"millpond", "millpond", "attached"},
    {"millpond, bare", "millpond", "bare"},
    {"millpond, buffers", "millpond", "buffers"},
    {"millpond, logging", "millpond", "logging"},
    {"millpond, reading", "reading", "reading"},
    {"cudaMalloc", "cuda", "malloc"},
    {"cudaMallocAsync", "cuda", "async"},
    {"CUB", "cub", "cub"},
    {"PyTorch", "torch", "torch", "PYTORCH_ALLOC_CONF=expandable_segments:False"},
    {"PyTorch expandable", "torch", "expandable", "PYTORCH_ALLOC_CONF=expandable_segments:True"},
    {"RMM pool", "rmm", "rmm"},
    {"an unmodified program", "preload", "preload"},
    {"cuBLAS and cuDNN", "workspaces", "workspaces"},
});

struct Arguments {
  std::string device = "0";
  std::string json_path;
  std::vector<std::string> skip;
  std::vector<std::string> traces;
  bool quick = false;
};

/// Returns false if an allocator that is installed failed.
bool run_contenders(const Arguments& arguments, Results& results) {
  const fs::path folder = fs::read_symlink("/proc/self/exe").parent_path();
  bool all_ran = true;
  for (const Contender& contender : kContenders) {
    const bool is_peer = !std::string_view{contender.allocator}.starts_with("millpond");
    Column& column = results.columns.emplace_back(Column{contender.allocator, is_peer});
    const fs::path program = folder / text("bench-{}", contender.program);
    if (std::count(arguments.skip.begin(), arguments.skip.end(), contender.variant) != 0) {
      column.problem = "skipped";
    } else if (!exists(program)) {
      column.problem = "missing: not installed when this was built";
    } else if (is_peer && results.simulated) {
      column.problem = "missing: needs a GPU";
    } else {
      std::cerr << "running " << contender.allocator << '\n';
      std::string command = text("env -u MILLPOND_CONF -u PYTORCH_CUDA_ALLOC_CONF {} {} {} {} {}",
                                 contender.environment, shell_word(program), contender.variant,
                                 shell_word(arguments.device), arguments.quick ? "quick" : "full");
      for (const std::string& trace : arguments.traces) command += ' ' + shell_word(trace);
      if (!read_figures(command, column.figures)) column.problem = "failed; its error is above";
      all_ran = all_ran && column.problem.empty();
    }
  }
  return all_ran;
}

nlohmann::ordered_json to_json(const Results& results) {
  nlohmann::ordered_json object{{"device", results.device}, {"simulated", results.simulated}};
  for (const Column& column : results.columns) {
    auto& entry = object["allocators"][column.allocator] = column.figures;
    if (!column.problem.empty()) entry["problem"] = column.problem;
  }
  object["best peer / millpond"] = leads(results);
  return object;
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
  app.add_option("--skip", arguments.skip, "Leave one out; may be repeated")
      ->check(CLI::IsMember(variants))
      ->allow_extra_args(false);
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
  const bool all_ran = run_contenders(arguments, results);

  std::cout << to_tables(results) << '\n';
  std::ofstream file;
  if (!arguments.json_path.empty()) file.open(arguments.json_path);
  (file.is_open() ? file : std::cout) << to_json(results).dump() << '\n';
  if (!arguments.json_path.empty() && !file.flush()) {
    throw std::runtime_error{"cannot write " + arguments.json_path};
  }
  return all_ran ? 0 : 1;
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
