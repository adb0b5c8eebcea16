// Reads allocation traces in RMM's CSV log format.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/bits.hpp"
#include "stats/line_reader.hpp"

namespace millpond::detail {

struct TraceEvent {
  Bytes size = 0;
  std::uint32_t slot = 0;    ///< Names the block from its allocation to its free; then reused.
  std::uint16_t stream = 0;  ///< Numbered from 0 in order of appearance.
  bool is_free = false;
};

/// What a trace had that cannot be replayed.
struct TraceOmissions {
  std::uint64_t unmatched_frees = 0;    ///< Of blocks from before the log began.
  std::uint64_t recorded_failures = 0;  ///< Allocations that failed when it was recorded.
  bool cut_off = false;                 ///< Its last line is incomplete.
};

/// Its memory follows the live blocks, not the file.
class TraceReader {
 public:
  explicit TraceReader(const std::string& path);

  /// Throws invalid_value, naming the line and the cause.
  std::optional<TraceEvent> next();

  [[nodiscard]] std::uint64_t line_number() const noexcept { return lines_.line_number(); }
  [[nodiscard]] const TraceOmissions& omissions() const noexcept { return omissions_; }

 private:
  enum Column : std::uint8_t { kAction, kPointer, kSize, kStream, kThread, kColumnCount };

  void read_header();
  bool take_as_header(std::string_view line);
  bool split(std::string_view line);
  std::optional<TraceEvent> read_row();
  TraceEvent read_allocation(Address pointer);
  [[nodiscard]] std::string_view field(Column column) const;
  [[nodiscard]] std::uint64_t read_handle(Column column) const;
  [[nodiscard]] Bytes read_size() const;
  std::uint16_t read_stream();

  LineReader lines_;
  char separator_ = ',';
  std::array<std::size_t, kColumnCount> positions_{};
  std::size_t header_fields_ = 0;
  std::size_t needed_fields_ = 0;
  std::vector<std::string_view> fields_;

  std::unordered_map<Address, TraceEvent> live_;
  std::vector<std::uint32_t> spare_slots_;
  std::uint32_t slot_count_ = 0;
  std::map<std::pair<std::uint64_t, std::string>, std::uint16_t> streams_;
  TraceOmissions omissions_;
};

}  // namespace millpond::detail
