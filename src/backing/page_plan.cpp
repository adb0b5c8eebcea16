// Decides which pages to move under a window, and which to create.
#include "backing/page_plan.hpp"

#include <algorithm>
#include <optional>
#include <tuple>

namespace millpond::detail {
namespace {

Bytes bytes_within(const std::vector<Range>& sorted, const Range& range) {
  Bytes bytes = 0;
  for (auto part = std::lower_bound(sorted.begin(), sorted.end(), range);
       part != sorted.end() && part->overlaps(range); ++part) {
    bytes += part->size();
  }
  return bytes;
}

/// Idle pages outside the window. First come ranges that the stream has not been using, which it
/// will not miss; then those with the fewest pages, which are either the least likely to serve a
/// block where they lie or the cheapest to move.
class Donors {
 public:
  Donors(const Range& window, const Offers& offers, const PageTable& pages) : pages_{pages} {
    for (const Range& range : offers.movable) {
      const bool warm = bytes_within(offers.own, range) * 2 >= range.size();
      for (const Range& side : {range.part(range.begin, std::min(range.end, window.begin)),
                                range.part(std::max(range.begin, window.end), range.end)}) {
        if (const std::size_t count = count_pages(side)) sources_.push_back({side, warm, count});
      }
    }
    std::sort(sources_.begin(), sources_.end(), [](const Source& a, const Source& b) {
      return std::tuple{a.warm, a.pages, b.range.begin} >
             std::tuple{b.warm, b.pages, a.range.begin};
    });
  }

  std::optional<Range> take(Bytes largest) {
    // Those passed over were too large for an earlier gap.
    if (const auto page = passed_over_.begin();
        page != passed_over_.end() && page->first <= largest) {
      return passed_over_.extract(page).mapped();
    }
    while (const auto page = next()) {
      if (page->size() <= largest) return page;
      passed_over_.emplace(page->size(), *page);
    }
    return std::nullopt;
  }

 private:
  struct Source {
    Range range;
    bool warm = false;
    std::size_t pages = 0;
  };

  /// Those wholly inside. It stops counting where the order no longer matters.
  [[nodiscard]] std::size_t count_pages(const Range& range) const {
    constexpr std::size_t kMany = 256;
    std::size_t count = 0;
    for (auto page = pages_.lower_bound(range.begin);
         count < kMany && page != pages_.end() && page->first + page->second.size() <= range.end;
         ++page) {
      ++count;
    }
    return count;
  }

  /// From the end of a range, so that what is left of it stays in one piece.
  std::optional<Range> next() {
    while (!sources_.empty()) {
      Range& source = sources_.back().range;
      const auto after = pages_.lower_bound(source.end);
      if (after == pages_.begin() || std::prev(after)->first < source.begin) {
        sources_.pop_back();
        continue;
      }
      const auto page = std::prev(after);
      const Range range = source.part(page->first, page->first + page->second.size());
      const bool inside = range.end <= source.end;
      source.end = range.begin;
      if (inside) return range;
    }
    return std::nullopt;
  }

  const PageTable& pages_;
  std::vector<Source> sources_;  // The next one is last.
  std::multimap<Bytes, Range> passed_over_;
};

class Planner {
 public:
  Planner(const Window& window, const Offers& offers, const PageTable& pages, Bytes granule,
          Terms terms)
      : window_{window}, offers_{offers}, pages_{pages}, granule_{granule}, terms_{terms} {
    for (const Window::Gap& gap : window.gaps) unfilled_ += gap.needed.size();
    if (unfilled_ <= terms.settling_room) terms_.cheap_room = terms.settling_room;
  }

  Plan run() && {
    plan_.result = window_.range;
    for (const Window::Gap& gap : window_.gaps) {
      if (!fill(gap)) return Plan{Shortage::memory};
    }
    Address backed_from = window_.range.begin;
    for (const Window::Gap& gap : window_.gaps) {
      consume(backed_from, gap.needed.begin);
      backed_from = gap.needed.end;
    }
    consume(backed_from, window_.range.end);
    std::sort(plan_.consumed.begin(), plan_.consumed.end());
    return std::move(plan_);
  }

 private:
  void consume(Address begin, Address end) {
    if (begin < end) plan_.consumed.push_back(window_.range.part(begin, end));
  }

  /// Fills from the side that touches backed memory, so the last page may stick out at the other.
  bool fill(const Window::Gap& gap) {
    const bool downwards = gap.needed.end == gap.hole.end && gap.needed.begin != gap.hole.begin;
    const Bytes spare =
        downwards ? gap.needed.begin - gap.hole.begin : gap.hole.end - gap.needed.end;
    for (Bytes filled = 0; filled < gap.needed.size();) {
      const Bytes left = gap.needed.size() - filled;
      const auto page = next_page(left, left + spare);
      if (!page) return false;
      const Bytes size = page->size();
      const Address at = downwards ? gap.needed.end - filled - size : gap.needed.begin + filled;
      plan_.steps.push_back({gap.hole.part(at, at + size), page->begin});
      plan_.result.begin = std::min(plan_.result.begin, at);
      plan_.result.end = std::max(plan_.result.end, at + size);
      filled += size;
      unfilled_ -= std::min(size, left);
    }
    return true;
  }

  /// A page to move, or one to create, which begins at 0.
  std::optional<Range> next_page(Bytes left, Bytes largest) {
    const Bytes room = terms_.room - plan_.created_bytes;
    if (plan_.created_bytes + unfilled_ > terms_.cheap_room) {
      if (!donors_) donors_.emplace(window_.range, offers_, pages_);
      if (const auto page = donors_->take(largest)) {
        plan_.consumed.push_back(*page);
        return page;
      }
    }
    // Sticking out takes only room that the rest of the window does not need.
    const Bytes allowed = std::min({terms_.page_size, std::max(left, terms_.small_gap_page),
                                    largest, room, left + excess(room, unfilled_)});
    const Bytes size = align_down(allowed, granule_);
    if (size == 0) return std::nullopt;
    plan_.created_bytes += size;
    return Range{0, size};
  }

  const Window& window_;
  const Offers& offers_;
  const PageTable& pages_;
  std::optional<Donors> donors_;  // Found when the first is needed.
  Bytes granule_;
  Terms terms_;
  Bytes unfilled_ = 0;
  Plan plan_;
};

}  // namespace

Plan plan_pages(const Window& window, const Offers& offers, const PageTable& pages, Bytes granule,
                Terms terms) {
  terms.page_size = std::max(terms.page_size, granule);
  return Planner{window, offers, pages, granule, terms}.run();
}

}  // namespace millpond::detail
