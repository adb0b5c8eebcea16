// Runs an unmodified program as it is and with the preload, in turns.
#include <map>

#include "base/text.hpp"
#include "cli/own_files.hpp"
#include "shell.hpp"
#include "worker.hpp"

namespace millpond::bench {
namespace {

using Samples = std::map<std::string, std::vector<double>>;

void collect(const std::string& command, Samples& samples) {
  std::map<std::string, double> figures;
  const double time = nanoseconds([&] {
    if (!read_figures(command, figures)) throw std::runtime_error{command + " failed"};
  });
  if (figures.empty()) figures["launch"] = time / 1000;
  for (const auto& [name, value] : figures) samples[name].push_back(value);
}

/// The loader splits LD_PRELOAD at spaces, and would run the program without the preload.
std::string preload_variables() {
  const std::filesystem::path file = cli::own_file("libmillpond_preload.so");
  if (file.native().find(' ') == std::string::npos) return "LD_PRELOAD=" + shell_word(file);
  return detail::text("LD_PRELOAD={} LD_LIBRARY_PATH={}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}",
                      shell_word(file.filename()), shell_word(file.parent_path()));
}

void run(const Job& job) {
  const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const std::string program = shell_word(folder / "bench-unmodified");
  const std::string preload = preload_variables();
  Samples without;
  Samples with;
  const auto both = [&](int times, const std::string& command) {
    for (int i = 0; i < (job.quick ? 1 : times); ++i) {
      collect(command, without);
      collect(detail::text("{} {}", preload, command), with);
    }
  };
  both(3, program + (job.quick ? " quick" : " full"));
  if (with["checksum"] != without["checksum"]) throw std::runtime_error{"the results differ"};
  for (const std::string name : {"cudaMalloc pair", "cudaMallocAsync pair", "Thrust loop"}) {
    emit("without preload/" + name, median(without[name]));
    emit("with preload/" + name, median(with[name]));
    emit("preload lead/" + name, median(without[name]) / median(with[name]));
  }

  // Making a context varies by far more than is looked for, so the parts on each side are timed.
  both(41, "/bin/true");
  both(3, program + " start");
  for (const std::string name : {"launch", "first pair"}) {
    emit("start-up/" + name, (median(with[name]) - median(without[name])) / 1000);
  }
}

}  // namespace
}  // namespace millpond::bench

int main(int argc, char** argv) {
  return millpond::bench::run_worker(argc, argv, millpond::bench::run);
}
