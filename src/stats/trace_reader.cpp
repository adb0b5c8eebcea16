// Reads allocation traces.
#include "stats/trace_reader.hpp"

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/text.hpp"

namespace millpond::detail {
namespace {

constexpr std::array<std::string_view, 5> kColumnNames{"Action", "Pointer", "Size", "Stream",
                                                       "Thread"};
constexpr std::size_t kAbsent = std::numeric_limits<std::size_t>::max();
constexpr std::uint64_t kMostTitleLines = 50;

bool parse_whole(std::string_view digits, int base, std::uint64_t& value) {
  const char* end = std::to_address(digits.end());
  const auto result = std::from_chars(std::to_address(digits.begin()), end, value, base);
  return result.ec == std::errc{} && result.ptr == end;
}

}  // namespace

TraceReader::TraceReader(const std::string& path) : lines_{path} { read_header(); }

void TraceReader::read_header() {
  while (const auto line = lines_.next()) {
    if (take_as_header(*line)) return;
    if (lines_.line_number() == kMostTitleLines) break;
  }
  lines_.fail_here(text("{}; a trace starts with Thread,Time,Action,Pointer,Size,Stream",
                        lines_.line_number() == 0 ? "it is empty" : "no header up to here"));
}

bool TraceReader::take_as_header(std::string_view line) {
  for (const char separator : {',', ';', '\t', '|'}) {
    separator_ = separator;
    positions_.fill(kAbsent);
    if (!split(line)) continue;
    std::size_t known = 0;
    for (std::size_t position = 0; position < fields_.size(); ++position) {
      for (std::size_t column = 0; column < kColumnCount; ++column) {
        if (lower_case(fields_[position]) != lower_case(kColumnNames[column])) continue;
        if (positions_[column] != kAbsent) {
          lines_.fail_here(text("the header has two {} columns", kColumnNames[column]));
        }
        positions_[column] = position;
        ++known;
      }
    }
    if (known < 2) continue;
    for (const Column column : {kAction, kPointer, kSize, kStream}) {
      if (positions_[column] == kAbsent) {
        lines_.fail_here(text("the header has no {} column", kColumnNames[column]));
      }
      needed_fields_ = std::max(needed_fields_, positions_[column] + 1);
    }
    header_fields_ = fields_.size();
    return true;
  }
  return false;
}

/// False if a quote is left open.
bool TraceReader::split(std::string_view line) {
  fields_.clear();
  bool quoted = false;
  for (std::size_t start = 0, at = 0; at <= line.size(); ++at) {
    if (at < line.size() && line[at] == '"') quoted = !quoted;
    if (at < line.size() && (quoted || line[at] != separator_)) continue;
    std::string_view value = trimmed(line.substr(start, at - start));
    if (value.size() >= 2 && value.front() == '"' && value.back() == '"') {
      value = trimmed(value.substr(1, value.size() - 2));
    }
    fields_.push_back(value);
    start = at + 1;
  }
  return !quoted;
}

std::optional<TraceEvent> TraceReader::next() {
  while (const auto line = lines_.next()) {
    const bool closed = split(*line);
    while (!fields_.empty() && fields_.back().empty()) fields_.pop_back();
    if (fields_.empty()) continue;

    const bool whole = closed && fields_.size() >= needed_fields_;
    if (!lines_.line_was_ended() && (!whole || field(kStream) == "0x")) {
      omissions_.cut_off = true;
    } else if (!closed) {
      lines_.fail_here("a quote is not closed");
    } else if (!whole || fields_.size() > header_fields_) {
      lines_.fail_here(
          text("it has {} fields, but the header has {}", fields_.size(), header_fields_));
    } else if (const auto event = read_row()) {
      return event;
    }
  }
  return std::nullopt;
}

std::optional<TraceEvent> TraceReader::read_row() {
  const std::string action = lower_case(field(kAction));
  if (action == "allocate") return read_allocation(read_handle(kPointer));
  if (action == "allocate failure") {
    ++omissions_.recorded_failures;
    return std::nullopt;
  }
  if (action != "free") {
    lines_.fail_here(text("the action is {}, but must be allocate, free or allocate failure",
                          quote(field(kAction))));
  }
  const Address pointer = read_handle(kPointer);
  static_cast<void>(read_size());  // Checked, but it is the allocation's that counts.
  const std::uint16_t stream = read_stream();
  const auto block = live_.extract(pointer);
  if (!block) {
    if (pointer != 0) ++omissions_.unmatched_frees;
    return std::nullopt;
  }
  spare_slots_.push_back(block.mapped().slot);
  return TraceEvent{block.mapped().size, block.mapped().slot, stream, true};
}

TraceEvent TraceReader::read_allocation(Address pointer) {
  if (spare_slots_.empty()) spare_slots_.push_back(slot_count_++);
  const TraceEvent event{read_size(), spare_slots_.back(), read_stream(), false};
  if (pointer == 0) {
    if (event.size != 0) lines_.fail_here("an allocation that is not empty has a null pointer");
    return event;  // It is never freed, and needs no slot of its own.
  }
  if (!live_.emplace(pointer, event).second) {
    lines_.fail_here(text("{:#x} is allocated again without having been freed", pointer));
  }
  spare_slots_.pop_back();
  return event;
}

std::string_view TraceReader::field(Column column) const {
  return positions_[column] < fields_.size() ? fields_[positions_[column]] : std::string_view{};
}

std::uint64_t TraceReader::read_handle(Column column) const {
  std::string_view digits = field(column);
  if (digits == "(nil)" || digits == "(NIL)") return 0;
  if (digits.starts_with("0x") || digits.starts_with("0X")) digits.remove_prefix(2);
  std::uint64_t value = 0;
  if (!parse_whole(digits, 16, value)) {
    lines_.fail_here(
        text("{} {} is not a hexadecimal number", kColumnNames[column], quote(field(column))));
  }
  return value;
}

Bytes TraceReader::read_size() const {
  std::string_view digits = field(kSize);
  // "4096.0" is exact. "4.000" may be four thousand.
  if (digits.ends_with(".0") || digits.ends_with(".00"))
    digits = digits.substr(0, digits.rfind('.'));
  Bytes size = 0;
  if (parse_whole(digits, 10, size)) return size;
  const bool rounded = lower_case(digits).find("e+") != std::string::npos;
  lines_.fail_here(text("Size {} {}", quote(field(kSize)),
                        rounded ? "was rounded by a spreadsheet; use the original file"
                                : "is not a whole number of bytes below 2^64, in plain digits"));
}

std::uint16_t TraceReader::read_stream() {
  // Handle 1 is another name for stream 0, and handle 2 is each thread's own stream.
  const std::uint64_t handle = read_handle(kStream);
  const std::pair key{handle == 1 ? 0 : handle, std::string{handle == 2 ? field(kThread) : ""}};
  const auto stream = streams_.try_emplace(key, static_cast<std::uint16_t>(streams_.size())).first;
  if (streams_.size() > std::numeric_limits<std::uint16_t>::max()) {
    lines_.fail_here("the trace has more than 65,535 streams");
  }
  return stream->second;
}

}  // namespace millpond::detail
