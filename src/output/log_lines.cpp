// The fields of each kind of line in a log.
#include "output/log_lines.hpp"

#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>
#include <span>

#include "base/text.hpp"
#include "millpond/version.h"
#include "output/outputs.hpp"

// Null outside Python. A dlsym would wait for the loader, under the log's mutex.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] int Py_IsInitialized();

namespace millpond::detail {
namespace {

constexpr int kFormat = 1;
// These keep a line under the readers' 1 MiB, whatever the tags are.
constexpr std::size_t kMostShares = 64;
constexpr std::size_t kMostEntries = 1000;
constexpr std::size_t kLongestList = 32 * kKiB;

constexpr std::array<std::string_view, 3> kEvents{"growth", "move", "trim"};
constexpr std::array<std::string_view, 4> kCauses{"limit", "device", "addresses", "lease_limit"};
constexpr std::array<std::string_view, 4> kStates{"live", "leased", "pending", "pinned"};

std::string json(std::string_view words) {
  std::string result = "\"";
  const std::string valid = valid_utf8(words);
  for (std::size_t i = 0; i < valid.size(); ++i) {
    const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(valid[at]); };
    // Also the controls from U+007F to U+009F, which a terminal would obey.
    if (byte(i) == 0xC2 && byte(i + 1) < 0xA0) {
      result += text("\\u{:04x}", byte(++i));
    } else if (byte(i) < 0x20 || byte(i) == 0x7F) {
      result += text("\\u{:04x}", byte(i));
    } else {
      if (valid[i] == '"' || valid[i] == '\\') result += '\\';
      result += valid[i];
    }
  }
  return result + '"';
}

template <typename Items, typename Write>
std::string array_of(const Items& items, Write write) {
  std::string result;
  for (const auto& item : items) result.append(result.empty() ? "" : ",").append(write(item));
  return text("[{}]", result);
}

/// `fields` writes those of one share after its name.
template <typename Fields>
std::string shares(std::span<const Share> all, Fields fields) {
  const std::span listed = all.first(std::min(all.size(), kMostShares));
  std::string result = array_of(listed, [&](const Share& share) {
    return text(R"({{"name":{}{}}})", json(share.name), fields(share));
  });
  if (listed.size() == all.size()) return result;
  Share others;
  for (const Share& share : all.subspan(listed.size())) add_to(others, share);
  result.pop_back();
  return result + text(R"(,{{"name":"others","others":true{}}}])", fields(others));
}

std::string numbers_of(const Share& share) {
  std::string result;
  const auto add = [&](const char* name, std::uint64_t value) {
    if (value != 0) result += text(R"(,"{}":{})", name, value);
  };
  add("blocks", share.blocks);
  add("live_bytes", share.live_bytes);
  add("wasted_bytes", share.wasted_bytes);
  add("pending_bytes", share.pending_bytes);
  add("cached_bytes", share.cached_bytes);
  add("pinned_bytes", share.pinned_bytes);
  add("peak_live_bytes", share.peak_live_bytes);
  return result;
}

/// The field, or nothing if sites are off. Adds those that it lists to `named`.
std::string sites_field(const Reading& reading, std::span<const SiteShare> all, std::size_t most,
                        std::vector<SiteId>& named) {
  if (!reading.has_sites) return {};
  std::vector<SiteShare> listed;
  for (const SiteShare& share : all) {
    if (listed.size() < most) {
      named.push_back(listed.emplace_back(share).site);
    } else {
      listed.resize(most + 1);
      listed.back().live_bytes += share.live_bytes;
      listed.back().blocks += share.blocks;
    }
  }
  return R"(,"sites":)" + array_of(listed, [](const SiteShare& share) {
           return share.blocks != 0 ? text("[{},{},{}]", share.site, share.live_bytes, share.blocks)
                                    : text("[{},{}]", share.site, share.live_bytes);
         });
}

std::string object_of(const Frame* frame) {
  std::string fields;
  const auto add = [&](bool is_known, const char* name, const auto& value) {
    if (is_known) fields += text(R"({}"{}":{})", fields.empty() ? "" : ",", name, value);
  };
  add(!frame->file.empty(), "file", json(frame->file));
  add(frame->line != 0, "line", frame->line);
  add(!frame->function.empty(), "function", json(frame->function));
  add(frame->own, "own", true);
  add(!frame->object.empty(), "object", json(frame->object));
  add(frame->offset != 0, "offset", frame->offset);
  return text("{{{}}}", fields);
}

/// Adds a reading's fields to a line.
LogLine with_reading(LogLine line, const Reading& reading, Instant start, std::size_t most_sites) {
  if (reading.cap != kUnlimited) line.fields += text(R"(,"cap_bytes":{})", reading.cap);
  std::string stats;
  for (const Counter& field : kCounters) {
    stats += text(R"("{}":{},)", field.name, reading.stats.*field.member);
  }
  const auto size = [](const SizeCount& s) { return text("[{},{}]", s.up_to_bytes, s.count); };
  line.fields +=
      text(R"(,"stats":{{{}"stranded_bytes":{},"largest_request_bytes":{}}},"tags":{},)"
           R"("streams":{},"tiers":{},"sizes":{},)"
           R"("peak":{{"t":{},"live_bytes":{},"least_live_bytes":{},"held_bytes":{},"tags":{}{}}})",
           stats, reading.stranded, reading.largest_request, shares(reading.tags, numbers_of),
           shares(reading.streams, numbers_of), shares(reading.tiers, numbers_of),
           array_of(reading.sizes, size), seconds_between(start, reading.peak_seen),
           reading.stats.peak_live_bytes, reading.least_peak_live, reading.held_at_peak,
           shares(reading.tags_at_peak, numbers_of),
           sites_field(reading, reading.sites_at_peak, most_sites, line.sites));
  line.fields += sites_field(reading, reading.sites, most_sites, line.sites);
  std::ranges::sort(line.sites);
  line.sites.erase(std::unique(line.sites.begin(), line.sites.end()), line.sites.end());
  return line;
}

std::string iso_time(std::chrono::system_clock::time_point when) {
  const auto milliseconds = when.time_since_epoch() / std::chrono::milliseconds{1};
  const std::time_t seconds = milliseconds / 1000;
  std::tm t{};
  gmtime_r(&seconds, &t);
  return text("{}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z", t.tm_year + 1900, t.tm_mon + 1, t.tm_mday,
              t.tm_hour, t.tm_min, t.tm_sec, milliseconds % 1000);
}

template <typename Items, typename Write>
void list_lines(std::string_view type, const Items& items, Write entry,
                const std::function<void(const LogLine&)>& write) {
  std::string list;
  for (std::size_t i = 0, count = 0; i < items.size(); ++i) {
    list.append(list.empty() ? "" : ",").append(entry(items[i]));
    if (++count < kMostEntries && list.size() < kLongestList && i + 1 < items.size()) continue;
    write({type, text(R"(,"{}":[{}])", type, list)});
    list.clear();
    count = 0;
  }
}

}  // namespace

