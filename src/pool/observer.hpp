// What a pool tells of itself: statistics, events and failures.
#pragma once

#include <memory>
#include <string>

#include "output/monitor.hpp"
#include "pool/device_binding.hpp"
#include "pool/order.hpp"
#include "store/layout.hpp"
#include "streams/wait.hpp"

namespace millpond::detail {

/// Hold no lock or turn.
class Observer {
 public:
  /// At its end, which must come before the lock's, reports the pages that were created, moved and
  /// released under that lock.
  class Report {
   public:
    /// `order` is what they were for, or null.
    Report(Observer& observer, StoreLock& lock, const Order* order = nullptr) noexcept
        : observer_{observer}, lock_{lock}, order_{order} {}
    Report(const Report&) = delete;
    Report& operator=(const Report&) = delete;
    ~Report();

   private:
    Observer& observer_;
    StoreLock& lock_;
    const Order* order_;
  };

  Observer(Store& store, const DeviceBinding& binding, const Settings& settings) noexcept
      : store_{store}, binding_{binding}, settings_{settings} {}

  /// Starts the log and the metrics, if there are any. `options` is the settings as text.
  void start(const DeviceInfo& device, const std::string& options);
  void finish();

  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  [[nodiscard]] bool has_started() const noexcept { return has_started_; }
  /// Once it has started.
  [[nodiscard]] const PoolIdentity& identity() const noexcept { return identity_; }
  /// A log of this instant, with the pool under that number.
  std::string as_log(unsigned number, bool with_blocks);

  /// Of the allocation that this thread is making. Empty if sites are off.
  [[nodiscard]] std::optional<SiteId> site_for(Bytes size) const {
    return has_sites_ ? std::optional{sample_site(size)} : std::nullopt;
  }
  std::vector<SiteShare> sites_at_peak();

  Stats stats();
  /// After moving on the frees whose fences have passed.
  Stats settled_stats();
  Reading census(Census what);
  Layout layout();
  void reset_peaks();

  /// The same as wait_for, and counted.
  bool wait(Outstanding outstanding, Until until, Deadline deadline);
  /// The same for wait_for_all_of.
  void wait_for_context_of(const TimelinePtr& timeline, Deadline deadline);

  [[noreturn]] void fail_out_of_memory(const Order& order, Bytes size, Outcome outcome);
  /// Counts and logs a failure to get `size` bytes, and returns its message.
  std::string note_failure(Bytes size, Outcome outcome);

 private:
  void look_at_device(StoreLock& lock) noexcept;
  void note_wait(Deadline start);

  Store& store_;
  const DeviceBinding& binding_;
  const Settings& settings_;
  const int device_ = binding_.device();
  const bool has_sites_ = settings_.outputs.has_sites();
  PoolIdentity identity_;
  const Instant start_ = Instant::clock::now();
  const std::chrono::system_clock::time_point started_ = std::chrono::system_clock::now();
  std::atomic<bool> has_started_{false};
  std::shared_ptr<Monitor> monitor_;  // Needs the pool's lock.
};

}  // namespace millpond::detail
