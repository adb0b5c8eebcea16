// A trace as a CSV table: its header, and the fields of each row, however it was saved.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/read/line_reader.hpp"

namespace millpond::detail {

enum class FileKind : std::uint8_t { unknown, log, trace, snapshot };

/// Skips any title, so that the next line is a log's first record or a trace's first line. Gives
/// `unknown` only for a file that is empty so far, and refuses one that is of no kind.
FileKind find_start(LineReader& lines);

enum class TraceColumn : std::uint8_t {
  action,
  pointer,
  size,
  stream,
  thread,
  time,
  device,
  alignment,
  tag,
  // These are in the old format of RMM, up to 0.14.
  start,
  location
};

enum class RowAction : std::uint8_t { allocate, reallocate, free, failure };

inline constexpr auto kTraceColumnNames =
    std::to_array<std::string_view>({"Action", "Pointer", "Size", "Stream", "Thread", "Time",
                                     "Device", "Alignment", "Tag", "Start", "Location"});

constexpr std::string_view name_of(TraceColumn column) {
  return kTraceColumnNames[static_cast<std::size_t>(column)];
}

class TraceTable {
 public:
  explicit TraceTable(LineReader lines);

  /// Moves to the next whole row that is not empty, past any lines of other programs.
  bool next_row();

  [[nodiscard]] bool has(TraceColumn column) const;
  /// Nothing if the row's is no known word.
  [[nodiscard]] std::optional<RowAction> action() const noexcept { return action_; }

  /// Without quotes or spaces, and empty if there is no such column.
  [[nodiscard]] std::string_view field(TraceColumn column) const;
  /// A field of free text, with its quoting and escapes undone.
  void read_text(TraceColumn column, std::string& into) const;

  [[nodiscard]] const LineReader& lines() const noexcept { return lines_; }
  [[nodiscard]] bool cut_off() const noexcept { return cut_off_; }
  [[nodiscard]] std::uint64_t foreign_lines() const noexcept { return foreign_lines_; }
  [[nodiscard]] std::uint64_t first_foreign_line() const noexcept { return first_foreign_line_; }

 private:
  void read_header();
  void note_foreign(std::string_view line);
  [[noreturn]] void fail_on_width() const;
  [[nodiscard]] bool is_foreign(std::string_view line) const;
  [[nodiscard]] bool ends_in_stump() const;
  [[nodiscard]] std::string_view raw_field(TraceColumn column) const;

  LineReader lines_;
  char separator_ = ',';
  std::array<std::size_t, kTraceColumnNames.size()> positions_{};
  std::string header_;
  std::size_t header_fields_ = 0;
  std::size_t needed_fields_ = 0;  // Up to the last column that every row must fill.
  std::size_t known_fields_ = 0;   // Up to the last column that is read.
  std::vector<std::string_view> fields_;
  std::optional<RowAction> action_;
  bool has_row_ = false;
  bool cut_off_ = false;
  std::uint64_t foreign_lines_ = 0;
  std::uint64_t first_foreign_line_ = 0;
  std::uint64_t other_header_line_ = 0;
};

}  // namespace millpond::detail
