// The rows, the map and the stacks behind the page's charts.
#include "cli/report/chart_data.hpp"

#include <map>

#include "cli/report/address_map.hpp"
#include "cli/report/words.hpp"

namespace millpond::cli {
namespace {

constexpr std::size_t kKeptStacks = 4096;  // A flame graph has fewer pixels across than this.

/// Numbers what the charts draw, so that each name is written once.
template <typename Name>
class Numbering {
 public:
  std::size_t number(const Name& name) {
    const auto [entry, fresh] = numbers_.try_emplace(name, numbers_.size());
    if (fresh) names_.push_back(name);
    return entry->second;
  }
  [[nodiscard]] const std::vector<Name>& names() const { return names_; }

  /// Pairs of a number and its bytes.
  Json pairs_of(const std::vector<Portion<Name>>& shares) {
    Json pairs = Json::array();
    for (const Portion<Name>& share : shares) {
      if (!share.others && share.bytes != 0) pairs.push_back({number(share.name), share.bytes});
    }
    return pairs;
  }

 private:
  std::map<Name, std::size_t> numbers_;
  std::vector<Name> names_;
};

struct Names {
  Numbering<std::string> tags;
  Numbering<StackTable::Id> sites;
};

/// Its t, live, held, the other categories, its tags and its sites.
Json row_of(const Moment& moment, Bytes held, Names& names) {
  return {moment.t,
          moment.live,
          held,
          moment.rest,
          names.tags.pairs_of(moment.tags),
          names.sites.pairs_of(moment.sites)};
}

Json rows_of(const History& history, Names& names) {
  Json rows = Json::array();
  const auto add = [&](const Moment& moment, Bytes held) {
    rows.push_back(row_of(moment, held, names));
  };
  for (const History::Bucket& bucket : history.buckets()) {
    add(bucket.top, bucket.most_held);
    if (bucket.has_last && (bucket.last.t > bucket.top.t || bucket.last.live != bucket.top.live)) {
      add(bucket.last, bucket.last.held);
    }
  }
  return rows;
}

Json marks_of(const History& history, History::Marks History::Bucket::* kind) {
  Json list = Json::array();
  for (const History::Bucket& bucket : history.buckets()) {
    if (const auto& [count, t] = bucket.*kind; count != 0) list.push_back({t, count});
  }
  return list;
}

Json map_of(const Snapshot& snapshot, Numbering<std::string>& tags) {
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

/// Each stack at the peak is its bytes, whether it is backward, and its frames from the outermost.
Json flame_of(const Digest& digest) {
  const StackTable& table = *digest.stacks;
  Numbering<StackTable::Id> numbering;
  Json stacks = Json::array();
  Bytes others = 0;
  for (const StackShare& share : largest(digest.holders.stacks, kKeptStacks)) {
    if (share.others) {
      others += share.bytes;
      continue;
    }
    const StackTable::Stack& stack = table.stack(share.name);
    Json path = Json::array();
    for (std::size_t depth = stack.frames.size(); depth-- != 0;)
      path.push_back(numbering.number(stack.frames[depth]));
    stacks.push_back({share.bytes, stack.backward, std::move(path)});
  }
  Json frames = Json::array();
  for (const StackTable::Id id : numbering.names()) {
    const detail::StackFrame& frame = table.frame(id);
    frames.push_back({frame.file, frame.line, frame.function, frame.own});
  }
  return {{"frames", std::move(frames)}, {"stacks", std::move(stacks)}, {"others", others}};
}

}  // namespace

Json charts_of(const Digest& digest) {
  Names names;
  const detail::LogPeak& peak = digest.holders;
  const double peak_t = peak.live_bytes == digest.stats.peak_live_bytes ? digest.peak_t : peak.t;
  const Moment top{peak_t,    peak.live_bytes,
                   0,         {},
                   peak.tags, largest(by_site(peak.stacks, *digest.stacks), kListedShares)};
  Json charts{{"peak", row_of(top, peak.held_bytes, names)},
              {"readings", rows_of(digest.readings, names)},
              {"levels", rows_of(digest.levels, names)},
              {"failures", marks_of(digest.readings, &History::Bucket::failures)},
              {"overflows", marks_of(digest.readings, &History::Bucket::overflows)},
              {"map", digest.snapshot ? map_of(*digest.snapshot, names.tags) : Json{}},
              {"flame", digest.has_sites() ? flame_of(digest) : Json{}},
              {"sites", Json::array()}};
  charts["tags"] = names.tags.names();
  for (const StackTable::Id site : names.sites.names())
    charts["sites"].push_back(site_label({site}, *digest.stacks));
  return charts;
}

}  // namespace millpond::cli
