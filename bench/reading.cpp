// How fast the command reads traces and logs, and how much memory that takes.
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/text.hpp"
#include "worker.hpp"

namespace millpond::bench {
namespace {

namespace fs = std::filesystem;
using detail::text;

std::ofstream create(const std::string& path) {
  std::ofstream file;
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.open(path);
  return file;
}

/// The trace `times` over, with all nine columns and eight tags. Returns its rows.
std::size_t write_trace(const std::string& path, const Trace& trace, std::size_t times) {
  std::ofstream file = create(path);
  file << "Thread,Time,Action,Pointer,Size,Stream,Device,Alignment,Tag\n";
  const std::size_t rows = times * trace.events.size();
  for (std::size_t row = 0; row < rows; ++row) {
    const detail::TraceEvent& event = trace.events[row % trace.events.size()];
    const std::size_t tick = row / 20'000;
    file << text("41977,{:02}:{:02}:{:02}.{:06},{},{:#x},{},{:#x},0,{}\n", tick / 3600,
                 tick / 60 % 60, tick % 60, row % 20'000 * 50, event.is_free ? "free" : "allocate",
                 0x7f0000000000 + (Bytes{event.slot} << 21U), event.size,
                 0x55d0c0de0000 + event.stream,
                 event.is_free ? "," : text("256,\"layer {}\"", event.slot % 8));
  }
  file.close();
  return rows;
}

/// A sample's fields, for eight tags, two streams and three tiers: about 2.7 KB.
std::string reading_of(Bytes live) {
  std::string stats = text(R"("live_bytes":{},"held_bytes":{})", live, live + live / 50);
  for (const char* name : {"wasted", "pending", "cached", "pinned", "leased", "stranded",
                           "peak_live", "peak_wasted", "peak_pending", "peak_cached", "peak_pinned",
                           "peak_held", "peak_leased", "address", "largest_request"}) {
    stats += text(R"(,"{}_bytes":{})", name, live / 250);
  }
  for (const char* name :
       {"allocations", "misses", "failed_allocations", "waits", "wait_nanoseconds", "pages_created",
        "pages_moved", "pages_released", "driver_nanoseconds"}) {
    stats += text(R"(,"{}":12345)", name);
  }
  const auto parts = [&](Bytes count, bool in_full) {
    std::string list;
    for (Bytes part = 0; part < count; ++part) {
      list += text(
          R"({}{{"name":"layer {}","live_bytes":{}{}}})", part == 0 ? "" : ",", part, live / count,
          in_full ? text(R"(,"blocks":120,"wasted_bytes":4096,"peak_live_bytes":{})", live) : "");
    }
    return list;
  };
  std::string sizes = "[256,12345]";
  for (Bytes bound = 512; bound <= detail::kGiB; bound *= 2) sizes += text(",[{},12345]", bound);
  return text(R"("stats":{{{}}},"tags":[{}],"streams":[{}],"tiers":[{}],"sizes":[{}],)"
              R"("peak":{{"t":0,"live_bytes":{},"held_bytes":{},"tags":[{}]}})",
              stats, parts(8, true), parts(2, true), parts(3, true), sizes, live, live,
              parts(8, false));
}

/// A made-up log, in which one line in `period` is a sample and the rest are moves.
std::size_t write_log(const std::string& path, std::size_t lines, std::size_t period) {
  const auto live_at = [](std::size_t line) { return 4 * detail::kGiB + line % 97 * 12'345'678; };
  std::vector<std::string> readings(97);
  for (std::size_t line = 0; line < readings.size(); ++line)
    readings[line] = reading_of(live_at(line));
  std::ofstream file = create(path);
  file << R"({"type":"header","t":0,"pool":1,"format":1,"started":"","pid":1})" << '\n';
  for (std::size_t line = 1; line < lines; ++line) {
    const double t = static_cast<double>(line) / 10;
    file << (line % period == 0
                 ? text(R"({{"type":"sample","t":{:.6f},"pool":1,{}}})", t,
                        readings[line % readings.size()])
                 : text(R"({{"type":"move","t":{:.6f},"pool":1,"request_bytes":268435456,)"
                        R"("tag":"layer 3","pages":32,"live_bytes":{},"held_bytes":6442450944}})",
                        t, live_at(line)))
         << '\n';
  }
  file.close();
  return lines;
}

struct Cost {
  double seconds = 0;
  double resident_mib = 0;
};

/// A child starts with its parent's peak memory. So a small shell starts the command and leaves,
/// and this process adopts it. The command waits until the shell has gone.
Cost run_command(const std::string& arguments, const std::string& path) {
  const fs::path command = fs::read_symlink("/proc/self/exe").parent_path() / "../src/cli/millpond";
  const std::string script = text(
      R"((while kill -0 $$ 2>/dev/null; do :; done; exec "$0" {} "$1" >/dev/null) &)", arguments);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  int status = -1;
  rusage usage{};
  const double time = nanoseconds([&] {
    const pid_t shell = fork();
    if (shell == 0) {
      execl("/bin/sh", "sh", "-c", script.c_str(), command.c_str(), path.c_str(), nullptr);
      _exit(1);
    }
    if (waitpid(shell, nullptr, 0) == shell) wait4(-1, &status, 0, &usage);
  });
  if (status != 0) throw std::runtime_error{"millpond " + arguments + " failed"};
  return {time / 1e9, static_cast<double>(usage.ru_maxrss) / 1024};
}

/// The median of a few runs, start-up included, on a file in the page cache.
void measure(const Job& job, const std::string& name, const std::string& arguments,
             const std::string& path, std::size_t lines) {
  std::vector<Cost> costs(job.quick ? 1 : 3);
  for (Cost& cost : costs) cost = run_command(arguments, path);
  std::sort(costs.begin(), costs.end(),
            [](const Cost& a, const Cost& b) { return a.seconds < b.seconds; });
  const Cost& cost = costs[costs.size() / 2];
  emit("reading lines/" + name, static_cast<double>(lines) / 1e6 / cost.seconds);
  emit("reading bytes/" + name, static_cast<double>(fs::file_size(path)) / 1e6 / cost.seconds);
  emit("reading memory/" + name, cost.resident_mib);
}

void run(const Job& job, const std::string& device) {
  if (job.traces.empty()) return;
  const Trace& largest = *std::max_element(
      job.traces.begin(), job.traces.end(),
      [](const Trace& a, const Trace& b) { return a.events.size() < b.events.size(); });
  const ScratchFolder folder;
  const std::string path = folder.path / "input";
  for (const std::size_t times : {1U, 10U}) {
    const std::size_t rows = write_trace(path, largest, times);
    measure(job, text("trace report {}x", times), "report", path, rows);
    measure(job, text("replay {}x", times), "replay --device " + device, path, rows);
    const std::size_t lines = write_log(path, rows, 10);
    measure(job, text("log report {}x", times), "report", path, lines);
  }
  // The two ends of the mix: a job in a steady state, and one that moves pages all the time.
  const std::size_t rows = largest.events.size();
  measure(job, "log of samples", "report", path, write_log(path, rows / 4, 1));
  measure(job, "log of events", "report", path, write_log(path, 10 * rows, 10 * rows));
}

}  // namespace
}  // namespace millpond::bench

int main(int argc, char** argv) {
  using millpond::bench::Job;
  return millpond::bench::run_worker(argc, argv,
                                     [&](const Job& job) { millpond::bench::run(job, argv[2]); });
}
