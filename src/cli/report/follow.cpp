// Reads logs while their jobs write them.
#include "cli/report/follow.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <iostream>

#include "base/text.hpp"
#include "cli/read/trace_table.hpp"
#include "cli/report/words.hpp"

namespace millpond::cli {
namespace {

using detail::FileKind;

constexpr int kPauseMilliseconds = 200;
constexpr std::uint64_t kBatch = 10'000;  // Records between two looks at the signal.

volatile std::sig_atomic_t g_interrupted = 0;

void catch_signals() {
  struct sigaction action{};
  action.sa_handler = [](int) { g_interrupted = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);  // A second one ends the process.
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

/// A log's writer holds a lock on it.
bool is_being_written(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return true;  // It is rotating.
  const bool locked = flock(file, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(file);
  return locked;
}

/// One path, and whichever file it names as the log rotates.
class Follower {
 public:
  explicit Follower(std::string path) : path_{std::move(path)} {
    std::error_code ignored;
    const auto status = std::filesystem::status(path_, ignored);
    if (path_ == "-" || (exists(status) && !is_regular_file(status))) {
      detail::fail(ErrorCode::invalid_value, "{}: --follow needs a regular file", path_);
    }
    if (!exists(status)) std::cerr << "millpond: waiting for " << printable(path_) << '\n';
  }

  /// Returns whether there was anything new.
  bool catch_up(Collection& collection, Progress& progress) {
    abandoned_ = cursor_ && cursor_->job->finished() && !is_being_written(path_);
    std::uint64_t records = 0;
    while (g_interrupted == 0) {
      if (!cursor_) cursor_ = open(collection, progress);
      if (!cursor_) break;
      // Asked first: a file that had been replaced by then has nothing more to come.
      const bool replaced = cursor_->file.lines().was_replaced();
      const std::uint64_t count = collection.read(*cursor_, progress, kBatch);
      records += count;
      if (count == kBatch) continue;
      if (!replaced) break;
      previous_ = cursor_->file.header();
      previous_records_ = std::max(cursor_->records, cursor_->known);
      cursor_.reset();
    }
    return records != 0;
  }

  /// As of the last catch_up. A process that still has the file may open another pool.
  [[nodiscard]] bool finished() const { return abandoned_ && cursor_ && cursor_->job->finished(); }

 private:
  std::optional<Collection::Cursor> open(Collection& collection, Progress& progress) const {
    std::error_code ignored;
    if (!std::filesystem::exists(path_, ignored)) return std::nullopt;
    std::optional<detail::LineReader> lines;
    try {
      lines.emplace(path_, true);
    } catch (const Error&) {
      if (!std::filesystem::exists(path_, ignored)) return std::nullopt;  // It has just rotated.
      lines.emplace(path_, true);
    }
    const FileKind kind = detail::find_start(*lines);
    if (kind == FileKind::unknown) return std::nullopt;
    if (kind != FileKind::log) {
      detail::fail(ErrorCode::invalid_value, "{}: --follow takes logs, and this is a {}", path_,
                   kind == FileKind::trace ? "trace" : "pickle");
    }
    Collection::Cursor cursor = collection.begin(LogFile{std::move(*lines)}, progress);
    // A log that is fetched from another machine is replaced by longer copies of itself.
    const detail::LogHeader& header = cursor.file.header();
    if (header.same_process(previous_) && header.part == previous_.part) {
      cursor.known = previous_records_;
    }
    return cursor;
  }

  std::string path_;
  bool abandoned_ = false;
  std::optional<Collection::Cursor> cursor_;
  detail::LogHeader previous_;
  std::uint64_t previous_records_ = 0;
};

/// A shell's pattern names the older parts too, but they are found through the newest.
std::vector<std::string> newest_parts(std::vector<std::string> paths) {
  std::sort(paths.begin(), paths.end());
  paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
  std::vector<std::string> newest = paths;
  for (const std::string& path : paths) {
    for (std::uint64_t rotations = 1; std::erase(newest, rotated_name(path, rotations)) != 0;) {
      ++rotations;
    }
  }
  return newest;
}

}  // namespace

void follow(const std::vector<std::string>& paths, Collection& collection,
            const std::function<void()>& changed) {
  catch_signals();
  std::vector<Follower> followers;
  for (std::string& path : newest_parts(paths)) followers.emplace_back(std::move(path));
  bool news = false;
  std::chrono::steady_clock::time_point quiet_until;
  while (g_interrupted == 0) {
    bool finished = true;
    for (Follower& follower : followers) {
      Progress progress;
      news = follower.catch_up(collection, progress) || news;
      finished = finished && follower.finished();
    }
    if (finished) return;
    if (const auto now = std::chrono::steady_clock::now(); news && now >= quiet_until) {
      changed();
      news = false;
      quiet_until = now + std::chrono::seconds{1};
    }
    poll(nullptr, 0, kPauseMilliseconds);  // Unlike sleep_for, a signal ends it.
  }
}

}  // namespace millpond::cli
