// One stream's fences, shared by every pool of the process.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/spin_lock.hpp"
#include "driver/capture.hpp"
#include "driver/stream.hpp"
#include "placement/range.hpp"

namespace millpond::detail {

/// A stream's driver id, or a made-up one (see registry.hpp). Never reused for another stream.
using StreamKey = std::uint64_t;

enum class Progress : std::uint8_t {
  passed,
  waiting,
  unfenced,  ///< No fence covers the stamp, and none can be recorded now.
};

class ContextUse;
class StreamGroup;
class Timeline;
using TimelinePtr = std::shared_ptr<Timeline>;

/// A stamp on a timeline: something to wait for.
struct Ticket {
  TimelinePtr timeline;
  Stamp stamp = kPassed;
};

/// A free takes the stamp now(). Recording a fence closes that stamp and opens the next, so a fence
/// covers every free with its stamp or a lower one, and a free itself needs no driver call.
///
/// The functions that are const only read, and may be called under any lock. The others may call
/// the driver, and so must not be called under a pool's lock or a cache's.
class alignas(128) Timeline {
 public:
  static constexpr Stamp kEveryStamp = ~Stamp{0};

  /// With a group, its fences are those of all the group's members, and it records none itself.
  /// It does not keep its context alive.
  Timeline(StreamKey key, const DriverContext& context, CUstream handle = nullptr,
           std::shared_ptr<StreamGroup> group = nullptr)
      : key_{key},
        context_{context.shared_from_this()},
        group_{std::move(group)},
        handle_{handle} {}

  [[nodiscard]] StreamKey key() const noexcept { return key_; }
  [[nodiscard]] const ContextPtr& context() const noexcept { return context_; }

  [[nodiscard]] Stamp now() const noexcept { return now_.load(); }
  /// The last stamp that a poll has seen pass.
  [[nodiscard]] Stamp passed() const noexcept { return passed_.load(std::memory_order_acquire); }
  [[nodiscard]] bool is_attached() const noexcept { return attachments_.load() != 0; }

  /// True once the stream is known to get no more work: it was destroyed, or its thread has ended.
  [[nodiscard]] bool has_ended() const noexcept { return ended_.load(); }
  /// What fences are recorded on. Alive only while attached.
  [[nodiscard]] CUstream handle() const noexcept { return handle_.load(); }

  /// A green context's default stream has no handle of its own, and its context may be current on
  /// only one thread at a time. So only the thread on which it is current can fence it.
  [[nodiscard]] bool is_green_default() const noexcept { return handle() == CU_STREAM_LEGACY; }

  /// True if only a call that is given the bare handle can fence `stamp`.
  [[nodiscard]] bool awaits_handle(Stamp stamp) const noexcept {
    return stamp > recorded_.load(std::memory_order_relaxed) && !is_attached();
  }

  /// While attached, `handle` is alive and any thread may record on it.
  void attach(CUstream handle);
  /// The last detach records a fence. If the stream is about to be destroyed, that one covers
  /// later frees too.
  void detach(bool stream_ends) noexcept;
  /// Stays attached for ever, through a stream that runs after this one.
  void follow_with(OwnedStream follower);
  /// Says that the stream has had no work since its last fence, and will get none. That fence then
  /// covers later frees.
  void end_at_last_fence() noexcept;

  /// From inside a call that was given the bare, non-capturing `handle`. Unless `exact`, the next
  /// such call may move this fence later, which saves an event for each free. False if the driver
  /// fails; the stamp then stays unfenced.
  bool fence_bare(CUstream handle, bool exact) noexcept;
  /// For the timeline of a whole context, and only while no capture can be open in it.
  void fence_context() noexcept { fence_bare(nullptr, false); }
  /// Records a fence for `stamp` if it lacks one and the stream is attached and not capturing.
  void fence_attached(Stamp stamp, bool exact = true) noexcept;

  /// For the group: a stamp that covers all that the stream has so far, or had when it was
  /// detached. Empty if it cannot be fenced now.
  std::optional<Stamp> fence_now() noexcept;
  /// Ends the present stamp, and returns it. It takes no lock, so the group may hold its own.
  Stamp close_for_group() noexcept { return now_++; }

  struct Mark {
    OwnedEvent event;           ///< Null unless the stream is attached.
    std::uint64_t capture = 0;  ///< It means something only to streams in this capture, or in none.
  };
  /// An event after all that the stream has so far.
  Mark mark();

  /// Empty unless the stream is attached and capturing.
  std::optional<Capture> capture();

  /// Fences `stamp` if it can, and looks at the fences. Never waits for the stream. Needs relaxed
  /// capture mode.
  Progress poll(Stamp stamp) noexcept;

  /// For a fence over the whole context: close() before it, and pass() that stamp after it.
  Stamp close() noexcept;
  void pass(Stamp stamp) noexcept;
  /// The same two, for a stream that nobody has asked about. They give up if another thread is in
  /// the driver with it.
  std::optional<Stamp> try_close() noexcept;
  void try_pass(Stamp stamp) noexcept;
  /// What a grouped timeline's newest fence waits for. Such a fence passes those too.
  std::vector<Ticket> awaited_members();

  /// The Attachment that made the stream, if one did. Set before anything is allocated on it.
  std::weak_ptr<const void> owner;
  /// The id of the last capture in which the stream was attached or allocated on.
  std::atomic<std::uint64_t> last_capture{0};
  /// For DeferredTimelines.
  Timeline* next_deferred = nullptr;

 private:
  struct Fence {
    Stamp stamp = kPassed;
    OwnedEvent event;
    bool exact = false;           ///< Otherwise the next record may move it later.
    std::vector<Ticket> members;  ///< A group's, in place of the event.
  };

  // These need lock_.
  bool can_touch_stream(const ContextUse& use) noexcept;
  void pass_locked(Stamp stamp) noexcept;
  Stamp close_locked() noexcept { return ended_ ? now() : now_++; }
  bool record(CUstream handle, bool exact) noexcept;
  void record_attached(Stamp stamp, bool exact) noexcept;
  void record_group(Stamp stamp) noexcept;
  std::optional<Progress> query(Fence& fence) const noexcept;
  Progress retire_passed_fences() noexcept;
  void remove_fences(std::size_t first, std::size_t count) noexcept;

  const StreamKey key_;
  const ContextPtr context_;
  const std::shared_ptr<StreamGroup> group_;
  std::atomic<Stamp> now_{kPassed + 1};
  std::atomic<Stamp> recorded_{kPassed};
  std::atomic<Stamp> passed_{kPassed};
  std::atomic<unsigned> attachments_{0};
  std::atomic<bool> ended_{false};
  std::atomic<CUstream> handle_{nullptr};

  SpinLock lock_;  // Held over this stream's event calls, and no others.
  OwnedStream follower_;
  std::vector<Fence> fences_;  // Oldest first.
  std::vector<OwnedEvent> spare_events_;
};

}  // namespace millpond::detail