std::string seconds_between(Instant start, Instant when) {
  return text("{:.6f}", std::chrono::duration<double>{std::max(when, start) - start}.count());
}

std::string whole_line(unsigned pool, const LogLine& line, Instant start, Instant when) {
  return text(R"({{"type":"{}","t":{},"pool":{}{}}})", line.type, seconds_between(start, when),
              pool, line.fields);
}

LogLine header_line(const PoolIdentity& pool, std::chrono::system_clock::time_point started,
                    unsigned part) {
  utsname machine{};
  uname(&machine);
  const bool runs_python = Py_IsInitialized != nullptr;
  return {
      "header",
      text(
          R"(,"format":{},"version":"{}","started":"{}","pid":{},"rank":{},"program":{},)"
          R"("part":{},"device":{},"device_name":{},"device_bytes":{},"options":{},"limit_bytes":{},)"
          R"("device_uuid":{},"host":{},"python":{})",
          kFormat, MILLPOND_VERSION, iso_time(started), getpid(),
          pool.rank ? std::to_string(*pool.rank) : "null", json(program_invocation_short_name),
          part, pool.device, json(pool.device_name), pool.device_memory, json(pool.options),
          pool.limit != kUnlimited ? std::to_string(pool.limit) : "null", json(pool.device_uuid),
          json(machine.nodename), runs_python)};
}

