// A host pool: when it page-locks more, what it releases, and how it fails.
#pragma once

#include <chrono>
#include <mutex>
#include <string>

#include "base/periodic.hpp"
#include "host/host_blocks.hpp"
#include "host/host_releases.hpp"

namespace millpond::detail {

struct HostSettings {
  Bytes limit = kUnlimited;
  bool limit_is_chosen = false;  ///< Then nothing past it goes to the driver.
  bool stands_in = true;         ///< Otherwise all that would have asked the driver still does.
  std::chrono::milliseconds max_wait{};
  const char* root = "";  ///< For read_machine_memory.
  std::optional<std::chrono::milliseconds> release_after;
};

/// What the driver's own blocks are aligned to, which programs have come to rely on.
constexpr Bytes driver_host_alignment(Bytes size) { return size >= 4 * kKiB ? 4 * kKiB : 512; }

/// Lock order: growth_mutex_, then the blocks' lock or mutex_. No wait for a stream holds any.
class HostCore {
 public:
  explicit HostCore(const HostSettings& settings) { configure(settings); }

  [[nodiscard]] HostBlocks& blocks() noexcept { return blocks_; }
  [[nodiscard]] HostSettings settings() const;
  /// Hold none of its locks, here and in the next.
  void configure(const HostSettings& settings);
  void stop_releasing() noexcept;

  /// `context` is a whole one, and alive; the size is not zero. Null only for an owner that stands
  /// in for the driver, which should then ask that.
  void* allocate(const DriverContext& context, const HostRequest& request);

  /// Returns the bytes released.
  Bytes trim(Bytes keep) { return trim(keep, Deadline::clock::now() + settings().max_wait); }
  /// With an owner, only the segments that could serve it go.
  Bytes trim(Bytes keep, Deadline deadline, std::optional<HostOwner> only = std::nullopt);
  /// How many that would release now.
  std::size_t count_idle_segments(HostOwner owner);
  /// For a program that has just freed so much. It has waited for the device, so a release costs
  /// little.
  void release_excess(Bytes freed);
  void release_of_ended_contexts();

  [[nodiscard]] HostStats stats(bool peaks_of_whole_life = false) const;

 private:
  enum class Lack : std::uint8_t { limit, size, machine, driver };
  using Chooser = std::function<void(IdleSegments&, const HostBooks&)>;

  void* miss(const DriverContext& context, const HostRequest& request);
  void* try_hard(const DriverContext& context, const HostRequest& request, bool may_wait,
                 Lack& lack);
  void pass_unfenced(const HostRequest& request);
  void release_outgrown(const DriverContext& context, const HostRequest& request);
  void* grow(const DriverContext& context, const HostRequest& request, Lack& lack);
  void* add_segment(const DriverContext& context, const HostRequest& request, Lack& lack);
  void* take_with(std::shared_ptr<HostSegment> segment, const HostRequest& request);
  bool make_room(Bytes size, bool at_limit, Deadline deadline);
  [[noreturn]] void fail_for_lack(const HostRequest& request, Lack lack);

  void release_long_idle();
  Bytes release(const Chooser& choose);

  HostBlocks blocks_;
  HostReleases releases_;
  const std::shared_ptr<SegmentCounts> counts_ = std::make_shared<SegmentCounts>();
  std::atomic<std::uint64_t> failures_{0};
  std::atomic<std::uint64_t> left_to_driver_{0};
  std::atomic<Bytes> pending_at_failed_wait_{0};  // That of pass_unfenced, or 0.
  std::mutex growth_mutex_;

  mutable std::mutex mutex_;  // A leaf, which guards what follows.
  HostSettings settings_;
  std::unique_ptr<Periodic> ticker_;  // Last, since its end waits for a tick.
};

}  // namespace millpond::detail
