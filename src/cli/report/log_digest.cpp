// Folds one pool's log records into a digest.
#include "cli/report/log_digest.hpp"

namespace millpond::cli {
namespace {

using detail::LogRecord;
using detail::LogStats;
using detail::raise_peaks;
using Type = LogRecord::Type;

void raise(Bytes& most, Bytes value) { most = std::max(most, value); }

}  // namespace

LogDigest::LogDigest(const LogRecord& header, const LogSites& sites) : sites_{&sites} {
  digest_.is_log = true;
  digest_.stacks = sites.table();
  digest_.header = header.header;
  digest_.pool = header.pool;
  digest_.begin = digest_.end = digest_.peak_t = header.t;
  // A later part repeats the header, and its counts are from a start that it does not give.
  last_t_ = header.header.part == 0 ? header.t : 0;
}

void LogDigest::add_file(const std::string& name) {
  if (digest_.files.empty() || digest_.files.back() != name) digest_.files.push_back(name);
}

void LogDigest::add(const LogRecord& record) {
  digest_.end = std::max(digest_.end, record.t);
  switch (record.type) {
    case Type::header:
    case Type::host:
    case Type::site: break;
    case Type::event: add_level(record.t, record.live_bytes, record.held_bytes); break;
    case Type::sample: add_sample(record); break;
    case Type::failure: add_failure(record); break;
    case Type::summary:
      add_reading(record.t, record.reading);
      digest_.finished = true;
      never_freed_ = record.never_freed;
      break;
    case Type::snapshot: digest_.snapshot = Snapshot{record.t, record.snapshot}; break;
    case Type::ranges:
    case Type::blocks: add_to_snapshot(record); break;
  }
}

void LogDigest::add_sample(const LogRecord& record) {
  add_reading(record.t, record.reading);
  // A pause is no free and a resume no allocation, so the course counts bytes wherever they lie.
  const LogStats& stats = last_.stats;
  const Bytes allocated = stats.live_bytes + stats.paused_bytes + stats.overflowed_bytes;
  digest_.course.add(
      {1, stats.allocations, peaks_.peak_live_bytes, allocated, record.t, stats.paused_bytes},
      last_.tags, last_sites_);
}

void LogDigest::add_overflows(double t, std::uint64_t count) {
  if (count == 0) return;
  digest_.readings.mark(&History::Bucket::overflows, count);
  std::vector<Overflow>& list = digest_.overflows;
  if (list.empty() || list.back().to_t != last_t_) return add_latest(list, {last_t_, t, count});
  list.back().to_t = t;
  list.back().count += count;
}

void LogDigest::add_failure(const LogRecord& record) {
  add_reading(record.t, record.reading);
  ++failure_records_;
  digest_.readings.mark(&History::Bucket::failures);
  const std::optional<Bytes>& option = digest_.header.limit_bytes;
  const std::optional<Bytes> met = record.reading.cap ? record.reading.cap : record.failure.limit;
  const bool capped = record.failure.cause == "limit" &&
                      (record.reading.cap || !option || (met && *met < *option - *option / 100));
  if (capped) digest_.cap = met.value_or(0);
  cap_was_met_ = cap_was_met_ || capped;
  add_latest(digest_.failures, {record.t, live_, held_, record.failure, capped});
  const auto need = [](const Failure& failure) {
    return failure.live + failure.detail.request_bytes;
  };
  const Failure& latest = digest_.failures.back();
  if (!digest_.greatest_failure || need(latest) >= need(*digest_.greatest_failure))
    digest_.greatest_failure = latest;
}

void LogDigest::add_holders(double t, const detail::LogReading& reading) {
  const LogStats& stats = reading.stats;
  detail::LogPeak& holders = digest_.holders;
  if (reading.peak.live_bytes > holders.live_bytes)
    holders = {reading.peak.t, reading.peak.live_bytes, reading.peak.held_bytes, reading.peak.tags};
  // A failure and the summary list more of the same peak's stacks than a sample does.
  if (reading.peak.live_bytes == holders.live_bytes &&
      reading.peak.stacks.size() > holders.stacks.size()) {
    holders.stacks = sites_->renumbered(reading.peak.stacks);
  }
  if (stats.live_bytes > holders.live_bytes) {
    holders = {t, stats.live_bytes, stats.held_bytes, reading.tags,
               sites_->renumbered(reading.stacks)};
  }
}

void LogDigest::add_reading(double t, const detail::LogReading& reading) {
  const LogStats& stats = reading.stats;
  add_holders(t, reading);
  if (reading.cap && !cap_was_met_) digest_.cap = reading.cap;
  // An event that saw this peak has its exact time, so only a higher figure replaces that.
  if (digest_.holders.live_bytes > peaks_.peak_live_bytes) {
    peaks_.peak_live_bytes = digest_.holders.live_bytes;
    digest_.peak_t = digest_.holders.t;
  }
  if (stats.peak_live_bytes > peaks_.peak_live_bytes) digest_.peak_t = t;
  raise_peaks(peaks_, stats);  // The program can reset them, so the log's highest count.
  raise(digest_.least_peak_live, reading.least_peak_live);
  raise(digest_.peak_stranded, stats.stranded_bytes);

  const auto describe = [&](Moment& moment) { describe_reading(moment); };
  digest_.readings.before(t, describe);
  const std::uint64_t overflows = detail::excess(stats.overflows, last_.stats.overflows);
  last_ = reading;
  last_sites_ = by_site(sites_->renumbered(reading.stacks), *digest_.stacks);
  digest_.has_reading = true;
  digest_.readings.after(t, stats.live_bytes, stats.held_bytes, describe);
  add_level(t, stats.live_bytes, stats.held_bytes);
  add_overflows(t, overflows);
  last_t_ = t;
}

void LogDigest::add_level(double t, Bytes live, Bytes held) {
  if (live > peaks_.peak_live_bytes) digest_.peak_t = t;
  raise(peaks_.peak_live_bytes, live);
  raise(peaks_.peak_held_bytes, held);
  const auto describe = [&](Moment& moment) { describe_level(moment); };
  digest_.levels.before(t, describe);
  live_ = live;
  held_ = held;
  digest_.levels.after(t, live, held, describe);
}

void LogDigest::add_to_snapshot(const LogRecord& record) {
  // Rotation may have dropped the part that began this snapshot.
  if (!digest_.snapshot || digest_.snapshot->is_whole()) return;
  Snapshot& snapshot = *digest_.snapshot;
  if (record.type == Type::ranges) {
    snapshot.ranges.insert(snapshot.ranges.end(), record.ranges.begin(), record.ranges.end());
  } else {
    snapshot.blocks.insert(snapshot.blocks.end(), record.blocks.begin(), record.blocks.end());
  }
}

void LogDigest::describe_reading(Moment& moment) const {
  const LogStats& stats = last_.stats;
  moment.live = stats.live_bytes;
  moment.held = stats.held_bytes;
  moment.rest = {stats.wasted_bytes, stats.pending_bytes,    stats.pinned_bytes,
                 stats.cached_bytes, stats.overflowed_bytes, stats.paused_bytes};
  moment.tags = last_.tags;
  if (moment.tags.size() > kChartShares)
    moment.tags = largest(std::move(moment.tags), kChartShares);
  moment.sites = largest(last_sites_, kChartShares);
}

void LogDigest::describe_level(Moment& moment) const {
  moment.live = live_;
  moment.held = held_;
}

const Digest& LogDigest::digest() {
  digest_.readings.close([&](Moment& moment) { describe_reading(moment); });
  digest_.levels.close([&](Moment& moment) { describe_level(moment); });
  digest_.stats = last_.stats;
  raise_peaks(digest_.stats, peaks_);
  raise(digest_.stats.failed_allocations, failure_records_);
  digest_.sizes = last_.sizes;
  digest_.holders.tags = largest(std::move(digest_.holders.tags), kListedShares);
  digest_.left = largest(digest_.finished ? never_freed_ : last_.tags, kListedShares);
  digest_.stacks_left = sites_->renumbered(last_.stacks);
  return digest_;
}

}  // namespace millpond::cli
