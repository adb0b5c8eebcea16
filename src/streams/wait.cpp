// Waiting for fences.
#include "streams/wait.hpp"

#include <algorithm>
#include <thread>

#include "driver/capture.hpp"

#include "streams/registry.hpp"

namespace millpond::detail {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// A bare free is unfenced for an instant, between its two steps. That is no reason to fence its
// context.
constexpr auto kGrace = 2ms;

/// Passes the tickets of one context that nothing else can fence.
bool fence_whole_context(const std::vector<Ticket>& tickets, Deadline deadline) {
  const ContextPtr& context = tickets.front().timeline->context();
  std::vector<Ticket> covered;
  for (const Ticket& ticket : tickets) {
    if (ticket.timeline->context()->whole().id() != context->whole().id()) continue;
    covered.push_back({ticket.timeline, ticket.timeline->close()});
    for (Ticket& member : ticket.timeline->awaited_members()) covered.push_back(std::move(member));
  }
  // A block lists its streams one at a time, and would otherwise need this wait for each.
  std::vector<Ticket> others;
  for (const TimelinePtr& bare : timelines_in(*context)) {
    const StreamKey key = bare->key();
    if (kind_of(key) != KeyKind::id || (key & kGrouped) != 0 || bare->is_attached()) continue;
    if (const std::optional<Stamp> stamp = bare->try_close()) others.push_back({bare, *stamp});
  }
  if (!wait_for_context(context, deadline)) return false;
  for (const Ticket& ticket : covered) ticket.timeline->pass(ticket.stamp);
  for (const Ticket& ticket : others) ticket.timeline->try_pass(ticket.stamp);
  return true;
}

}  // namespace

bool wait_for_all_of(const TimelinePtr& timeline, Deadline deadline) {
  const WithoutHostLock unlocked;
  return fence_whole_context({{timeline}}, deadline);
}

bool wait_for_attached_streams(const DriverContext& context, Deadline deadline) {
  std::vector<Ticket> tickets;
  for (const TimelinePtr& stream : timelines_in(context)) {
    if (stream->is_attached()) tickets.push_back({stream, stream->now()});
  }
  const WithoutHostLock unlocked;
  const RelaxedCaptureMode relaxed;
  while (!tickets.empty()) {
    const Progress progress = tickets.back().timeline->poll(tickets.back().stamp);
    if (progress == Progress::passed) {
      tickets.pop_back();
    } else if (progress == Progress::unfenced || Clock::now() >= deadline) {
      return false;
    } else {
      std::this_thread::sleep_for(50us);
    }
  }
  return true;
}

bool wait_for(Outstanding outstanding, Until until, Deadline deadline) {
  auto& [tickets, release] = outstanding;
  if (!release.valid() && tickets.empty()) return false;
  const WithoutHostLock unlocked;
  if (release.valid()) {
    if (release.wait_until(allowing_a_release(deadline)) != std::future_status::ready) return false;
    if (until == Until::any || tickets.empty()) return true;
  }
  const RelaxedCaptureMode relaxed;
  const Deadline start = Clock::now();
  for (auto pause = 10us;; pause = std::min<std::chrono::microseconds>(pause * 2, 500us)) {
    bool any_fenced = false;
    const auto passed = std::erase_if(tickets, [&](const Ticket& ticket) {
      const Progress progress = ticket.timeline->poll(ticket.stamp);
      any_fenced = any_fenced || progress == Progress::waiting;
      return progress == Progress::passed;
    });
    if (tickets.empty() || (passed != 0 && until == Until::any)) return true;
    const Deadline now = Clock::now();
    if (now >= deadline) return false;
    if (any_fenced || now < start + kGrace) {
      std::this_thread::sleep_for(pause);
    } else if (!fence_whole_context(tickets, deadline)) {
      return false;
    }
  }
}

}  // namespace millpond::detail
