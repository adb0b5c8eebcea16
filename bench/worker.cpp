// What every allocator's benchmark process shares.
#include "worker.hpp"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <iostream>
#include <map>
#include <span>
#include <thread>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "driver/context.hpp"

namespace millpond::bench {
namespace {

Trace load_trace(const std::string& path) {
  const std::string file = std::filesystem::path{path}.filename();
  Trace trace{path, file.substr(0, file.find('.'))};
  if (std::filesystem::absolute(path).lexically_normal().parent_path().filename() == kHeldOut)
    trace.name = detail::text("{}/{}", kHeldOut, trace.name);
  detail::TraceReader reader{path};
  std::map<std::uint32_t, detail::TraceEvent> live;
  Bytes live_bytes = 0;
  while (const auto event = reader.next()) {
    if (event->size == 0) continue;  // The peers disagree on what that means.
    trace.events.push_back(*event);
    trace.slots = std::max<std::size_t>(trace.slots, event->slot + 1);
    trace.streams = std::max<std::size_t>(trace.streams, event->stream + 1U);
    if (event->is_free) {
      live.erase(event->slot);
      live_bytes -= event->size;
    } else {
      live[event->slot] = {event->size, event->slot, event->stream, true};
      trace.peak_live = std::max(trace.peak_live, live_bytes += event->size);
    }
  }
  for (const auto& [slot, free] : live) trace.events.push_back(free);
  if (trace.events.empty()) detail::fail(ErrorCode::invalid_value, "{} allocates nothing", path);
  return trace;
}

double slowest_thread(const Job& job, std::size_t count,
                      const std::function<void(std::size_t)>& run) {
  std::vector<double> times(count);
  std::atomic<std::size_t> ready{0};
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (std::size_t index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      const detail::ContextScope scope{job.context.native_handle()};
      for (++ready; ready != count;) std::this_thread::yield();
      times[index] = nanoseconds([&] { run(index); });
    });
  }
  threads.clear();
  return *std::max_element(times.begin(), times.end());
}

}  // namespace

int run_worker(int argc, char** argv, const std::function<void(const Job&)>& run) try {
  const std::span arguments{argv, static_cast<std::size_t>(argc)};
  if (arguments.size() < 5) throw std::invalid_argument{"this is a part of millpond-bench"};
  Job job{arguments[1], Context{cli::choose_device({arguments[2], {}}).ordinal},
          std::string_view{arguments[3]} == "quick", std::stoul(arguments[4])};
  for (const char* path : arguments.subspan(5)) job.traces.push_back(load_trace(path));
  const detail::ContextScope scope{job.context.native_handle()};
  run(job);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

void emit(std::string_view measure, double value) {
  std::cout << detail::text("{} {}\n", value, measure) << std::flush;
}

void Lane::synchronize() const {
  detail::check(detail::load_driver().cuStreamSynchronize(handle), "cuStreamSynchronize");
}

std::vector<Lane> make_lanes(const Job& job, std::size_t count) {
  const detail::Api& api = detail::load_driver();
  std::vector<Lane> lanes(count);
  for (Lane& lane : lanes) {
    detail::check(api.cuStreamCreate(&lane.handle, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
    lane.owner.reset(lane.handle, api.cuStreamDestroy);
    if (job.variant == "attached" || !job.options().empty())
      lane.attached = Stream::attach(job.context, lane.handle);
  }
  return lanes;
}

ScratchFolder::ScratchFolder() {
  std::string name = std::filesystem::temp_directory_path() / "millpond-bench-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error{"cannot make a temporary folder"};
  path = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

double time_loop(const Job& job, std::size_t threads,
                 const std::function<void(std::size_t, std::size_t)>& loop) {
  const double round_length = job.quick ? 1e6 : 30e6;
  std::size_t count = 1;
  const auto round = [&] {
    return slowest_thread(job, threads, [&](std::size_t thread) { loop(thread, count); });
  };
  // The first rounds fill the caches, so one long round is not yet a reason to stop.
  for (int long_rounds = 0; long_rounds < 2;) {
    long_rounds = round() < round_length ? 0 : long_rounds + 1;
    if (long_rounds == 0) count *= 2;
  }
  std::vector<double> rounds(job.quick ? 1 : 7);
  std::generate(rounds.begin(), rounds.end(), round);
  return median(rounds) / static_cast<double>(count);
}

}  // namespace millpond::bench
