// A host pool's growth, releases and failures.
#include "host/host_core.hpp"

#include <algorithm>
#include <set>

#include "base/messages.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "base/units.hpp"
#include "host/machine_memory.hpp"

namespace millpond::detail {
namespace {

// Small blocks share a segment of up to an eighth of what their zone holds, and up to this.
constexpr Bytes kLargestSharedSegment = 64 * kMiB;
// A larger block is likely to be one of a kind, and gets no bytes to spare.
constexpr Bytes kLargestPaddedSegment = 256 * kMiB;
// Reading the machine's figures costs less than a twentieth of page-locking this much.
constexpr Bytes kLeastCheckedSegment = 64 * kMiB;
// How long a miss waits before a release that only saves memory, and again for that release.
constexpr auto kPatienceForRelease = std::chrono::milliseconds{100};
constexpr Stamp kTicksUntilRelease = 4;

/// By HostCore::Lack.
constexpr std::array kLacks{"that would pass its limit", "no machine has that much",
                            "the machine or the control group does not have that much free",
                            "the kernel or the driver has no memory for it"};

Bytes least_segment_for(const Request& request) { return align_up(request.size, kHugePage); }

/// A size that varies will be exceeded, so this rounds up, by an eighth at most.
Bytes wished_segment_for(const Request& request, Bytes held) {
  const Bytes blocks = std::min(held / 8, kLargestSharedSegment) / request.size;
  const Bytes size = align_up(request.size * std::max<Bytes>(blocks, 1), kHugePage);
  if (size > kLargestPaddedSegment) return size;
  return align_up(size, std::max(kHugePage, std::bit_floor(size) / 8));
}

Bytes bytes_in(const IdleSegments& idle) {
  Bytes bytes = 0;
  for (const auto& segment : idle) bytes += segment.extent.range.size();
  return bytes;
}

void keep_those_for(IdleSegments& idle, HostOwner owner) {
  std::erase_if(idle,
                [&](const auto& each) { return each.arena->in_child() != in_child_for(owner); });
}

/// Leaves in the list the first segments that come to `bytes`, less any that the rest make
/// needless.
void keep_enough_for(IdleSegments& idle, Bytes bytes) {
  Bytes sum = 0;
  auto end = idle.begin();
  for (; end != idle.end() && sum < bytes; ++end) sum += end->extent.range.size();
  idle.erase(end, idle.end());
  std::erase_if(idle, [&](const auto& segment) {
    const bool needless = sum - segment.extent.range.size() >= bytes;
    if (needless) sum -= segment.extent.range.size();
    return needless;
  });
}

}  // namespace

HostSettings HostCore::settings() const {
  const std::lock_guard lock{mutex_};
  return settings_;
}

void HostCore::configure(const HostSettings& settings) {
  std::unique_ptr<Periodic> ticker;  // The old one ends after the lock, which its tick takes.
  if (settings.release_after) {
    const Periodic::Pause period = Periodic::Pause{*settings.release_after} / kTicksUntilRelease;
    ticker =
        std::make_unique<Periodic>(period, [this, period] { return release_long_idle(), period; });
  }
  const std::lock_guard lock{mutex_};
  settings_ = settings;
  ticker_.swap(ticker);
}

void HostCore::stop_releasing() noexcept {
  std::unique_ptr<Periodic> ticker;
  const std::lock_guard lock{mutex_};
  ticker_.swap(ticker);
}

void* HostCore::allocate(const DriverContext& context, const HostRequest& request) {
  require_original_process();
  if (request.size <= Record::kLargestSize) [[likely]] {
    // A large block should take the place of one that is pending, and not split a larger range.
    if (request.size > Heap::kLargestBuddyBlock) blocks_.collect();
    if (void* block = blocks_.take(context, request)) return block;
  }
  return miss(context, request);
}

void* HostCore::miss(const DriverContext& context, const HostRequest& request) {
  const HostSettings now = settings();
  if (stands_in(request.owner) && !(now.stands_in && can_replace_host_alloc())) return nullptr;
  const bool driver_may_serve = stands_in(request.owner) && !now.limit_is_chosen;
  Lack lack = Lack::limit;
  try {
    if (request.size > Record::kLargestSize) {
      lack = Lack::size;
    } else if (least_segment_for(request) <= now.limit) {
      if (void* block = try_hard(context, request, !driver_may_serve, lack)) return block;
    }
  } catch (const Error&) {
    // Some systems refuse to register memory, and still allocate it.
    if (!driver_may_serve) throw;
  }
  if (!driver_may_serve) fail_for_lack(request, lack);
  // What is idle here and what the driver is about to take could be more than the machine has.
  if (lack == Lack::limit) trim(0, {});
  // Under the preload a framework's request comes here again, as the program's.
  if (request.owner == HostOwner::program || !is_preloaded()) ++left_to_driver_;
  return nullptr;
}

void* HostCore::try_hard(const DriverContext& context, const HostRequest& request, bool may_wait,
                         Lack& lack) {
  const Deadline deadline =
      may_wait ? Deadline::clock::now() + settings().max_wait : Deadline::clock::now();
  blocks_.collect();
  if (request.owner != HostOwner::program) pass_unfenced(request);
  if (void* block = blocks_.take(context, request)) return block;
  release_of_ended_contexts();
  // An unmodified program's kernel may be waiting for it. Its releases come with its frees.
  if (request.owner != HostOwner::program) release_outgrown(context, request);
  for (bool progress = true;; blocks_.collect()) {
    if (void* block = grow(context, request, lack)) return block;
    if (void* block = blocks_.take(context, request, true)) return block;
    if (!progress) return nullptr;
    // After the last wait there is one more try, since other threads may have freed meanwhile.
    progress = make_room(least_segment_for(request), lack == Lack::limit, deadline) ||
               (may_wait && wait_for({blocks_.awaited(), {}}, Until::any, deadline));
    if (Deadline::clock::now() >= deadline) progress = false;
  }
}

/// A use that was recorded on a bare stream in a capture has no fence, so only a wait for its whole
/// context ends it. That may hold up launches, and so is put off until it could halve what is held.
void HostCore::pass_unfenced(const HostRequest& request) {
  const HostBooks books = blocks_.books();
  const Bytes enough = std::max({books.live.peak_bytes, request.size, 2 * pending_at_failed_wait_});
  if (books.pending <= enough || captures::any_open()) return;
  std::vector<Ticket> tickets = blocks_.awaited();
  std::erase_if(tickets, [](const Ticket& ticket) {
    const RelaxedCaptureMode relaxed;
    return ticket.timeline->is_attached() ||
           ticket.timeline->poll(ticket.stamp) != Progress::unfenced;
  });
  if (tickets.empty()) return;
  const Deadline end = Deadline::clock::now() + kPatienceForRelease;
  // On a busy device it would fail at every miss.
  pending_at_failed_wait_ = wait_for({std::move(tickets), {}}, Until::all, end) ? 0 : books.pending;
  blocks_.collect();
}

/// Segments cannot be joined, so idle ones that are too small give way to the larger one that is
/// about to be made. That serves what they did too, so a job whose sizes vary settles.
void HostCore::release_outgrown(const DriverContext& context, const HostRequest& request) {
  if (request.zone() == Zone::fine || captures::any_open() || releases_.any_under_way()) return;
  const auto keep_outgrown = [&](IdleSegments& idle) {
    std::erase_if(idle, [&](const auto& segment) {
      return !segment.arena->serves(context, request.owner) ||
             segment.extent.range.zone() == Zone::fine;
    });
  };
  Bytes outgrown = 0;
  blocks_.look_at_idle([&](IdleSegments& idle) { keep_outgrown(idle), outgrown = bytes_in(idle); });
  if (outgrown == 0) return;
  // A release may wait for the device and hold up launches, which a running kernel may need. So
  // beside busy streams it is put off, until it would halve what is held.
  if (outgrown <= std::max(blocks_.books().live.peak_bytes, request.size) &&
      !wait_for_attached_streams(context, Deadline::clock::now() + kPatienceForRelease)) {
    return;
  }
  release([&](IdleSegments& idle, const HostBooks& /*books*/) {
    keep_outgrown(idle);
    keep_enough_for(idle, request.size);
  });
  releases_.wait(Deadline::clock::now() + kPatienceForRelease);
}

void* HostCore::grow(const DriverContext& context, const HostRequest& request, Lack& lack) {
  // Whoever calls the driver does not expect that to let other Python threads run.
  if (request.owner == HostOwner::program) return add_segment(context, request, lack);
  const WithoutHostLock unlocked;
  return add_segment(context, request, lack);
}

void* HostCore::add_segment(const DriverContext& context, const HostRequest& request, Lack& lack) {
  const HeldMessages messages;
  const std::lock_guard lock{growth_mutex_};
  if (void* block = blocks_.take(context, request)) return block;  // Another thread has grown.
  const Bytes least = least_segment_for(request);
  const Bytes allowed = excess(settings().limit, counts_->held);
  const Bytes wished = wished_segment_for(request, blocks_.held_for(context, request));
  lack = Lack::limit;
  // Near the limit, bytes to spare would be what fails a later request.
  for (Bytes size = wished <= allowed / 2 ? wished : least; size <= allowed; size = least) {
    // Touching more than there is would not fail: the kernel would end some process.
    if (size >= kLeastCheckedSegment && size > read_machine_memory(settings().root).room) {
      lack = Lack::machine;
    } else if (auto segment =
                   HostSegment::make(context, size, std::max(kHugePage, request.alignment),
                                     in_child_for(request.owner), counts_)) {
      return take_with(std::move(segment), request);
    } else {
      lack = Lack::driver;
    }
    if (size == least) break;
  }
  return nullptr;
}

void* HostCore::take_with(std::shared_ptr<HostSegment> segment, const HostRequest& request) try {
  return blocks_.take_with(segment, request);
} catch (const std::bad_alloc&) {
  if (segment) releases_.begin([&] { return HostSegments{std::move(segment)}; });
  throw;
}

/// Releases idle segments, if that can help. False if there is nothing new to try.
bool HostCore::make_room(Bytes size, bool at_limit, Deadline deadline) {
  const Bytes limit = settings().limit;
  const Bytes released = release([&](IdleSegments& idle, const HostBooks& books) {
    if (!at_limit) return;
    const Bytes lacking = excess(books.segments.bytes + size, limit);
    keep_enough_for(idle, bytes_in(idle) >= lacking ? lacking : 0);
  });
  return releases_.any_under_way() ? releases_.wait(allowing_a_release(deadline)) : released != 0;
}

void HostCore::fail_for_lack(const HostRequest& request, Lack lack) {
  ++failures_;
  const HostStats now = stats();
  std::string message = text(
      "out of page-locked host memory: cannot allocate {}, since {}. The host pool holds {}, "
      "of which {} is live and {} is pending",
      format_size(request.size), kLacks.at(static_cast<std::size_t>(lack)),
      format_size(now.held_bytes), format_size(now.live_bytes), format_size(now.pending_bytes));
  if (lack == Lack::limit) {
    message +=
        text(". Its limit is {}{}; raise host_limit to {} or more", format_size(now.limit_bytes),
             settings().limit_is_chosen ? "" : ", half of the memory that the process may use",
             format_exact_size(now.held_bytes + least_segment_for(request)));
  }
  throw OutOfMemory{message};
}

/// One tick of release_after. Busy streams put a release off, as in release_outgrown.
void HostCore::release_long_idle() {
  blocks_.collect();
  const auto is_recent = [](const auto& each) { return each.idle_ticks < kTicksUntilRelease; };
  std::set<ContextPtr> contexts;
  blocks_.look_at_idle([&](IdleSegments& idle) {
    std::erase_if(idle, is_recent);
    for (const auto& segment : idle) contexts.insert(segment.arena->context());
  });
  for (const ContextPtr& context : contexts) {
    if (captures::any_open() || !wait_for_attached_streams(*context, {})) continue;
    release([&](IdleSegments& idle, const HostBooks& /*books*/) {
      std::erase_if(idle, [&](const auto& each) {
        return is_recent(each) || each.arena->context() != context;
      });
    });
  }
  blocks_.tick();
}

Bytes HostCore::release(const Chooser& choose) {
  return releases_.begin([&] { return blocks_.remove_idle(choose); });
}

void HostCore::release_of_ended_contexts() {
  blocks_.notice_ended_contexts();
  release([](IdleSegments& idle, const HostBooks& /*books*/) {
    std::erase_if(idle, [](const auto& each) { return !each.arena->context()->was_seen_gone(); });
  });
}

void HostCore::release_excess(Bytes freed) {
  const HostBooks books = blocks_.books();
  Bytes keep = books.live.peak_bytes + books.live.peak_bytes / 4 + kLargestSharedSegment;
  // The program counts on having the memory back, so the pool keeps no more than is left for it.
  if (freed >= kLeastCheckedSegment) {
    const Bytes cached = books.segments.bytes - books.live.bytes;
    if (cached > read_machine_memory(settings().root).room) keep = 0;
  }
  if (books.segments.bytes > keep) trim(keep, {}, HostOwner::program);
}

std::size_t HostCore::count_idle_segments(HostOwner owner) {
  require_original_process();
  blocks_.collect();
  std::size_t count = 0;
  blocks_.look_at_idle(
      [&](IdleSegments& idle) { keep_those_for(idle, owner), count = idle.size(); });
  return count;
}

Bytes HostCore::trim(Bytes keep, Deadline deadline, std::optional<HostOwner> only) {
  require_original_process();
  blocks_.collect();
  // Streams come first: a release that is waiting for the device may hold up their work.
  while (blocks_.books().segments.bytes > keep && Deadline::clock::now() < deadline &&
         wait_for({blocks_.awaited(), {}}, Until::all, deadline)) {
    blocks_.collect();
  }
  blocks_.collect();
  const Bytes released = release([&](IdleSegments& idle, const HostBooks& books) {
    if (only) keep_those_for(idle, *only);
    keep_enough_for(idle, excess(books.segments.bytes, keep));
  });
  releases_.wait(allowing_a_release(deadline));
  return released;
}

HostStats HostCore::stats(bool peaks_of_whole_life) const {
  require_original_process();
  const HostBooks books = blocks_.books();
  HostStats stats;
  stats.live_bytes = books.live.bytes;
  stats.wasted_bytes = books.wasted;
  stats.pending_bytes = books.pending;
  stats.held_bytes = books.segments.bytes;
  stats.cached_bytes = stats.held_bytes - stats.live_bytes - books.wasted - books.pending;
  stats.peak_live_bytes = books.live.peak_bytes;
  stats.peak_held_bytes = books.segments.peak_bytes;
  if (peaks_of_whole_life) {
    raise_to(stats.peak_live_bytes, books.earlier_peak_live);
    raise_to(stats.peak_held_bytes, books.earlier_peak_held);
  }
  const Bytes limit = settings().limit;
  stats.limit_bytes = limit != kUnlimited ? limit : 0;
  stats.allocations = books.live.count_ever;
  stats.failed_allocations = failures_;
  stats.left_to_driver = left_to_driver_;
  stats.segments_created = books.segments.count_ever;
  stats.segments_released = books.segments.count_ever - books.segments.count;
  stats.driver_nanoseconds = counts_->nanoseconds;
  return stats;
}

}  // namespace millpond::detail
