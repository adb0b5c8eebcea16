// Folds one pool's log records into a digest.
#pragma once

#include "cli/report/digest.hpp"
#include "cli/report/log_sites.hpp"

namespace millpond::cli {

class LogDigest {
 public:
  /// `sites` outlives it.
  LogDigest(const detail::LogRecord& header, const LogSites& sites);

  void add(const detail::LogRecord& record);
  void add_file(const std::string& name);
  void note_cut_off() { digest_.omissions.cut_off = true; }
  void note_missing_parts(std::uint64_t count) { digest_.missing_parts = count; }
  void note_host_memory(const std::optional<HostStats>& stats) { digest_.host_memory = stats; }

  [[nodiscard]] bool finished() const noexcept { return digest_.finished; }
  /// Up to date with every record so far. More may still be added.
  const Digest& digest();

 private:
  void add_reading(double t, const detail::LogReading& reading);
  void add_holders(double t, const detail::LogReading& reading);
  void add_sample(const detail::LogRecord& record);
  void add_overflows(double t, std::uint64_t count);
  void add_failure(const detail::LogRecord& record);
  void add_level(double t, Bytes live, Bytes held);
  void add_to_snapshot(const detail::LogRecord& record);
  void describe_reading(Moment& moment) const;
  void describe_level(Moment& moment) const;

  Digest digest_;
  const LogSites* sites_;
  detail::LogReading last_;
  double last_t_ = 0;
  std::vector<StackShare> last_sites_;
  bool cap_was_met_ = false;
  detail::LogStats peaks_;
  Bytes live_ = 0;
  Bytes held_ = 0;
  std::uint64_t failure_records_ = 0;
  std::vector<TagShare> never_freed_;
};

}  // namespace millpond::cli
