// A file of lines, written through spdlog.
#include "stats/output_file.hpp"

// Compiled in and hidden, since the program may bring another version.
#undef SPDLOG_COMPILED_LIB
#undef SPDLOG_SHARED_LIB
#include <fcntl.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "base/messages.hpp"
#include "base/text.hpp"

namespace millpond::detail {
namespace {

namespace sinks = spdlog::sinks;

// spdlog does not count a part's first lines.
constexpr Bytes kRoomForFirstLines = 8 * kKiB;

/// Advisory, and held while this lives. On a file system that has no locks, nobody holds one.
class FileLock {
 public:
  explicit FileLock(const std::string& path)
      : descriptor_{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)} {}
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  [[nodiscard]] bool try_lock() const {
    return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  }

 private:
  int descriptor_;
};

bool is_special(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

}  // namespace

OutputFile::OutputFile(const char* kind, std::string path, Rotation rotation)
    : kind_{kind}, path_{std::move(path)}, rotation_{std::move(rotation)} {
  try {
    open();
  } catch (const std::exception& error) {
    give_up(error);
  }
}

OutputFile::~OutputFile() = default;

void OutputFile::open() {
  const bool special = is_special(path_);
  spdlog::file_event_handlers handlers;
  handlers.after_open = [this, special](const std::string& /*name*/, std::FILE* file) {
    static_cast<void>(std::setvbuf(file, nullptr, _IONBF, 0));
    fcntl(fileno(file), F_SETFD, FD_CLOEXEC);
    if (!special) flock(fileno(file), LOCK_EX | LOCK_NB);
    // If this fails, so does the line that comes next.
    if (sink_) static_cast<void>(std::fputs(rotation_.first_lines().c_str(), file));
  };
  if (special) {
    sink_ = std::make_unique<sinks::basic_file_sink_st>(path_, false, handlers);
  } else {
    // Ranks start at the same moment, so they take turns to look and to open.
    const std::string folder = spdlog::details::os::dir_name(path_);
    spdlog::details::os::create_dir(folder);
    const FileLock turn{folder};
    for (int tries = 0; tries < 1000 && !turn.try_lock(); ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds{1});
    }
    if (!FileLock{path_}.try_lock()) {
      const auto [stem, extension] = spdlog::details::file_helper::split_by_extension(path_);
      const std::string taken = std::exchange(path_, text("{}-{}{}", stem, getpid(), extension));
      warn(text("another process is writing {}, so this one's {} is {}; put %p or %r in the path",
                taken, kind_, path_));
    }
    sink_ = std::make_unique<sinks::rotating_file_sink_st>(
        path_, rotation_.size - kRoomForFirstLines, rotation_.parts - 1, true, handlers);
  }
  sink_->set_pattern("%v");
}

void OutputFile::write(std::string_view lines) noexcept {
  try {
    if (sink_) sink_->log({{}, spdlog::level::info, {lines.data(), lines.size()}});
  } catch (const std::exception& error) {
    give_up(error);
  }
}

void OutputFile::close() noexcept { sink_.reset(); }

void OutputFile::give_up(const std::exception& error) noexcept try {
  close();
  warn(text("going on without the {}: {}", kind_, error.what()));
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): there is no way to say it.
}

}  // namespace millpond::detail
