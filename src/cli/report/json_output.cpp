// A report as JSON: alone for programs, and with the charts' data inside the page.
#include <map>

#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "cli/report/address_map.hpp"
#include "cli/report/advice.hpp"
#include "cli/report/output.hpp"
#include "cli/report/words.hpp"
#include "page_source.hpp"

namespace millpond::cli {
namespace {

using Json = nlohmann::ordered_json;

template <typename Value>
Json if_known(bool known, const Value& value) {
  return known ? Json(value) : Json{};
}

Json if_known(const std::optional<std::uint64_t>& value) { return value ? Json(*value) : Json{}; }

Json shares_of(const std::vector<TagShare>& shares, bool with_blocks) {
  Json list = Json::array();
  for (const TagShare& share : shares) {
    Json item{{"name", share.name}, {"live_bytes", share.bytes}};
    if (with_blocks) item["blocks"] = share.blocks;
    if (share.others) item["others"] = true;
    list.push_back(std::move(item));
  }
  return list;
}

Json failures_of(const Digest& digest) {
  Json list = Json::array();
  for (const Failure& failure : digest.failures) {
    list.push_back({{"t", failure.t},
                    {"request_bytes", failure.detail.request_bytes},
                    {"tag", failure.detail.tag},
                    {"cause", if_known(digest.is_log, failure.detail.cause)},
                    {"live_bytes", failure.live},
                    {"held_bytes", if_known(digest.is_log, failure.held)},
                    {"description", describe_failure(digest, failure)}});
  }
  return list;
}

Json sizes_of(const Digest& digest) {
  Json list = Json::array();
  for (std::size_t bits = 0; bits < digest.sizes.size(); ++bits) {
    const Bytes bound = bits < 64 ? Bytes{1} << bits : detail::kUnlimited;
    if (digest.sizes[bits] != 0) list.push_back({bound, digest.sizes[bits]});
  }
  return list;
}

Json summary_of(const Digest& digest, const Digests& all) {
  const detail::LogHeader& header = digest.header;
  const detail::LogStats& stats = digest.stats;
  const bool log = digest.is_log;
  const bool sampled = log && digest.has_reading;
  const double hit_rate = static_cast<double>(detail::excess(stats.allocations, stats.misses)) /
                          static_cast<double>(std::max<std::uint64_t>(stats.allocations, 1));
  return {{"name", label_of(digest, all)},
          {"kind", log ? "log" : "trace"},
          {"files", digest.files},
          {"program", if_known(log, header.program)},
          {"pid", if_known(log, header.pid)},
          {"rank", if_known(header.rank)},
          {"started", if_known(log, header.started)},
          {"pool", if_known(log, digest.pool)},
          {"device", header.device},
          {"device_name", if_known(log, header.device_name)},
          {"device_bytes", if_known(log, header.device_bytes)},
          {"limit_bytes", if_known(header.limit_bytes)},
          {"options", if_known(log, header.options)},
          {"time_unit", digest.has_clock ? "second" : "line"},
          {"first_t", digest.begin},
          {"last_t", digest.end},
          {"finished", if_known(log, digest.finished)},
          {"peak_t", digest.peak_t},
          {"peak_live_bytes", stats.peak_live_bytes},
          {"peak_held_bytes", if_known(log, stats.peak_held_bytes)},
          {"peak_wasted_bytes", if_known(sampled, stats.peak_wasted_bytes)},
          {"peak_pending_bytes", if_known(sampled, stats.peak_pending_bytes)},
          {"peak_pinned_bytes", if_known(sampled, stats.peak_pinned_bytes)},
          {"peak_cached_bytes", if_known(sampled, stats.peak_cached_bytes)},
          {"peak_stranded_bytes", if_known(sampled, digest.peak_stranded)},
          {"holders",
           {{"t", digest.holders.t},
            {"live_bytes", digest.holders.live_bytes},
            {"tags", shares_of(digest.holders.tags, false)}}},
          {"allocations", if_known(digest.has_reading, stats.allocations)},
          {"hit_rate", if_known(sampled && stats.allocations != 0, hit_rate)},
          {"failed_allocations", stats.failed_allocations},
          {"failures", failures_of(digest)},
          {"live_at_end", if_known(digest.has_reading, shares_of(digest.left, true))},
          {"sizes", sizes_of(digest)},
          {"unmatched_frees", digest.unmatched_frees},
          {"missing_parts", digest.missing_parts},
          {"cut_off", digest.cut_off},
          {"advice", advice_on(digest)},
          {"notes", notes_on(digest)}};
}

/// Numbers the tags that the charts draw, so that each name is written once.
class TagNames {
 public:
  std::size_t number(const std::string& name) {
    const auto [entry, fresh] = numbers_.try_emplace(name, numbers_.size());
    if (fresh) names_.push_back(name);
    return entry->second;
  }
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

