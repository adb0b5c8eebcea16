// Where --html writes.
#pragma once

#include <string>
#include <string_view>

namespace millpond::cli {

class PageFile {
 public:
  /// Refuses at once a path that cannot be written, or whose file is not a page. That protects
  /// the inputs, and the log in `--html a.jsonl b.jsonl`.
  explicit PageFile(std::string path);

  /// All or nothing: a reader sees the old page or the new one.
  void write(std::string_view page) const;

 private:
  void check_replaceable() const;

  std::string path_;
  std::string target_;  // With links resolved.
  bool is_special_ = false;
};

}  // namespace millpond::cli
