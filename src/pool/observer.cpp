// Taking readings, and reporting events and failures.
#include "pool/observer.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "output/host_log.hpp"
#include "store/census.hpp"
#include "store/collect.hpp"

namespace millpond::detail {
namespace {

// The largest this many. Their lines come to under 50 MiB.
constexpr std::size_t kMostBlocksTold = 100'000;

Cause cause_of(Outcome outcome) {
  if (outcome == Outcome::at_limit) return Cause::limit;
  if (outcome == Outcome::at_lease_limit) return Cause::lease_limit;
  return outcome == Outcome::no_addresses ? Cause::addresses : Cause::device;
}

std::string describe(const PoolEvent& event, std::string_view scope) {
  const std::string after =
      text("{} live, {} held", format_size(event.live), format_size(event.held));
  if (event.kind == PoolEvent::Kind::trim)
    return text("released {}; {}", format_size(event.bytes), after);
  return text("{} {} pages for a request of {}{}{}; {}",
              event.kind == PoolEvent::Kind::move ? "moved" : "created", event.pages,
              format_size(event.request), scope.empty() ? "" : " for ", scope, after);
}

}  // namespace

Observer::Report::~Report() {
  const StoreLock::Changes& changes = lock_.changes();
  if (changes.created + changes.moved + changes.released == 0) return;
  const std::shared_ptr<Monitor>& monitor = observer_.monitor_;
  if (!monitor && !is_heard(LogLevel::info)) return;
  try {
    const Stats& stats = lock_->read();
    const Scope& scope = order_ != nullptr && order_->scope ? *order_->scope : Scopes::main();
    const auto note = [&](PoolEvent::Kind kind, std::uint64_t pages, Bytes bytes) {
      if (pages == 0) return;
      const PoolEvent event{kind,
                            std::chrono::steady_clock::now(),
                            order_ != nullptr ? order_->want.request.size : 0,
                            tag_name(current_tag()),
                            bytes,
                            pages,
                            stats.live_bytes,
                            stats.held_bytes};
      if (monitor) monitor->note(event);
      const bool is_trim = kind == PoolEvent::Kind::trim && order_ == nullptr;
      if (const LogLevel level = is_trim ? LogLevel::info : LogLevel::debug; is_heard(level))
        say(level, text("device {}: {}", observer_.device_, describe(event, scope.name())));
    };
    note(PoolEvent::Kind::trim, changes.released, changes.released_bytes);
    note(PoolEvent::Kind::move, changes.moved, 0);
    note(PoolEvent::Kind::growth, changes.created, changes.created_bytes);
  } catch (const std::exception& error) {
    warn_noexcept("the log has a gap", error);
  }
}

void Observer::start(const DeviceInfo& device, const std::string& options) {
  say(LogLevel::info,
      text("opened a pool on device {} ({}) with {}", device_, device.name, options));
  if (settings_.outputs.log || settings_.outputs.metrics) {
    StoreLock lock{store_, Turn::none};
    look_at_device(lock);
  }
  identity_ = {.device = device_,
               .device_name = device.name,
               .device_memory = device.memory,
               .options = options,
               .limit = store_.budget().limit(),
               .device_uuid = device.uuid,
               .rank = process_rank()};
  has_started_ = true;
  auto monitor =
      Monitor::start(settings_.outputs, identity_,
                     {[this] { return stats(); }, [this](Census what) { return census(what); }});
  const StoreLock lock{store_, Turn::none};
  monitor_ = std::move(monitor);
}

void Observer::finish() {
  std::shared_ptr<Monitor> monitor;
  {
    const StoreLock lock{store_, Turn::none};
    monitor.swap(monitor_);
  }
  if (monitor) monitor->finish();
}

std::string Observer::as_log(unsigned number, bool with_blocks) {
  // This is a thread of ours, which may use the context only if the pool has neighbours.
  const bool may_ask = settings_.has_neighbours();
  Reading reading = census(
      {.blocks = with_blocks, .lifetime = true, .ask_driver = may_ask, .in_slices = !with_blocks});
  reading.has_sites = reading.has_sites && with_blocks;  // Their names take time to find.
  const Instant now = Instant::clock::now();
  std::string log;
  const auto add = [&](const LogLine& line, Instant when) {
    log += whole_line(number, line, start_, when) + '\n';
  };
  PoolIdentity pool = identity_;
  pool.limit = store_.budget().limit();
  LogLine header = header_line(pool, started_, 0);
  if (may_ask && !binding_.has_gone())
    header.fields += text(R"(,"device_free_bytes":{})", reading.device_free);
  add(header, start_);
  const LogLine sample = sample_line(reading, start_);
  for (const SiteId site : sample.sites) add(site_line(site), now);
  add(sample, now);
  if (const auto host = HostLog{}.next_line()) add(*host, now);
  if (with_blocks)
    snapshot_lines("asked", reading, kMostBlocksTold, [&](const LogLine& line) { add(line, now); });
  return log;
}

Stats Observer::stats() { return StoreLock{store_, Turn::none}->read(); }

std::vector<SiteShare> Observer::sites_at_peak() {
  const StoreLock lock{store_, Turn::none};
  store_.read();
  return store_.ledger().lifetime_peak().sites;
}

Stats Observer::settled_stats() {
  StoreLock lock{store_, Turn::shared};
  const Report report{*this, lock};
  collect_all_blocks(lock);
  collect_ranges(lock, kAll);
  return store_.read();
}

void Observer::look_at_device(StoreLock& lock) noexcept try {
  lock.look_at_device(*binding_.last_context());
} catch (const std::exception&) {
  return;  // After a fault, the old figure serves.
}

Reading Observer::census(Census what) {
  Reading reading = [&] {
    StoreLock lock{store_, Turn::none};
    if (what.ask_driver) look_at_device(lock);
    return take_census(lock, what);
  }();
  sort_lists(reading);
  if (const Bytes limit = store_.budget().limit(); limit < settings_.limit.bytes)
    reading.cap = limit;
  return reading;
}

Layout Observer::layout() { return lay_out(*StoreLock{store_, Turn::none}); }

void Observer::reset_peaks() {
  const StoreLock lock{store_, Turn::none};
  store_.read_all([](StreamCache& cache) { cache.usage().peak_live = cache.usage().counted.live; });
  store_.ledger().reset_peaks();
}

void Observer::note_wait(Deadline start) {
  const auto time = Deadline::clock::now() - start;
  StoreLock{store_, Turn::none}->ledger().note_wait(time);
}

bool Observer::wait(Outstanding outstanding, Until until, Deadline deadline) {
  const Deadline start = Deadline::clock::now();
  const bool for_streams = !outstanding.tickets.empty() && start < deadline;
  const bool came = wait_for(std::move(outstanding), until, deadline);
  if (for_streams) note_wait(start);
  return came;
}

void Observer::wait_for_context_of(const TimelinePtr& timeline, Deadline deadline) {
  const Deadline start = Deadline::clock::now();
  wait_for_all_of(timeline, deadline);
  note_wait(start);
}

void Observer::fail_out_of_memory(const Order& order, Bytes size, Outcome outcome) {
  if (const TraceSink& trace = store_.caches().commons().trace; trace.file != nullptr) {
    trace.write(TraceAction::failure, 0, {size, order.want.request.alignment}, current_tag(),
                number_of(*order.timeline));
    trace.file->flush();
  }
  std::string message = note_failure(size, outcome);
  if (const Bytes overflow = settings_.overflow.bytes;
      overflow != 0 && outcome != Outcome::at_lease_limit) {
    message += order.scope ? text(" Overflow does not serve {}.", order.scope->name())
                           : text(" It does not fit in what is left of overflow={} either.",
                                  format_exact_size(overflow));
  }
  throw OutOfMemory{message};
}

std::string Observer::note_failure(Bytes size, Outcome outcome) {
  std::shared_ptr<Monitor> monitor;
  {
    const StoreLock lock{store_, Turn::none};
    store_.ledger().note_failure();
    monitor = monitor_;
  }
  const Reading reading = census({.blocks = monitor != nullptr, .lifetime = true});
  const Failure failure{cause_of(outcome),
                        size,
                        tag_name(current_tag()),
                        device_,
                        settings_.device_memory,
                        store_.budget().limit(),
                        settings_.headroom.bytes,
                        settings_.lease_limit.bytes,
                        settings_.backing == BackingKind::vmm};
  if (monitor) monitor->note_failure(failure, reading);
  std::string message = explain(failure, reading);
  say(LogLevel::info, message);
  return message;
}

}  // namespace millpond::detail
