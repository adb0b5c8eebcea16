// Records every call: the queue between a pool's callers and its trace.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/messages.hpp"
#include "base/periodic.hpp"
#include "base/spin_lock.hpp"
#include "output/courier.hpp"
#include "output/trace_rows.hpp"

namespace millpond::detail {

/// Callers queue rows in one order, and the periodic thread writes them. That thread may be waiting
/// for a lock that a caller holds, so a caller that finds the queue full writes it out itself.
///
/// A pipe or a device has a thread of its own instead, and a caller that finds the queue full drops
/// its row.
class TraceFile {
 public:
  /// Null for an empty path.
  static std::shared_ptr<TraceFile> at(std::string_view path);
  /// For the end of the process.
  static void close_all();

  explicit TraceFile(const std::string& path);

  /// Fills in the thread and the time. Any lock of a pool may be held.
  void add(TraceRow row) noexcept;
  /// Writes all that has been added, unless a pipe's reader is behind. Hold no lock.
  void flush(bool then_close = false) noexcept;

 private:
  void write_queue(bool then_close) noexcept;

  const bool may_drop_;
  const std::size_t most_queued_;

  SpinLock queue_lock_;          // A leaf.
  std::vector<TraceRow> queue_;  // One more than most_queued_ is the row of a gap.
  std::atomic<bool> closed_{false};

  alignas(128) Courier courier_;
  bool has_courier_ = false;
  std::mutex write_mutex_;  // Guards the rest.
  OutputFile file_;
  std::vector<TraceRow> rows_;
  TraceRows text_{file_, may_drop_};
  Messages unsaid_;  ///< From writes by callers, who could not run the log handler.
  std::optional<Periodic> writing_;
};

/// One pool's way to its trace, if it has one.
struct TraceSink {
  std::shared_ptr<TraceFile> file;
  int device = 0;

  void write(TraceAction action, Address address, Request request, TagId tag,
             std::uint64_t stream) const noexcept {
    if (file == nullptr) return;
    file->add({address, request.size, stream, 0, 0, static_cast<std::uint16_t>(device), tag,
               static_cast<std::uint8_t>(lowest_bit(request.alignment)), action});
  }
  void write(TraceAction action, const Record& record, std::uint64_t stream) const noexcept {
    write(action, record.address, {record.size(), record.alignment()}, record.tag(), stream);
  }
};

}  // namespace millpond::detail
