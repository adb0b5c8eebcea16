// Turns a log's lines into records.
#include "cli/read/log_reader.hpp"

#include "base/units.hpp"
#include "cli/read/log_fields.hpp"

namespace millpond::detail {
namespace {

using Type = LogRecord::Type;

constexpr std::uint64_t kFormat = 1;
constexpr std::size_t kDeepestJson = 64;

constexpr auto kStats = [] {
  std::array<std::pair<std::string_view, std::uint64_t LogStats::*>, kCounters.size() + 2> fields;
  auto* next = fields.data();
  for (const Counter& counter : kCounters) *next++ = {counter.name, counter.member};
  *next++ = {"stranded_bytes", &LogStats::stranded_bytes};
  *next = {"largest_request_bytes", &LogStats::largest_request_bytes};
  return fields;
}();

std::optional<Type> type_named(std::string_view name) {
  if (name == "sample") return Type::sample;
  if (name == "growth" || name == "move" || name == "trim") return Type::event;
  if (name == "header") return Type::header;
  if (name == "site") return Type::site;
  if (name == "host") return Type::host;
  if (name == "failure") return Type::failure;
  if (name == "snapshot") return Type::snapshot;
  if (name == "ranges") return Type::ranges;
  if (name == "blocks") return Type::blocks;
  if (name == "summary") return Type::summary;
  return std::nullopt;
}

LogHeader read_header(const LogValue& line) {
  LogHeader header;
  header.started = line["started"].string();
  header.pid = line["pid"].whole();
  header.program = line.string_or_empty("program");
  header.host = line.string_or_empty("host");
  header.python = line.flag_or_false("python") || header.program.starts_with("python") ||
                  header.program.starts_with("ipython");
  header.part = line.whole_or_zero("part");
  header.device = line.whole_or_zero("device");
  header.device_name = line.string_or_empty("device_name");
  header.device_bytes = line.whole_or_zero("device_bytes");
  header.options = line.string_or_empty("options");
  if (const auto rank = line.find("rank")) header.rank = rank->whole();
  if (const auto limit = line.find("limit_bytes")) header.limit_bytes = limit->whole();
  header.device_uuid = line.string_or_empty("device_uuid");
  if (const auto free = line.find("device_free_bytes")) header.device_free_bytes = free->whole();
  return header;
}

void read_stats(const LogValue& object, LogStats& stats) {
  stats = {};
  std::size_t next = 0;  // The fields mostly come in the table's order.
  object.each_field([&](std::string_view name, const LogValue& value) {
    for (std::size_t tried = 0; tried < kStats.size(); ++tried) {
      const auto& [known, member] = kStats[next];
      next = next + 1 == kStats.size() ? 0 : next + 1;
      if (name != known) continue;
      stats.*member = value.whole();
      return;
    }
  });
}

HostStats read_host_stats(const LogValue& object) {
  HostStats stats;
  for (const HostCounter& counter : kHostCounters)
    stats.*counter.member = object.whole_or_zero(counter.name);
  return stats;
}

void read_shares(const std::optional<LogValue>& list, std::vector<TagShare>& shares) {
  std::size_t count = 0;
  const auto read_share = [&](const LogValue& item) {
    if (count == shares.size()) shares.emplace_back();
    TagShare& share = shares[count++];
    share.name.clear();  // Keeps its memory.
    share.bytes = share.blocks = 0;
    share.others = false;
    item.each_field([&](std::string_view name, const LogValue& value) {
      if (name == "name") share.name.append(value.string());
      if (name == "live_bytes") share.bytes = value.whole();
      if (name == "blocks") share.blocks = value.whole();
      if (name == "others") share.others = value.flag();
    });
  };
  if (list) list->each_item(read_share);
  shares.resize(count);
}

StackTable::Id site_id(std::uint64_t number) {
  return static_cast<StackTable::Id>(std::min<std::uint64_t>(number, ~StackTable::Id{0}));
}

void read_stacks(const std::optional<LogValue>& list, std::vector<StackShare>& shares) {
  shares.clear();
  if (!list) return;
  list->each_item([&](const LogValue& item) {
    const auto [id, bytes, blocks] = item.row<3>(2, SIZE_MAX, "[id, bytes, blocks]");
    shares.push_back({site_id(id), bytes, blocks, id == 0});
  });
}

void read_site(const LogValue& line, LogSite& site) {
  site = {site_id(line["id"].whole()), line.flag_or_false("backward")};
  line["frames"].each_item([&](const LogValue& item) {
    StackFrame frame{std::string{item.string_or_empty("file")}, item.whole_or_zero("line"),
                     std::string{item.string_or_empty("function")}, item.flag_or_false("own")};
    if (const std::string_view object = item.string_or_empty("object");
        frame.file.empty() && !object.empty()) {
      frame.file = text("{}+{:#x}", object, item.whole_or_zero("offset"));
    }
    site.frames.push_back(std::move(frame));
  });
}

void read_reading(const LogValue& line, LogReading& reading) {
  read_stats(line["stats"], reading.stats);
  read_shares(line.find("tags"), reading.tags);
  read_stacks(line.find("sites"), reading.stacks);
  const auto cap = line.find("cap_bytes");
  reading.cap = cap ? std::optional{cap->whole()} : std::nullopt;
  reading.sizes = {};
  if (const auto sizes = line.find("sizes")) {
    sizes->each_item([&](const LogValue& item) {
      const auto [bound, count] = item.pair();
      reading.sizes[ceil_log2(bound)] += count;
    });
  }
  const auto peak = line.find("peak");
  reading.peak.t = peak ? (*peak)["t"].seconds() : 0;
  reading.peak.live_bytes = peak ? peak->whole_or_zero("live_bytes") : 0;
  reading.least_peak_live = peak ? peak->whole_or_zero("least_live_bytes") : 0;
  reading.peak.held_bytes = peak ? peak->whole_or_zero("held_bytes") : 0;
  read_shares(peak ? peak->find("tags") : std::nullopt, reading.peak.tags);
  read_stacks(peak ? peak->find("sites") : std::nullopt, reading.peak.stacks);
}

/// In a log without cap_bytes, only the message tells of a cap.
std::optional<Bytes> limit_named_in(std::string_view message) {
  constexpr std::string_view kLead = "; the limit is ";
  const std::size_t lead = message.rfind(kLead);
  if (lead == std::string_view::npos) return std::nullopt;
  message.remove_prefix(lead + kLead.size());
  return parse_size(message.substr(0, message.find(". ")));
}

LogFailure read_failure(const LogValue& line) {
  return {line["request_bytes"].whole(),
          std::string{line.string_or_empty("tag")},
          std::string{line.string_or_empty("cause")},
          line.whole_or_zero("device_free_bytes"),
          line.whole_or_zero("foreign_bytes"),
          std::string{line.string_or_empty("advice")},
          limit_named_in(line.string_or_empty("message"))};
}

LogBlock read_block(const LogValue& item) {
  LogBlock block{{excess(item["address"].whole(), item.whole_or_zero("offset")),
                  item["size"].whole() + item.whole_or_zero("wasted_bytes")}};
  const std::string_view state = item.string_or_empty("state");
  if (state == "pending") block.state = LogBlock::State::pending;
  if (state == "pinned") block.state = LogBlock::State::pinned;
  block.tag = item.string_or_empty("tag");
  return block;
}

void read_body(const LogValue& line, LogRecord& record) {
  switch (record.type) {
    case Type::header: record.header = read_header(line); break;
    case Type::site: read_site(line, record.site); break;
    case Type::host: record.host = read_host_stats(line["stats"]); break;
    case Type::sample: read_reading(line, record.reading); break;
    case Type::event:
      record.live_bytes = line["live_bytes"].whole();
      record.held_bytes = line["held_bytes"].whole();
      break;
    case Type::failure:
      read_reading(line, record.reading);
      record.failure = read_failure(line);
      break;
    case Type::summary:
      read_reading(line, record.reading);
      read_shares(line.find("never_freed"), record.never_freed);
      break;
    case Type::snapshot:
      record.snapshot = {std::string{line.string_or_empty("reason")}, line.whole_or_zero("blocks"),
                         line.whole_or_zero("ranges"), line.whole_or_zero("omitted_blocks")};
      break;
    case Type::ranges:
      record.ranges.clear();
      line["ranges"].each_item([&](const LogValue& item) {
        const auto [start, bytes] = item.pair();
        record.ranges.push_back({start, bytes});
      });
      break;
    case Type::blocks:
      record.blocks.clear();
      line["blocks"].each_item(
          [&](const LogValue& item) { record.blocks.push_back(read_block(item)); });
      break;
  }
}

void check_format(std::uint64_t format, const LineReader& lines) {
  if (format == kFormat) return;
  lines.fail_here(text("the log has format {}, but this millpond reads format {}{}", format,
                       kFormat, format > kFormat ? "; use a newer one" : ""));
}

std::string describe(simdjson::error_code fault) {
  if (fault == simdjson::DEPTH_ERROR)
    return text("the JSON is nested deeper than {}", kDeepestJson);
  return fault == simdjson::UTF8_ERROR ? "the line is not UTF-8"
                                       : "the line is not one whole JSON object";
}

}  // namespace

class LogReader::Parser : public simdjson::dom::parser {
 public:
  // It counts the document itself as a level, and grows to fit longer lines.
  Parser() {
    if (allocate(4096, kDeepestJson + 1) != simdjson::SUCCESS) throw std::bad_alloc{};
  }
};

LogReader::LogReader(LineReader lines)
    : lines_{std::move(lines)}, parser_{std::make_unique<Parser>()} {}

LogReader::~LogReader() = default;

const LogRecord* LogReader::next() {
  while (const auto content = lines_.next()) {
    if (!content->starts_with('{') && trimmed(*content).empty()) continue;
    static_assert(LineReader::kPadding >= simdjson::SIMDJSON_PADDING);
    simdjson::dom::element root;
    const auto error = parser_->parse(content->data(), content->size(), false).get(root);
    if (error != simdjson::SUCCESS) {
      cut_off_ = has_header_ && !lines_.line_was_ended() && error != simdjson::DEPTH_ERROR;
      if (cut_off_) continue;
      lines_.fail_here(describe(error));
    }
    if (!root.is_object()) lines_.fail_here("the line is not a JSON object");
    const LogValue line{root, {}, lines_};

    const auto type =
        type_named(has_header_ ? line["type"].string() : line.string_or_empty("type"));
    if (type == Type::header) {
      check_format(line["format"].whole(), lines_);
      has_header_ = true;
    }
    if (!has_header_) lines_.fail_here("this is no millpond log, which starts with a header");
    if (!type) continue;
    record_.type = *type;
    record_.t = line["t"].seconds();
    record_.pool = line["pool"].whole();
    read_body(line, record_);
    return &record_;
  }
  return nullptr;
}

}  // namespace millpond::detail
