// A report as JSON: alone for programs, and with the charts' data inside the page.
#include "base/text.hpp"
#include "cli/report/advice.hpp"
#include "cli/report/chart_data.hpp"
#include "cli/report/notes.hpp"
#include "cli/report/output.hpp"
#include "cli/report/trend.hpp"
#include "cli/report/words.hpp"
#include "page_source.hpp"

namespace millpond::cli {
namespace {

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

Json site_of(const StackShare& share, const StackTable& table) {
  Json item{{"name", site_label(share, table)}};
  const StackTable::Site& site = table.site(share.name);
  const detail::StackFrame& frame = table.frame(site.frame);
  item["file"] = if_known(!frame.file.empty(), frame.file);
  item["line"] = if_known(frame.line != 0, frame.line);
  item["function"] = if_known(!frame.function.empty(), frame.function);
  item["backward"] = site.backward;
  item["live_bytes"] = share.bytes;
  if (share.blocks != 0) item["blocks"] = share.blocks;
  if (share.others) item["others"] = true;
  return item;
}

Json sites_of(const Digest& digest, const Trend& trend) {
  if (!digest.has_sites()) return {};
  const StackTable& table = *digest.stacks;
  const auto list = [&](const std::vector<StackShare>& stacks) {
    Json items = Json::array();
    for (const StackShare& share : largest(by_site(stacks, table), kListedShares))
      items.push_back(site_of(share, table));
    return items;
  };
  Json grew = Json::array();
  for (const auto& [site, rise] : trend.growers) {
    grew.push_back(site_of({site, rise.to}, table));
    grew.back()["grown_bytes"] = rise.bytes();
  }
  return {{"at_peak", list(digest.holders.stacks)},
          {"grew", std::move(grew)},
          {"live_at_end", list(digest.stacks_left)}};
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

Json overflows_of(const Digest& digest) {
  Json list = Json::array();
  for (const Overflow& overflow : digest.overflows) {
    list.push_back({{"from_t", overflow.from_t},
                    {"to_t", overflow.to_t},
                    {"overflows", overflow.count},
                    {"description", describe_overflow(digest, overflow)}});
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

Json summary_of(const Digest& digest, const std::string& label) {
  const detail::LogHeader& header = digest.header;
  const detail::LogStats& stats = digest.stats;
  const Trend trend = trend_of(digest);
  const bool log = digest.is_log;
  const char* recording = digest.torch ? "snapshot" : "trace";
  const char* counted_in = digest.torch ? "entry" : "line";
  const bool sampled = log && digest.has_reading;
  const double hit_rate = static_cast<double>(detail::excess(stats.allocations, stats.misses)) /
                          static_cast<double>(std::max<std::uint64_t>(stats.allocations, 1));
  return {
      {"name", label},
      {"kind", log ? "log" : recording},
      {"files", digest.files},
      {"program", if_known(log, header.program)},
      {"pid", if_known(log, header.pid)},
      {"host", if_known(!header.host.empty(), header.host)},
      {"rank", if_known(header.rank)},
      {"started", if_known(log, header.started)},
      {"pool", if_known(log, digest.pool)},
      {"device", header.device},
      {"device_name", if_known(log, header.device_name)},
      {"device_uuid", if_known(!header.device_uuid.empty(), header.device_uuid)},
      {"device_bytes", if_known(log, header.device_bytes)},
      {"limit_bytes", if_known(header.limit_bytes)},
      {"cap_bytes", if_known(digest.cap > 0U, digest.cap.value_or(0))},
      {"options", if_known(log, header.options)},
      {"time_unit", digest.has_clock ? "second" : counted_in},
      {"first_t", digest.begin},
      {"last_t", digest.end},
      {"finished", if_known(log, digest.finished)},
      {"peak_t", digest.peak_t},
      {"peak_live_bytes", stats.peak_live_bytes},
      {"peak_held_bytes", if_known(log, stats.peak_held_bytes)},
      {"pytorch_peak_reserved_bytes", if_known(digest.torch.has_value(), stats.peak_held_bytes)},
      {"peak_wasted_bytes", if_known(sampled, stats.peak_wasted_bytes)},
      {"peak_pending_bytes", if_known(sampled, stats.peak_pending_bytes)},
      {"peak_pinned_bytes", if_known(sampled, stats.peak_pinned_bytes)},
      {"peak_cached_bytes", if_known(sampled, stats.peak_cached_bytes)},
      {"peak_stranded_bytes", if_known(sampled, digest.peak_stranded)},
      {"peak_paused_bytes", if_known(sampled, stats.peak_paused_bytes)},
      {"peak_overflowed_bytes", if_known(sampled, stats.peak_overflowed_bytes)},
      {"paused_bytes", if_known(sampled, stats.paused_bytes)},
      {"overflowed_bytes", if_known(sampled, stats.overflowed_bytes)},
      {"overflows", if_known(sampled, stats.overflows)},
      {"overflow_times", overflows_of(digest)},
      {"bytes_to_avoid_overflow", if_known(limit_without_overflow(stats))},
      {"host_memory", if_known(digest.host_memory)},
      {"holders",
       {{"t", digest.holders.t},
        {"live_bytes", digest.holders.live_bytes},
        {"tags", shares_of(digest.holders.tags, false)}}},
      {"allocations", if_known(digest.has_reading, stats.allocations)},
      {"hit_rate", if_known(sampled && stats.allocations != 0, hit_rate)},
      {"failed_allocations", stats.failed_allocations},
      {"failures", failures_of(digest)},
      {"live_at_end", if_known(digest.has_reading, shares_of(digest.left, true))},
      {"sites", sites_of(digest, trend)},
      {"keeps_rising",
       if_known(trend.verdict != Trend::Verdict::unknown, trend.verdict == Trend::Verdict::rising)},
      {"sizes", sizes_of(digest)},
      {"unmatched_frees", digest.omissions.unmatched_frees},
      {"gaps", digest.omissions.gaps},
      {"dropped_rows", digest.omissions.dropped_rows},
      {"foreign_lines", digest.omissions.foreign_lines},
      {"missing_parts", digest.missing_parts},
      {"cut_off", digest.omissions.cut_off},
      {"advice", advice_on(digest)},
      {"notes", notes_on(digest)}};
}

}  // namespace

std::string to_json(const Digests& digests) {
  const Labels labels = labels_of(digests);
  Json pools = Json::array();
  for (const Digest* digest : digests) pools.push_back(summary_of(*digest, labels.at(digest)));
  return dump({{"pools", std::move(pools)}}) + '\n';
}

std::string to_page(const Digests& digests) {
  const Labels labels = labels_of(digests);
  Json pools = Json::array();
  for (const Digest* digest : digests) {
    pools.push_back(summary_of(*digest, labels.at(digest)));
    pools.back()["charts"] = charts_of(*digest);
    pools.back()["span"] = span_of(*digest);
    pools.back()["bounds"] = bounds_of(*digest);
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
