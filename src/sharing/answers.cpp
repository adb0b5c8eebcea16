// Describing the pools, and giving up their idle memory.
//
// A description is a log, so that the command needs no second reader.
#include "sharing/answers.hpp"

#include <thread>

#include "base/text.hpp"
#include "pool/pools.hpp"

namespace millpond::detail {
namespace {

// For a new fence on an idle stream to pass.
constexpr std::chrono::milliseconds kMoment{1};
// What only a wait for the whole context recovers goes to `millpond trim`, and not to a neighbour:
// that wait may hold up this process's launches.
constexpr std::chrono::milliseconds kPatienceOfCommand{200};

/// The first trim records fences, and the second finds those of idle streams passed. It waits for
/// the rest only as long as `patience`.
Bytes release_idle(PoolCore& pool, std::chrono::milliseconds patience) {
  // Pages need no context, and following a reset would start one.
  if (pool.settings().backing != BackingKind::vmm && pool.binding().has_gone()) return 0;
  // Its release is a cuMemFree, which holds up launches until the device is idle.
  if (pool.settings().backing == BackingKind::direct &&
      !wait_for_attached_streams(*pool.binding().last_context(),
                                 Deadline::clock::now() + kMoment)) {
    return 0;
  }
  const Bytes released = pool.trimmer().trim(0, {});
  const Stats left = pool.observer().stats();
  if (left.cached_bytes + left.pending_bytes == 0) return released;
  std::this_thread::sleep_for(kMoment);
  return released + pool.trimmer().trim(0, Deadline::clock::now() + patience);
}

/// An empty UUID stands for every device.
Message give_idle_memory(std::string_view uuid, std::chrono::milliseconds patience) {
  Bytes released = 0;
  bool any_willing = false;
  bool any_open = false;
  visit_open_pools([&](PoolCore& pool) {
    any_open = true;
    if (!pool.settings().has_neighbours()) return;
    any_willing = true;
    if (uuid.empty() || pool.observer().identity().device_uuid == uuid)
      released += release_idle(pool, patience);
  });
  if (any_willing || !any_open) return {Message::Kind::done, std::to_string(released)};
  return {Message::Kind::refused,
          "its pools have neighbours=off, so no thread of millpond's may touch their streams"};
}

Message describe_pools(bool with_blocks) {
  Message log{Message::Kind::done, {}};
  unsigned number = 0;
  visit_open_pools(
      [&](PoolCore& pool) { log.text += pool.observer().as_log(++number, with_blocks); });
  return log;
}

}  // namespace

Message answer(const Message& question) noexcept try {
  if (question.kind == Message::Kind::give && question.text.empty())
    return {Message::Kind::refused, "the question names no device"};
  if (question.kind == Message::Kind::give) return give_idle_memory(question.text, {});
  if (question.kind == Message::Kind::trim) return give_idle_memory("", kPatienceOfCommand);
  return describe_pools(question.kind == Message::Kind::snapshot);
} catch (const std::bad_alloc&) {
  return {Message::Kind::refused, "out of memory"};  // Short enough to need none.
} catch (const std::exception& error) {
  return {Message::Kind::refused, error.what()};
}

}  // namespace millpond::detail
