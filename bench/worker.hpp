// What every allocator's benchmark process shares. Each allocator has a process of its own, since
// their settings and caches are process-wide.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bits.hpp"
#include "millpond/stream.hpp"
#include "parts.hpp"

// This folder also builds in a checkout of release 0.1.0, to compare with that.
#if __has_include("cli/read/trace_reader.hpp")
#include "cli/read/trace_reader.hpp"
#else
#include "stats/trace_reader.hpp"
#endif

namespace millpond::bench {

using detail::Bytes;

struct Trace {
  std::string path;
  std::string name;
  std::vector<detail::TraceEvent> events;  ///< Ends with frees of what the trace left live.
  std::size_t slots = 0;
  std::size_t streams = 0;
  Bytes peak_live = 0;
};

/// Many random allocations beside 16,000 MiB of live ones, each replacing random victims.
std::vector<Trace> random_churns(bool quick);
/// 75 GiB in one block and in many, or none if the device has less free.
std::vector<Trace> fills(const Context& context);

struct Job {
  std::string variant;
  Context context;  ///< Current on the main thread.
  bool quick = false;
  Parts parts = 0;
  std::vector<Trace> traces;

  [[nodiscard]] bool wants(Part part) const { return (parts & parts_of({part})) != 0; }
  /// A variant of millpond may be named by its options.
  [[nodiscard]] std::string options() const {
    return variant.find('=') != std::string::npos ? variant : "";
  }
};

/// Takes VARIANT DEVICE quick|full PARTS TRACE...
int run_worker(int argc, char** argv, const std::function<void(const Job&)>& run);

/// Sends one figure to the parent.
void emit(std::string_view measure, double value);

/// A non-blocking stream. It is attached only for millpond, and not for its bare variant.
struct Lane {
  std::shared_ptr<CUstream_st> owner;
  CUstream_st* handle = nullptr;
  std::optional<Stream> attached;

  void synchronize() const;
};

std::vector<Lane> make_lanes(const Job& job, std::size_t count);

/// Removed, with all that is in it, at the end.
struct ScratchFolder {
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  std::filesystem::path path;
};

double median(std::vector<double> values);

template <typename Action>
double nanoseconds(Action action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
}

/// Runs loop(thread, count) on each thread at once. Returns the time for one iteration on the
/// slowest thread: the median of several rounds, after warm-up.
double time_loop(const Job& job, std::size_t threads,
                 const std::function<void(std::size_t, std::size_t)>& loop);

}  // namespace millpond::bench
