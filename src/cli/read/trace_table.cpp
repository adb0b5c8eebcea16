// Finds a trace's header, and splits its rows.
#include "cli/read/trace_table.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/text.hpp"
#include "cli/read/pickle.hpp"
#include "output/escapes.hpp"
#include "output/outputs.hpp"

namespace millpond::detail {
namespace {

using Fields = std::vector<std::string_view>;

constexpr std::size_t kAbsent = std::numeric_limits<std::size_t>::max();
// A Spark executor has said a great deal on standard error by the time that RMM starts.
constexpr std::uint64_t kMostTitleLines = 10'000;
constexpr std::size_t kRmmColumns = 6;

constexpr auto kOldColumnNames =
    std::to_array<std::pair<std::string_view, TraceColumn>>({{"event type", TraceColumn::action},
                                                             {"address", TraceColumn::pointer},
                                                             {"size (bytes)", TraceColumn::size},
                                                             {"device id", TraceColumn::device}});

constexpr auto kActionNames =
    std::to_array<std::pair<std::string_view, RowAction>>({{"allocate", RowAction::allocate},
                                                           {"free", RowAction::free},
                                                           {"allocate failure", RowAction::failure},
                                                           {"alloc", RowAction::allocate},
                                                           {"realloc", RowAction::reallocate}});

std::optional<RowAction> action_named(std::string_view word) {
  if (word == "allocate") return RowAction::allocate;
  if (word == "free") return RowAction::free;
  const std::string lower = lower_case(word);
  for (const auto& [name, action] : kActionNames) {
    if (lower == name) return action;
  }
  return std::nullopt;
}

/// Spares nearly every field a call into the library.
std::string_view bare(std::string_view value) {
  return !value.empty() && (value.front() <= ' ' || value.back() <= ' ') ? trimmed(value) : value;
}

bool is_quoted(std::string_view value) {
  return value.size() >= 2 && value.front() == '"' && value.back() == '"';
}

std::string_view unquoted(std::string_view value) {
  return is_quoted(value) ? bare(value.substr(1, value.size() - 2)) : value;
}

/// False if a quote is left open. A quote inside a field that did not start with one is text.
bool split(std::string_view line, char separator, Fields& fields) {
  fields.clear();
  for (std::size_t start = 0, at = 0; start <= line.size(); start = ++at) {
    while (at < line.size() && line[at] == ' ') ++at;
    while (at < line.size() && line[at] == '"') {
      at = line.find('"', at + 1);
      if (at++ == std::string_view::npos) return false;
    }
    while (at < line.size() && line[at] != separator) ++at;
    fields.push_back(bare({line.data() + start, at - start}));
  }
  return true;
}

/// The old format's names count only in its header, since others may use them for extra columns.
std::size_t column_named(std::string_view field, bool old) {
  const std::string name = lower_case(unquoted(field));
  for (const auto& [old_name, column] : kOldColumnNames) {
    if (old && name == old_name) return static_cast<std::size_t>(column);
  }
  const auto count = old ? kTraceColumnNames.size() : static_cast<std::size_t>(TraceColumn::start);
  for (std::size_t column = 0; column < count; ++column) {
    if (name == lower_case(kTraceColumnNames[column])) return column;
  }
  return kAbsent;
}

bool is_old_header(const Fields& fields) {
  const auto has = [&](std::string_view name) {
    return std::ranges::any_of(fields,
                               [&](auto field) { return lower_case(unquoted(field)) == name; });
  };
  return has("event type") && !has("action");
}

/// The separator that makes this line a header, or 0. Titles speak of times and devices too, so
/// only the columns that every trace has count.
char split_header(std::string_view line, Fields& fields) {
  for (const char separator : {',', ';', '\t', '|'}) {
    if (!split(line, separator, fields)) continue;
    const auto is_needed = [old = is_old_header(fields)](std::string_view field) {
      return column_named(field, old) <= static_cast<std::size_t>(TraceColumn::stream);
    };
    if (std::count_if(fields.begin(), fields.end(), is_needed) >= 2) return separator;
  }
  return 0;
}

/// The header of a row that stands just as RMM or a pool wrote it, as in the output of grep or
/// tail.
std::string_view header_implied_by(std::string_view line, Fields& fields) {
  constexpr std::string_view kOurs = kTraceKind.start;
  if (!split(line, ',', fields) || fields.size() < kRmmColumns) return {};
  if (fields[1].find(':') == std::string_view::npos || !action_named(fields[2])) return {};
  if (fields.size() == kRmmColumns) return kOurs.substr(0, kOurs.find(",Device"));
  return std::cmp_equal(fields.size(), std::ranges::count(kOurs, ',') + 1) ? kOurs : "";
}

bool contains(std::string_view line, std::string_view part) {
  return line.find(part) != std::string_view::npos;
}

}  // namespace

FileKind find_start(LineReader& lines) {
  if (lines.line_number() == 0 && Pickle::starts(lines)) return FileKind::snapshot;
  Fields fields;
  bool empty = true;
  std::uint64_t other_json = 0;
  while (const auto line = lines.next()) {
    const std::string_view content = trimmed(*line);
    const bool is_json = content.starts_with('{') && trimmed(content.substr(1)).starts_with('"');
    const bool is_record = is_json && contains(content, R"("type")") &&
                           (contains(content, R"("header")") || contains(content, R"("pool")"));
    if (is_record || (!is_json && (split_header(*line, fields) != 0 ||
                                   !header_implied_by(*line, fields).empty()))) {
      lines.put_back();
      return is_record ? FileKind::log : FileKind::trace;
    }
    if (content.find('\0') != std::string_view::npos) {
      lines.fail_here(
          "this is binary data or UTF-16; a log or a trace is UTF-8 text, and a snapshot is the "
          "pickle that _dump_snapshot writes");
    }
    if (is_json && other_json == 0) other_json = lines.line_number();
    empty = empty && content.empty();
    if (!empty && lines.line_number() >= kMostTitleLines) break;
  }
  if (empty) return FileKind::unknown;
  if (other_json != 0)
    lines.fail_at(other_json, "this is no millpond log, which starts with a header");
  lines.fail_here(
      "no header up to here; a trace starts with Thread,Time,Action,Pointer,Size,Stream, and a log "
      "has one JSON object on each line");
}

TraceTable::TraceTable(LineReader lines) : lines_{std::move(lines)} {
  const FileKind kind = find_start(lines_);
  if (kind == FileKind::unknown) lines_.fail_here("it is empty");
  if (kind == FileKind::snapshot) lines_.fail_here("this is a pickle, not a trace");
  header_ = lines_.next().value_or("");
  if (kind == FileKind::log) {
    lines_.fail_here("this is JSON, not a trace; record one with the option trace=PATH");
  }
  if (split_header(header_, fields_) == 0) {
    header_ = header_implied_by(header_, fields_);
    lines_.put_back();
  }
  read_header();
}

void TraceTable::read_header() {
  separator_ = split_header(header_, fields_);
  header_fields_ = fields_.size();
  positions_.fill(kAbsent);
  const bool old = is_old_header(fields_);
  for (std::size_t position = 0; position < fields_.size(); ++position) {
    const std::size_t column = column_named(fields_[position], old);
    if (column == kAbsent) continue;
    if (positions_[column] != kAbsent) {
      lines_.fail_here(text("the header has two {} columns", kTraceColumnNames[column]));
    }
    positions_[column] = position;
    known_fields_ = position + 1;
  }
  for (std::size_t column = 0; column <= static_cast<std::size_t>(TraceColumn::stream); ++column) {
    if (positions_[column] == kAbsent) {
      lines_.fail_here(text("the header has no {} column", kTraceColumnNames[column]));
    }
    needed_fields_ = std::max(needed_fields_, positions_[column] + 1);
  }
}

bool TraceTable::next_row() {
  while (const auto line = lines_.next()) {
    const bool closed = split(*line, separator_, fields_);
    const std::size_t written = fields_.size();
    while (!fields_.empty() && unquoted(fields_.back()).empty()) fields_.pop_back();
    if ((closed && fields_.empty()) || *line == header_) continue;

    const bool whole = closed && fields_.size() >= needed_fields_;
    action_ = action_named(field(TraceColumn::action));
    if (!lines_.line_was_ended() && (!whole || written < known_fields_ || ends_in_stump())) {
      cut_off_ = true;
    } else if (!action_ && is_foreign(*line)) {
      note_foreign(*line);
    } else if (!closed) {
      lines_.fail_here("a quote is not closed; a field cannot span lines");
    } else if (!whole || fields_.size() > header_fields_) {
      fail_on_width();
    } else {
      return has_row_ = true;
    }
  }
  if (!has_row_ && foreign_lines_ != 0) {
    lines_.fail_at(first_foreign_line_, "neither this line nor any after it is a row of the trace");
  }
  return false;
}

void TraceTable::note_foreign(std::string_view line) {
  if (split_header(line, fields_) != 0) other_header_line_ = lines_.line_number();
  if (foreign_lines_++ == 0) first_foreign_line_ = lines_.line_number();
}

void TraceTable::fail_on_width() const {
  if (other_header_line_ != 0)
    lines_.fail_at(other_header_line_, "a second trace, with other columns, begins here");
  lines_.fail_here(text("it has {} fields, but the header has {}", fields_.size(), header_fields_));
}

/// A line with any mark of a row is a damaged one, and must not be skipped.
bool TraceTable::is_foreign(std::string_view line) const {
  const std::string_view size = field(TraceColumn::size);
  const bool has_size =
      !size.empty() && size.find_first_not_of("0123456789") == std::string_view::npos;
  if (has_size &&
      (fields_.size() == header_fields_ || field(TraceColumn::pointer).starts_with("0x")))
    return false;
  // Any separator counts, since a row may have come from a file that has another.
  for (std::size_t start = 0, end = 0; start < line.size(); start = end + 1) {
    end = std::min(line.find_first_of(",;\t|", start), line.size());
    const bool is_action =
        action_named(unquoted(bare(line.substr(start, end - start)))).has_value();
    if (is_action &&
        (contains(line, "0x") || contains(line, "(nil)") || fields_.size() >= needed_fields_))
      return false;
  }
  return true;
}

bool TraceTable::has(TraceColumn column) const {
  return positions_[static_cast<std::size_t>(column)] != kAbsent;
}

/// Whether the row's last field is only the start of a word that its column holds.
bool TraceTable::ends_in_stump() const {
  const auto is_start_of = [&](TraceColumn column, std::string_view word) {
    if (positions_[static_cast<std::size_t>(column)] != fields_.size() - 1) return false;
    return fields_.back().size() < word.size() && word.starts_with(fields_.back());
  };
  for (const TraceColumn column : {TraceColumn::pointer, TraceColumn::stream}) {
    if (is_start_of(column, "(nil)") || (fields_.back() != "0" && is_start_of(column, "0x0"))) {
      return true;
    }
  }
  return is_start_of(TraceColumn::action, "free") ||
         (fields_.back() != "allocate" && is_start_of(TraceColumn::action, "allocate failure"));
}

std::string_view TraceTable::raw_field(TraceColumn column) const {
  const std::size_t position = positions_[static_cast<std::size_t>(column)];
  return position < fields_.size() ? fields_[position] : std::string_view{};
}

std::string_view TraceTable::field(TraceColumn column) const { return unquoted(raw_field(column)); }

void TraceTable::read_text(TraceColumn column, std::string& into) const {
  into.clear();
  std::string_view rest = raw_field(column);
  const bool quoted = is_quoted(rest);
  if (quoted) rest = rest.substr(1, rest.size() - 2);
  for (; !rest.empty(); rest.remove_prefix(quoted && rest.starts_with("\"\"") ? 2 : 1))
    into += rest.front();
  if (contains(into, "\\x")) into = words_in_trace_field(into);
}

}  // namespace millpond::detail
