// How processes that name one path keep out of each other's files.
#pragma once

#include <functional>
#include <string>

#include "base/descriptor.hpp"
#include "output/outputs.hpp"

namespace millpond::detail {

/// Marks the file as being written, for as long as it is open.
void mark_as_written(int descriptor) noexcept;

/// A turn at the folder of `path`, for a time in which the file there is ours but is not marked. It
/// waits a second at most.
class FolderTurn {
 public:
  explicit FolderTurn(const std::string& path);
  FolderTurn(const FolderTurn&) = delete;
  FolderTurn& operator=(const FolderTurn&) = delete;
  ~FolderTurn();

 private:
  Descriptor folder_;
};

/// Chooses a path for this process. Ranks start at the same moment, so they take turns at that:
/// open the file and mark it while this lives.
class FileClaim {
 public:
  /// Says why millpond may not write at a path, or nothing.
  using Obstacle = std::function<std::string(const std::string& path)>;

  /// If another process is writing `path`, or there is an obstacle, it warns and puts the process's
  /// id in the path. Throws if that is no better.
  FileClaim(const OutputKind& kind, std::string& path, const Obstacle& obstacle);

 private:
  FolderTurn turn_;
};

}  // namespace millpond::detail
