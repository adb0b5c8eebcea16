// Reads allocation traces in RMM's CSV log format, with millpond's further columns.
//
// It accepts a byte-order mark, any line ending, a title before the data, semicolons or tabs,
// quotes, reordered or extra columns, a repeated or missing header, and RMM's format up to 0.14.
// If the first row has no time, a report counts in lines. It skips and reports a cut-off last line,
// a free with no allocation, and other programs' lines. It refuses damaged rows, sizes that a
// spreadsheet rounded or grouped, UTF-16 and gzip.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/read/calls.hpp"
#include "cli/read/trace_table.hpp"

namespace millpond::detail {

/// Its memory follows the live blocks, not the file. Bad input throws invalid_value, naming the
/// line and the cause.
class TraceReader {
 public:
  /// next() gives the events of one device: `device`, or else that of the first row.
  explicit TraceReader(const std::string& path, std::optional<int> device = std::nullopt);
  explicit TraceReader(LineReader lines, std::optional<int> device = std::nullopt);

  std::optional<TraceEvent> next();
  /// Every row, of every device. Use either this or next().
  std::optional<TraceCall> next_call();

  /// The current row, for its time and its tag.
  [[nodiscard]] const TraceTable& table() const noexcept { return table_; }
  [[nodiscard]] std::uint64_t line_number() const noexcept { return table_.lines().line_number(); }
  [[nodiscard]] const TraceOmissions& omissions() const noexcept { return omissions_; }
  [[nodiscard]] int device() const noexcept { return device_.value_or(0); }

 private:
  std::optional<TraceCall> read_row();
  std::optional<TraceCall> read_fields();
  void pair(TraceCall& call);
  [[nodiscard]] RowAction read_action() const;
  [[nodiscard]] std::uint64_t read_handle(TraceColumn column) const;
  [[nodiscard]] std::uint64_t read_number(TraceColumn column) const;
  [[nodiscard]] int read_device() const;
  [[nodiscard]] std::uint8_t read_alignment() const;

  TraceTable table_;
  std::optional<int> device_;
  Pairing blocks_;
  StreamNumbers streams_;
  std::optional<TraceCall> reallocation_;  // The second half of the current row.
  TraceOmissions omissions_;
};

}  // namespace millpond::detail
