// The process's one writer of each file, shared by the pools that name it.
#pragma once

#include <algorithm>
#include <filesystem>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/messages.hpp"
#include "base/process.hpp"
#include "output/outputs.hpp"

namespace millpond::detail {

/// A writer outlasts its pools, so that a pool that opens later goes on in the same file.
template <typename Writer>
class ByPath {
 public:
  /// Null for an empty path. Only the first to name a file gives its writer's other arguments.
  template <typename... Arguments>
  static std::shared_ptr<Writer> at(std::string_view path, const Arguments&... arguments) {
    if (path.empty()) return nullptr;
    const std::string whole = output_path(path);
    auto& self = immortal<ByPath>();
    const HeldMessages messages;
    const std::lock_guard lock{self.mutex_};
    const auto known = std::ranges::find(self.entries_, whole, &Entry::path);
    if (known != self.entries_.end())
      self.entries_.splice(self.entries_.begin(), self.entries_, known);
    self.close_disused();
    for (const Entry& entry : self.entries_) {
      if (entry.path == whole) return entry.writer;
    }
    return self.entries_.emplace_front(whole, arguments...).writer;
  }

  static std::vector<std::shared_ptr<Writer>> all() {
    auto& self = immortal<ByPath>();
    const std::lock_guard lock{self.mutex_};
    std::vector<std::shared_ptr<Writer>> writers;
    for (const Entry& entry : self.entries_) writers.push_back(entry.writer);
    return writers;
  }

 private:
  using FileType = std::filesystem::file_type;

  // Each has a descriptor, and a service may name a new file for every job.
  static constexpr std::size_t kMostDisused = 16;

  static FileType type_at(const std::string& path) {
    std::error_code missing;
    return std::filesystem::symlink_status(path, missing).type();
  }

  struct Entry {
    template <typename... Arguments>
    explicit Entry(const std::string& whole, const Arguments&... arguments)
        : path{whole},
          writer{std::make_shared<Writer>(whole, arguments...)},
          type{type_at(whole)} {}

    std::string path;
    std::shared_ptr<Writer> writer;
    FileType type;  ///< Just after the writer was made.
  };

  /// Of the writers that no pool has: the oldest, and those whose file was moved or deleted. One
  /// for a pipe or a device stays, since it may have a thread.
  void close_disused() {
    std::size_t kept = 0;
    entries_.remove_if([&kept](const Entry& entry) {
      const bool had_file = entry.type == FileType::regular;
      if (entry.writer.use_count() > 1 || (!had_file && entry.type != FileType::not_found))
        return false;
      return (had_file && type_at(entry.path) == FileType::not_found) || ++kept > kMostDisused;
    });
  }

  std::mutex mutex_;
  std::list<Entry> entries_;  // The last that was named comes first.
};

}  // namespace millpond::detail
