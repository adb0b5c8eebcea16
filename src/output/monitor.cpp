// Keeps one pool's log and metrics current.
#include "output/monitor.hpp"

#include <algorithm>
#include <utility>

#include "output/by_path.hpp"
#include "output/log_writer.hpp"
#include "output/metrics.hpp"
#include "output/trace_file.hpp"

namespace millpond::detail {
namespace {

using Clock = std::chrono::steady_clock;

// In one interval. Later ones are added to the last of their kind, so that a job that never settles
// does not rotate its own history away.
constexpr std::size_t kMostEvents = 32;
// One snapshot may take about a quarter of a part.
constexpr Bytes kLogBytesPerBlock = 800;
// The same for the stacks of a reading's sites.
constexpr Bytes kLogBytesPerSite = 64 * kKiB;
constexpr auto kBetweenFailureSnapshots = std::chrono::seconds{1};

class Monitors {
 public:
  void add(const std::shared_ptr<Monitor>& monitor) {
    const std::lock_guard lock{mutex_};
    std::erase_if(monitors_, [](const auto& other) { return other.expired(); });
    monitors_.push_back(monitor);
  }

  template <typename Visit>
  void for_each(Visit visit) {
    std::unique_lock lock{mutex_};
    const auto monitors = monitors_;
    lock.unlock();
    for (const auto& weak : monitors) {
      if (const auto monitor = weak.lock()) visit(*monitor);
    }
  }

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<Monitor>> monitors_;
};

/// Runs after the program's own static destructors, so that what they free is no leak.
[[gnu::destructor]] void finish_outputs() {
  if (in_forked_child()) return;
  immortal<Monitors>().for_each([](Monitor& monitor) { monitor.finish(false); });
  TraceFile::close_all();
}

bool same(const Stats& a, const Stats& b) {
  return std::all_of(kCounters.begin(), kCounters.end(),
                     [&](const Counter& field) { return a.*field.member == b.*field.member; });
}

/// A census in slices misses the counts of a cache that closes meanwhile, and Prometheus would take
/// their fall for a restart.
void keep_counts_rising(std::vector<SizeCount>& sizes, std::map<Bytes, std::uint64_t>& highest) {
  for (const SizeCount& size : sizes) raise_to(highest[size.up_to_bytes], size.count);
  sizes.clear();
  for (const auto& [bound, count] : highest) sizes.push_back({bound, count});
}

}  // namespace

std::shared_ptr<Monitor> Monitor::start(const Outputs& outputs, PoolIdentity pool,
                                        PoolReader reader) {
  if (outputs.log.value_or("").empty() && outputs.metrics.value_or("").empty()) return nullptr;
  static std::atomic<unsigned> count{0};
  pool.number = ++count;
  auto monitor = std::make_shared<Monitor>(outputs, std::move(pool), std::move(reader));
  immortal<Monitors>().add(monitor);
  monitor->guarded([&] {
    if (monitor->log_ != nullptr) monitor->log_->add(monitor->pool_);
    // Quicker at first, so that a short job has a history too.
    const Periodic::Pause longest = monitor->interval_;
    monitor->sampling_.emplace(longest / 64,
                               [self = monitor.get(), longest, pause = longest / 64]() mutable {
                                 self->guarded([self] { self->sample(); });
                                 return pause = std::min(pause + pause / 8, longest);
                               });
  });
  return monitor;
}

Monitor::Monitor(const Outputs& outputs, PoolIdentity pool, PoolReader reader)
    : pool_{std::move(pool)},
      reader_{std::move(reader)},
      interval_{outputs.interval.value_or(Outputs::kInterval)},
      log_{ByPath<LogWriter>::at(outputs.log.value_or(""),
                                 outputs.log_size.value_or(Outputs::kLogSize),
                                 outputs.log_parts.value_or(Outputs::kLogParts))},
      metrics_{ByPath<MetricsFile>::at(outputs.metrics.value_or(""))} {
  last_.allocations = kUnlimited;  // So that there is a first sample.
}

template <typename Work>
void Monitor::guarded(Work work) noexcept {
  const HeldMessages messages;
  const std::lock_guard lock{mutex_};
  try {
    if (!finished_) work();
  } catch (const std::exception& error) {
    if (!std::exchange(warned_, true)) warn_noexcept("the log or the metrics have a gap", error);
  }
}

Reading Monitor::read_and_publish(bool with_blocks) {
  Reading reading = reader_.census(
      {.blocks = with_blocks, .lifetime = true, .ask_driver = false, .in_slices = true});
  keep_counts_rising(reading.sizes, sizes_);
  if (metrics_ != nullptr) metrics_->update(pool_, reading);
  return reading;
}

void Monitor::sample() {
  write_host();
  const Stats stats = reader_.stats();
  if (same(stats, std::exchange(last_, stats))) {
    if (metrics_ != nullptr) metrics_->refresh();
    return;
  }
  const bool grown =
      log_ != nullptr && stats.held_bytes > held_at_snapshot_ + held_at_snapshot_ / 8;
  const Reading reading = read_and_publish(grown);
  if (log_ == nullptr) return;
  write_events();
  log_->write(pool_.number, sample_line(reading, log_->start(), most_sites(kMostSitesInSample)));
  if (grown && !reading.blocks.empty()) write_snapshot("growth", reading);
}

void Monitor::note(const PoolEvent& event) {
  if (log_ == nullptr) return;
  const std::lock_guard lock{events_mutex_};
  PoolEvent sum = event;
  const auto last = std::find_if(events_.rbegin(), events_.rend(),
                                 [&](const PoolEvent& other) { return other.kind == event.kind; });
  if (events_.size() >= kMostEvents && last != events_.rend()) {
    sum.bytes += last->bytes;
    sum.pages += last->pages;
    sum.count += last->count;
    events_.erase(std::next(last).base());
  }
  events_.push_back(sum);
}

void Monitor::note_failure(const Failure& failure, const Reading& reading) noexcept {
  guarded([&] {
    // Not from `reading`: a later sample may have been published since it was taken.
    if (metrics_ != nullptr) read_and_publish(false);
    if (log_ == nullptr) return;
    write_events();
    log_->write(pool_.number,
                failure_line(failure, reading, log_->start(), most_sites(kMostSitesListed)));
    if (Clock::now() < next_failure_snapshot_) return;
    write_snapshot("failure", reading);
    next_failure_snapshot_ = Clock::now() + kBetweenFailureSnapshots;
  });
}

void Monitor::finish(bool pool_closes) noexcept {
  guarded([&] {
    finished_ = true;
    const Reading reading = reader_.census({log_ != nullptr, true, false});
    if (metrics_ != nullptr) {
      metrics_->update(pool_, reading, MetricsFile::Up::no);
      if (pool_closes) metrics_->remove(pool_.number);  // At exit, every pool's figures stay.
    }
    if (log_ == nullptr) return;
    write_events();
    if (reading.stats.live_bytes != 0) write_snapshot("exit", reading);
    write_host();
    log_->write(pool_.number, summary_line(reading, log_->start(), most_sites(kMostSitesListed)));
    log_->remove(pool_.number);
  });
}

std::size_t Monitor::most_sites(std::size_t wanted) const {
  return std::min<std::size_t>(wanted, log_->size() / kLogBytesPerSite);
}

void Monitor::write_events() {
  std::unique_lock lock{events_mutex_};
  const std::vector<PoolEvent> events = std::exchange(events_, {});
  lock.unlock();
  for (const PoolEvent& event : events) log_->write(pool_.number, event_line(event), event.when);
}

void Monitor::write_host() {
  if (log_ == nullptr) return;
  if (const std::optional<LogLine> line = host_.next_line()) log_->write(pool_.number, *line);
}

void Monitor::write_snapshot(std::string_view reason, const Reading& reading) {
  held_at_snapshot_ = std::max(held_at_snapshot_, reading.stats.held_bytes);
  snapshot_lines(reason, reading, log_->size() / kLogBytesPerBlock,
                 [this](const LogLine& line) { log_->write(pool_.number, line); });
}

}  // namespace millpond::detail
