// A file of lines, written through spdlog.
#include "output/output_file.hpp"

// Compiled in and hidden, since the program may bring another version.
#undef SPDLOG_COMPILED_LIB
#undef SPDLOG_SHARED_LIB
#include <fcntl.h>
#include <poll.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <optional>
#include <system_error>

#include "base/descriptor.hpp"
#include "base/messages.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "output/file_claim.hpp"

namespace millpond::detail {
namespace {

namespace sinks = spdlog::sinks;

// spdlog does not count a part's first lines.
constexpr Bytes kRoomForFirstLines = 8 * kKiB;

/// Empty unless `path` leads to the regular file that is the program's stdout or stderr. Opened
/// again, that would have a position of its own, and the program would write over our lines.
Descriptor standard_output_at(const std::string& path) {
  for (const int own : {STDOUT_FILENO, STDERR_FILENO}) {
    std::error_code none;
    if (std::filesystem::is_regular_file(path, none) &&
        std::filesystem::equivalent(path, text("/proc/self/fd/{}", own), none))
      return Descriptor{fcntl(own, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)};
  }
  return Descriptor{};
}

/// A device or a pipe. spdlog's own sinks would wait for ever for a reader that has stopped.
class DeviceSink final : public sinks::base_sink<spdlog::details::null_mutex> {
 public:
  DeviceSink(const std::string& path, std::function<void()> before_waiting)
      : path_{path},
        before_waiting_{std::move(before_waiting)},
        descriptor_{standard_output_at(path)} {
    // A named pipe's reader may be starting too.
    for (int waited = 0; !descriptor_; waited += 10) {
      descriptor_ =
          Descriptor{::open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)};
      if (!descriptor_ && (errno != ENXIO || waited >= kPatience)) fail_with(errno);
      if (!descriptor_) poll(nullptr, 0, 10);
    }
  }

 protected:
  // NOLINTBEGIN(readability-identifier-naming)
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t formatted;
    formatter_->format(message, formatted);
    for (std::string_view left{formatted.data(), formatted.size()}; !left.empty();) {
      const ssize_t written = ::write(descriptor_.get(), left.data(), left.size());
      if (written >= 0) {
        left.remove_prefix(static_cast<std::size_t>(written));
      } else if (errno != EAGAIN && errno != EINTR) {
        fail_with(errno);
      } else {
        if (before_waiting_) before_waiting_();
        pollfd room{descriptor_.get(), POLLOUT, 0};
        if (poll(&room, 1, before_waiting_ ? -1 : kPatience) == 0) fail_with(ETIMEDOUT);
      }
    }
  }
  void flush_() override {}
  // NOLINTEND(readability-identifier-naming)

 private:
  static constexpr int kPatience = 2000;  // Milliseconds.

  [[noreturn]] void fail_with(int cause) const {
    throw std::system_error{cause, std::generic_category(), path_};
  }

  std::string path_;
  std::function<void()> before_waiting_;
  Descriptor descriptor_;
};

bool is_special(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

}  // namespace

OutputFile::OutputFile(const OutputKind& kind, std::string path, Rotation rotation,
                       std::function<void()> before_waiting)
    : kind_{kind},
      path_{std::move(path)},
      rotation_{std::move(rotation)},
      before_waiting_{std::move(before_waiting)} {
  try {
    open();
  } catch (const std::exception& error) {
    give_up(error);
  }
}

OutputFile::~OutputFile() = default;

/// Why this process must leave the path alone, or nothing.
std::string OutputFile::obstacle(const std::string& path) const {
  for (unsigned part = 0; part < rotation_.parts; ++part) {
    const std::string name = sinks::rotating_file_sink_st::calc_filename(path, part);
    if (!is_ours(kind_, name)) return text("{} is no millpond {}", name, kind_.name);
  }
  return {};
}

void OutputFile::open() {
  if (is_special(path_)) {
    sink_ = std::make_unique<DeviceSink>(path_, before_waiting_);
    return sink_->set_pattern("%v");
  }
  const FileClaim claim{kind_, path_, [this](const std::string& path) { return obstacle(path); }};

  spdlog::file_event_handlers handlers;
  handlers.after_open = [this](const std::string& /*name*/, std::FILE* file) {
    static_cast<void>(std::setvbuf(file, nullptr, _IONBF, 0));
    fcntl(fileno(file), F_SETFD, FD_CLOEXEC);
    mark_as_written(fileno(file));
    // If this fails, so does the line that comes next.
    if (sink_) static_cast<void>(std::fputs(rotation_.first_lines().c_str(), file));
  };
  part_size_ = rotation_.size - kRoomForFirstLines;
  sink_ = std::make_unique<sinks::rotating_file_sink_st>(path_, part_size_, rotation_.parts - 1,
                                                         true, handlers);
  sink_->set_pattern("%v");
}

void OutputFile::write(std::string_view lines) noexcept {
  if (!sink_) return;
  const bool rotates = would_rotate(lines);
  written_ = (rotates ? 0 : written_) + lines.size() + 1;
  try {
    std::optional<FolderTurn> turn;
    if (rotates) turn.emplace(path_);
    const QuietWrites quiet;
    sink_->log({{}, spdlog::level::info, {lines.data(), lines.size()}});
  } catch (const std::exception& error) {
    give_up(error);
  }
}

void OutputFile::close() noexcept { sink_.reset(); }

void OutputFile::give_up(const std::exception& error) noexcept try {
  close();
  warn(text("going on without the {}: {}", kind_.name, error.what()));
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): there is no way to say it.
}

}  // namespace millpond::detail
