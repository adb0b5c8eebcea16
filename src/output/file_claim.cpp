// Advisory locks on files and their folders. On a file system that has none, nobody holds one.
#include "output/file_claim.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <thread>

#include "base/messages.hpp"
#include "base/text.hpp"

namespace millpond::detail {
namespace {

Descriptor open_to_lock(const std::string& path) {
  return Descriptor{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
}

bool try_flock(int descriptor) noexcept {
  return flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

bool is_being_written(const std::string& path) {
  const Descriptor file = open_to_lock(path);
  struct stat status{};
  // One that has no name any more was replaced by its writer, just as we looked.
  return !try_flock(file.get()) || (fstat(file.get(), &status) == 0 && status.st_nlink == 0);
}

}  // namespace

void mark_as_written(int descriptor) noexcept { try_flock(descriptor); }

FolderTurn::FolderTurn(const std::string& path) {
  const std::filesystem::path named{path};
  std::error_code left_to_the_opening;
  create_directories(named.parent_path(), left_to_the_opening);
  folder_ = open_to_lock(named.parent_path());
  for (int tries = 0; tries < 1000 && !try_flock(folder_.get()); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
}

// Closing is not enough, since a child that was forked meanwhile has the descriptor too.
FolderTurn::~FolderTurn() { flock(folder_.get(), LOCK_UN); }

FileClaim::FileClaim(const OutputKind& kind, std::string& path, const Obstacle& obstacle)
    : turn_{path} {
  const std::filesystem::path named{path};
  const auto why_not = [&](const std::string& at) {
    return is_being_written(at)
               ? text("another process is writing {} (put %p or %r in the path)", at)
               : obstacle(at);
  };
  const std::string why = why_not(path);
  if (why.empty()) return;
  std::string own = named.parent_path() /
                    text("{}-{}{}", named.stem().native(), getpid(), named.extension().native());
  if (const std::string again = why_not(own); !again.empty()) throw std::runtime_error{again};
  warn(text("{}, so the {} goes to {}", why, kind.name, own));
  path = std::move(own);
}

}  // namespace millpond::detail