LogLine event_line(const PoolEvent& event) {
  std::string fields;
  if (event.kind != PoolEvent::Kind::trim) {
    fields += text(R"(,"request_bytes":{},"tag":{})", event.request, json(event.tag));
  }
  if (event.kind != PoolEvent::Kind::move) fields += text(R"(,"bytes":{})", event.bytes);
  if (event.count != 1) fields += text(R"(,"count":{})", event.count);
  return {kEvents.at(static_cast<std::size_t>(event.kind)),
          text(R"({},"pages":{},"live_bytes":{},"held_bytes":{})", fields, event.pages, event.live,
               event.held)};
}

LogLine site_line(SiteId id) {
  const Site& site = site_at(id);
  return {"site", text(R"(,"id":{}{},"frames":{})", id, site.backward ? R"(,"backward":true)" : "",
                       array_of(site.frames, object_of))};
}

LogLine sample_line(const Reading& reading, Instant start, std::size_t most_sites) {
  return with_reading({"sample"}, reading, start, most_sites);
}

LogLine failure_line(const Failure& failure, const Reading& reading, Instant start,
                     std::size_t most_sites) {
  std::string fields =
      text(R"(,"request_bytes":{},"tag":{},"cause":"{}","device_free_bytes":{},)"
           R"("foreign_bytes":{},"advice":{},"message":{})",
           failure.request, json(failure.tag), kCauses.at(static_cast<std::size_t>(failure.cause)),
           reading.device_free, failure.others(reading), json(advise(failure, reading)),
           json(explain(failure, reading)));
  return with_reading({"failure", std::move(fields)}, reading, start, most_sites);
}

LogLine summary_line(const Reading& reading, Instant start, std::size_t most_sites) {
  std::vector<Share> left = reading.tags;
  std::erase_if(left, [](const Share& tag) { return tag.blocks == 0; });
  const auto amount = [](const Share& tag) {
    return text(R"(,"blocks":{},"live_bytes":{})", tag.blocks, tag.live_bytes);
  };
  return with_reading({"summary", R"(,"never_freed":)" + shares(left, amount)}, reading, start,
                      most_sites);
}

void snapshot_lines(std::string_view reason, const Reading& reading, std::size_t most,
                    const std::function<void(const LogLine&)>& write) {
  std::vector<const BlockInfo*> blocks;
  blocks.reserve(reading.blocks.size());
  for (const BlockInfo& block : reading.blocks) blocks.push_back(&block);
  if (blocks.size() > most) {
    std::sort(blocks.begin(), blocks.end(), [](auto* a, auto* b) { return a->size > b->size; });
    blocks.resize(most);
    std::sort(blocks.begin(), blocks.end());
  }
  write({"snapshot",
         text(R"(,"reason":"{}","ranges":{},"blocks":{},"omitted_blocks":{})", reason,
              reading.ranges.size(), blocks.size(), reading.blocks.size() - blocks.size())});
  const auto range = [](const Range& r) { return text("[{},{}]", r.begin, r.size()); };
  list_lines("ranges", reading.ranges, range, write);
  const auto block = [](const BlockInfo* b) {
    return text(R"({{"address":{},"offset":{},"pool_offset":{},"size":{},"wasted_bytes":{},)"
                R"("alignment":{},"stream":{},"tag":{},"tier":"{}","state":"{}"}})",
                b->address, b->offset, b->pool_offset, b->size, b->wasted_bytes, b->alignment,
                json(b->stream), json(b->tag), b->tier,
                kStates.at(static_cast<std::size_t>(b->state)));
  };
  list_lines("blocks", blocks, block, write);
}

}  // namespace millpond::detail
