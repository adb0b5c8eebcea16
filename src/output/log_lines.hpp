// The fields of each kind of line in a log. docs/log-format.md describes them.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "stats/failure.hpp"
#include "stats/reading.hpp"

namespace millpond::detail {

using Instant = std::chrono::steady_clock::time_point;

struct PoolIdentity {
  unsigned number = 0;
  int device = 0;
  std::string device_name;
  Bytes device_memory = 0;
  std::string options;
  Bytes limit = kUnlimited;
  std::string device_uuid;
  /// Read when the pool opens: getenv on a thread of ours would race with the program's setenv.
  std::optional<unsigned> rank;
};

struct PoolEvent {
  enum class Kind : std::uint8_t { growth, move, trim };

  Kind kind = Kind::growth;
  Instant when;
  Bytes request = 0;
  std::string_view tag;
  Bytes bytes = 0;
  std::uint64_t pages = 0;
  Bytes live = 0;
  Bytes held = 0;
  std::uint64_t count = 1;  ///< How many it stands for.
};

/// A line without its time and its pool. Each field has a comma before it.
struct LogLine {
  std::string_view type;
  std::string fields;
  std::vector<SiteId> sites;  ///< Those that it names, whose own lines must come first.
};

/// Since `start`, as a JSON number.
std::string seconds_between(Instant start, Instant when);

/// With its time and its pool, and no newline.
std::string whole_line(unsigned pool, const LogLine& line, Instant start, Instant when);

LogLine header_line(const PoolIdentity& pool, std::chrono::system_clock::time_point started,
                    unsigned part);
LogLine event_line(const PoolEvent& event);
/// Hold no lock of a pool.
LogLine site_line(SiteId id);

// Each list of sites has at most `most_sites`, and the sum of the rest.

inline constexpr std::size_t kMostSitesInSample = 128;
inline constexpr std::size_t kMostSitesListed = 1000;

LogLine sample_line(const Reading& reading, Instant start,
                    std::size_t most_sites = kMostSitesInSample);
LogLine failure_line(const Failure& failure, const Reading& reading, Instant start,
                     std::size_t most_sites);
LogLine summary_line(const Reading& reading, Instant start, std::size_t most_sites);

/// With the `most` largest blocks.
void snapshot_lines(std::string_view reason, const Reading& reading, std::size_t most,
                    const std::function<void(const LogLine&)>& write);

}  // namespace millpond::detail
