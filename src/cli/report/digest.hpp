// What a report keeps of one pool in a log, or of one device in a trace or a snapshot.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/read/calls.hpp"
#include "cli/read/log_record.hpp"
#include "cli/read/torch_history.hpp"
#include "cli/report/course.hpp"
#include "cli/report/history.hpp"

namespace millpond::cli {

struct Failure {
  double t = 0;
  Bytes live = 0;
  Bytes held = 0;
  detail::LogFailure detail;
  bool capped = false;  ///< The limit that it met was a framework's, and not the option.
};

/// Allocations that got host pages, at some time between two readings.
struct Overflow {
  double from_t = 0;
  double to_t = 0;
  std::uint64_t count = 0;
};

struct Snapshot {
  double t = 0;
  detail::LogSnapshot promised;
  std::vector<detail::LogSpan> ranges;
  std::vector<detail::LogBlock> blocks;

  [[nodiscard]] bool is_whole() const {
    return ranges.size() >= promised.ranges && blocks.size() >= promised.blocks;
  }
};

struct Digest {
  bool is_log = false;  ///< A trace knows nothing of held memory, hits or pages.
  std::optional<detail::TorchFigures> torch;  ///< If it is of a PyTorch snapshot.
  std::vector<std::string> files;
  detail::LogHeader header;  ///< Of a trace, only the device is known.
  std::uint64_t pool = 0;
  /// A framework's: the one that the last failure met, or else the latest. 0 if its size is
  /// unknown.
  std::optional<Bytes> cap;

  bool has_clock =
      true;  ///< Otherwise every time is the number of a line, or of a snapshot's entry.
  double begin = 0;
  double end = 0;
  bool finished = false;    ///< The log has its summary.
  bool is_instant = false;  ///< A running process was asked for it.
  std::uint64_t missing_parts = 0;
  detail::TraceOmissions omissions;  ///< Of a log, only a cut-off line.
  std::uint64_t unread_times = 0;

  bool has_reading = false;
  detail::LogStats stats;  ///< The last reading, with its peaks taken over the whole log.
  Bytes peak_stranded = 0;
  Bytes least_peak_live = 0;  ///< 0 if the peak is taken to be exact.
  double peak_t = 0;
  /// Who held what at the highest moment that has tags: the peak, unless a log stops short.
  detail::LogPeak holders;
  std::vector<TagShare> left;  ///< Live at the end.
  detail::SizeCounts sizes{};

  /// The page-locked memory of the whole process. Only its first pool has it, so it counts once.
  std::optional<HostStats> host_memory;

  /// Gives meaning to the number of every stack and site here, and in the histories.
  std::shared_ptr<const StackTable> stacks = std::make_shared<StackTable>();
  std::vector<StackShare> stacks_left;

  std::vector<Failure> failures;    ///< The first few, and the last.
  std::vector<Overflow> overflows;  ///< The same.
  /// The one that needed the most, with what was live: a cure for it is one for the others too.
  std::optional<Failure> greatest_failure;
  History readings;
  History levels;  ///< Live and held alone, which a log's events give between its readings.
  Course course;
  bool is_one_pass = false;  ///< Its stacks show that it has no steps to compare.
  std::optional<Snapshot> snapshot;

  [[nodiscard]] bool has_sites() const { return !stacks->is_empty(); }
  /// Allocated at the last reading but off the device, and so not in `left`.
  [[nodiscard]] Bytes aside() const { return stats.paused_bytes + stats.overflowed_bytes; }
};

/// Keeps the first few of a list, and the last.
template <typename Item>
void add_latest(std::vector<Item>& list, Item item) {
  constexpr std::size_t kKept = 10;
  if (list.size() == kKept) list.pop_back();
  list.push_back(std::move(item));
}

}  // namespace millpond::cli
