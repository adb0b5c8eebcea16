// A file of lines that can go wrong in any way without troubling the program.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/bits.hpp"

namespace spdlog::sinks {
class sink;  // NOLINT(readability-identifier-naming)
}  // namespace spdlog::sinks

namespace millpond::detail {

/// A file that is there already is renamed, as in a rotation. If another process is writing it,
/// this one takes a name with its id. A device or a pipe is only ever appended to.
///
/// After its first error it warns, and then drops what it is given. It has no lock.
class OutputFile {
 public:
  struct Rotation {
    Bytes size = kUnlimited;
    unsigned parts = 2;                        ///< The current one too.
    std::function<std::string()> first_lines;  ///< Of each later part, with their line ends.
  };

  OutputFile(const char* kind, std::string path, Rotation rotation);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Adds the last line's end. Nothing is buffered, so a kill loses nothing and a fork doubles
  /// nothing.
  void write(std::string_view lines) noexcept;
  void close() noexcept;
  [[nodiscard]] bool is_open() const noexcept { return sink_ != nullptr; }

 private:
  void open();
  void give_up(const std::exception& error) noexcept;

  const char* kind_;
  std::string path_;
  Rotation rotation_;
  std::unique_ptr<spdlog::sinks::sink> sink_;
};

}  // namespace millpond::detail