 private:
  std::map<std::string, std::size_t> numbers_;
  std::vector<std::string> names_;
};

/// Its t, live, held, the other four categories, and pairs of a tag and its bytes.
Json row_of(const Moment& moment, Bytes held, TagNames& tags) {
  Json shares = Json::array();
  for (const TagShare& share : moment.tags) {
    if (!share.others && share.bytes != 0) shares.push_back({tags.number(share.name), share.bytes});
  }
  return {moment.t, moment.live, held, moment.rest, std::move(shares)};
}

Json rows_of(const History& history, TagNames& tags) {
  Json rows = Json::array();
  const auto add = [&](const Moment& moment, Bytes held) {
    rows.push_back(row_of(moment, held, tags));
  };
  for (const History::Bucket& bucket : history.buckets()) {
    add(bucket.top, bucket.most_held);
    if (bucket.has_last && (bucket.last.t > bucket.top.t || bucket.last.live != bucket.top.live)) {
      add(bucket.last, bucket.last.held);
    }
  }
  return rows;
}

Json map_of(const Snapshot& snapshot, TagNames& tags) {
  const AddressMap map = lay_out(snapshot);
  Json ranges = Json::array();
  for (const detail::LogSpan& range : map.ranges) ranges.push_back({range.start, range.bytes});
  Json runs = Json::array();
  for (const AddressMap::Run& run : map.runs) {
    runs.push_back({run.at, run.bytes, run.used, run.blocks, static_cast<int>(run.largest->state),
                    tags.number(run.largest->tag), run.mixed});
  }
  return {{"t", snapshot.t},
          {"reason", snapshot.promised.reason},
          {"whole", snapshot.is_whole()},
          {"blocks", snapshot.blocks.size()},
          {"bytes", map.bytes},
          {"ranges", std::move(ranges)},
          {"runs", std::move(runs)}};
}

Json charts_of(const Digest& digest) {
  TagNames tags;
  Json marks = Json::array();
  for (const History::Bucket& bucket : digest.readings.buckets()) {
    if (bucket.failures != 0) marks.push_back({bucket.failure_t, bucket.failures});
  }
  const detail::LogPeak& peak = digest.holders;
  const double peak_t = peak.live_bytes == digest.stats.peak_live_bytes ? digest.peak_t : peak.t;
  Json charts{{"peak", row_of({peak_t, peak.live_bytes, 0, {}, peak.tags}, peak.held_bytes, tags)},
              {"readings", rows_of(digest.readings, tags)},
              {"levels", rows_of(digest.levels, tags)},
              {"failures", std::move(marks)},
              {"map", digest.snapshot ? map_of(*digest.snapshot, tags) : Json{}}};
  charts["tags"] = tags.names();
  return charts;
}

/// In ASCII, so that no tag can disturb a terminal. A trace's tags may not even be UTF-8.
std::string dump(const Json& value, int indent) {
  return value.dump(indent, ' ', true, Json::error_handler_t::replace);
}

}  // namespace

std::string to_json(const Digests& digests) {
  Json pools = Json::array();
  for (const Digest* digest : digests) pools.push_back(summary_of(*digest, digests));
  return dump({{"pools", std::move(pools)}}, 2) + '\n';
}

std::string to_page(const Digests& digests) {
  Json pools = Json::array();
  for (const Digest* digest : digests) {
    pools.push_back(summary_of(*digest, digests));
    pools.back()["charts"] = charts_of(*digest);
  }
  std::string data;
  // With no "<" in it, no text can close the element that holds the data.
  for (const char c : dump(pools, -1)) data += c == '<' ? "\\u003c" : std::string(1, c);

  std::string page{kPageHtml};
  const auto fill = [&](std::string_view mark, std::string_view content) {
    page.replace(page.find(mark), mark.size(), content);
  };
  fill("/*style*/", kPageStyle);
  fill("/*script*/", kPageScript);
  fill("/*data*/", data);  // Last, since it may contain the other marks.
  return page;
}

}  // namespace millpond::cli
