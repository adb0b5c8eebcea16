// Records every call.
#include "output/trace_file.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>

#include "output/by_path.hpp"

namespace millpond::detail {
namespace {

constexpr std::size_t kMostQueued = 32768;
constexpr std::size_t kMostQueuedForPipe = 131072;
constexpr std::size_t kWorthWaking = kMostQueued / 8;
constexpr auto kLongestDelay = std::chrono::milliseconds{100};

/// Follows links, since /dev/stdout may be a regular file.
bool is_pipe_or_device(const std::string& path) {
  std::error_code missing;
  return std::filesystem::is_other(path, missing);
}

}  // namespace

std::shared_ptr<TraceFile> TraceFile::at(std::string_view path) {
  return ByPath<TraceFile>::at(path);
}

void TraceFile::close_all() {
  for (const auto& file : ByPath<TraceFile>::all()) file->flush(true);
}

TraceFile::TraceFile(const std::string& path)
    : may_drop_{is_pipe_or_device(path)},
      most_queued_{may_drop_ ? kMostQueuedForPipe : kMostQueued},
      file_{kTraceKind, path, {}, [this] { courier_.note_wait(); }} {
  queue_.reserve(most_queued_ + 1);
  rows_.reserve(most_queued_ + 1);
  if (!may_drop_) file_.write(kTraceKind.start);
  closed_ = !file_.is_open();
  if (closed_) return;
  try {
    if (may_drop_) {
      // The pipe may be full already, so even the header is the courier's.
      courier_.start(kLongestDelay, [this, is_first = true]() mutable {
        if (std::exchange(is_first, false)) file_.write(kTraceKind.start);
        const bool is_last = closed_;
        write_queue(is_last);
        return file_.is_open();
      });
      has_courier_ = true;
      courier_.hurry();
    } else {
      writing_.emplace(kLongestDelay, [this] { return flush(), kLongestDelay; });
    }
  } catch (const std::exception& error) {
    closed_ = true;
    warn_noexcept("going on without the trace", error);
  }
}

void TraceFile::add(TraceRow row) noexcept {
  thread_local std::uint32_t thread = 0;
  if (thread == 0) thread = static_cast<std::uint32_t>(syscall(SYS_gettid));
  row.thread = thread;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  row.microseconds = std::chrono::duration_cast<std::chrono::microseconds>(now).count();

  std::unique_lock lock{queue_lock_};
  while (queue_.size() >= most_queued_ || closed_.load(std::memory_order_relaxed)) [[unlikely]] {
    if (closed_) return;
    if (may_drop_) {
      if (queue_.size() == most_queued_) {
        queue_.push_back({0, 0, 0, row.microseconds, thread, row.device, 0, 0, TraceAction::gap});
      }
      ++queue_.back().size;
      return;
    }
    lock.unlock();
    write_queue(false);
    lock.lock();
  }
  queue_.push_back(row);
  if (queue_.size() != kWorthWaking) [[likely]]
    return;
  lock.unlock();
  if (writing_) writing_->hurry();
  if (has_courier_) courier_.hurry();
}

void TraceFile::flush(bool then_close) noexcept {
  if (has_courier_) {
    if (!then_close) return courier_.catch_up();
    // The courier ends after its next delivery, which has all that came before.
    closed_ = true;
    if (!courier_.finish())
      warn_noexcept("the trace is cut short", std::runtime_error{"its reader has stopped"});
    return;
  }
  write_queue(then_close);
  std::unique_lock lock{write_mutex_};
  const Messages messages = std::exchange(unsaid_, {});
  lock.unlock();
  say_all(messages);
}

void TraceFile::write_queue(bool then_close) noexcept {
  const std::lock_guard lock{write_mutex_};
  std::optional<HeldMessages> messages;
  if (!may_drop_) messages.emplace(unsaid_);
  {
    const std::lock_guard swapping{queue_lock_};
    queue_.swap(rows_);
  }
  try {
    text_.write(rows_);
  } catch (const std::exception& error) {
    warn_noexcept("going on without the trace", error);
    then_close = true;
  }
  rows_.clear();
  if (then_close) file_.close();
  if (!file_.is_open()) closed_ = true;
}

}  // namespace millpond::detail
