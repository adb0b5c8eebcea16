// One line of a statistics log, as far as a report needs it. docs/log-format.md has the fields.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "cli/read/stack_table.hpp"
#include "stats/counters.hpp"
#include "stats/host_counters.hpp"

namespace millpond::detail {

struct LogHeader {
  std::string started;
  std::uint64_t pid = 0;
  std::optional<std::uint64_t> rank;
  std::string program;
  std::string host;
  bool python = false;
  std::uint64_t part = 0;
  std::uint64_t device = 0;
  std::string device_name;
  Bytes device_bytes = 0;
  std::string options;
  std::optional<Bytes> limit_bytes;
  std::string device_uuid;
  std::optional<Bytes> device_free_bytes;  ///< Only when a running process was asked.

  /// The rank and the host count too, since containers that start together can have the same pid.
  using Process = std::tuple<std::optional<std::uint64_t>, std::string, std::uint64_t, std::string>;
  [[nodiscard]] Process process() const { return {rank, started, pid, host}; }
  [[nodiscard]] bool same_process(const LogHeader& other) const {
    return process() == other.process();
  }
};

struct LogStats : Stats {
  Bytes stranded_bytes = 0;
  Bytes largest_request_bytes = 0;
};

/// The part of some memory that goes by one name.
template <typename Name>
struct Portion {
  Name name{};
  Bytes bytes = 0;
  std::uint64_t blocks = 0;
  bool others = false;  ///< The sum of those that are not listed.
};

using TagShare = Portion<std::string>;
/// Named by the number of a stack or of a site.
using StackShare = Portion<StackTable::Id>;

struct LogPeak {
  double t = 0;
  Bytes live_bytes = 0;
  Bytes held_bytes = 0;
  std::vector<TagShare> tags;
  std::vector<StackShare> stacks;
};

/// Requests, by the logarithm of their size, rounded up.
using SizeCounts = std::array<std::uint64_t, 65>;

struct LogReading {
  LogStats stats;
  std::vector<TagShare> tags;
  std::vector<StackShare> stacks;  ///< By the log's own numbers, as in `peak`.
  SizeCounts sizes{};
  LogPeak peak;
  std::optional<Bytes> cap;   ///< A framework's, while it is below the limit.
  Bytes least_peak_live = 0;  ///< 0 if it does not say.
};

struct LogFailure {
  Bytes request_bytes = 0;
  std::string tag;
  std::string cause;
  Bytes device_free_bytes = 0;
  Bytes foreign_bytes = 0;
  std::string advice;
  std::optional<Bytes> limit;  ///< The one that it met, to the precision of its message.
};

struct LogSite {
  StackTable::Id id = 0;
  bool backward = false;
  std::vector<StackFrame> frames;
};

struct LogSpan {
  Address start = 0;
  Bytes bytes = 0;
};

struct LogBlock {
  enum class State : std::uint8_t { live, pending, pinned };  // Leased is a part of live.

  LogSpan span;  ///< With its padding.
  State state = State::live;
  std::string tag;
};

struct LogSnapshot {
  std::string reason;
  std::uint64_t blocks = 0;
  std::uint64_t ranges = 0;
  std::uint64_t omitted_blocks = 0;
};

/// Reused from line to line, so that reading allocates nothing. Only its type's members are set.
struct LogRecord {
  enum class Type : std::uint8_t {
    header,
    site,
    host,
    sample,
    event,  ///< Growth, a move or a trim.
    failure,
    snapshot,
    ranges,
    blocks,
    summary
  };

  Type type = Type::header;
  double t = 0;
  std::uint64_t pool = 0;

  LogHeader header;
  LogSite site;
  HostStats host;
  LogReading reading;
  Bytes live_bytes = 0;
  Bytes held_bytes = 0;
  LogFailure failure;
  LogSnapshot snapshot;
  std::vector<LogSpan> ranges;
  std::vector<LogBlock> blocks;
  std::vector<TagShare> never_freed;
};

}  // namespace millpond::detail
