// Keeps one pool's log and metrics current.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/periodic.hpp"
#include "output/host_log.hpp"
#include "output/log_lines.hpp"
#include "output/outputs.hpp"

namespace millpond::detail {

class LogWriter;
class MetricsFile;

/// How a monitor looks at its pool. Neither is called once finish() has returned.
struct PoolReader {
  std::function<Stats()> stats;
  std::function<Reading(Census)> census;
};

/// Nothing here fails an allocation: every error becomes a warning. Nor does it call the driver,
/// since the program may be resetting the device or exiting.
class Monitor {
 public:
  /// Null unless there is a log or metrics. If the pool is never closed, the process's exit
  /// finishes it.
  static std::shared_ptr<Monitor> start(const Outputs& outputs, PoolIdentity pool,
                                        PoolReader reader);

  Monitor(const Outputs& outputs, PoolIdentity pool, PoolReader reader);

  /// Only queues it, so it may be called under the pool's lock.
  void note(const PoolEvent& event);

  // These need the pool's lock to be free.

  /// Written before this returns, since the process may not last much longer.
  void note_failure(const Failure& failure, const Reading& reading) noexcept;
  /// Ends the sampling, and writes the summary.
  void finish(bool pool_closes = true) noexcept;

 private:
  template <typename Work>
  void guarded(Work work) noexcept;
  /// Takes a reading, and gives it to the metrics.
  Reading read_and_publish(bool with_blocks);
  void sample();
  [[nodiscard]] std::size_t most_sites(std::size_t wanted) const;
  void write_events();
  void write_host();
  void write_snapshot(std::string_view reason, const Reading& reading);

  const PoolIdentity pool_;
  const PoolReader reader_;
  const std::chrono::milliseconds interval_;
  const std::shared_ptr<LogWriter> log_;
  const std::shared_ptr<MetricsFile> metrics_;

  std::mutex mutex_;  // Comes before the pool's, and guards what follows.
  bool finished_ = false;
  bool warned_ = false;
  Stats last_;
  HostLog host_;
  std::map<Bytes, std::uint64_t> sizes_;
  Bytes held_at_snapshot_ = 0;
  Instant next_failure_snapshot_;

  std::mutex events_mutex_;  // A leaf.
  std::vector<PoolEvent> events_;

  std::optional<Periodic> sampling_;  // Last, so that it stops first.
};

}  // namespace millpond::detail
