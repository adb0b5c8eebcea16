// The arithmetic of room, and the sizes of pages. docs/design.md gives the reason for each rule.
#include "store/budget.hpp"

#include <algorithm>

namespace millpond::detail {
namespace {

// Above this, asking the driver what is free costs less than growth that has to be undone.
constexpr Bytes kWorthAsking = 256 * kMiB;
// The most that a live block can strand at each of its ends.
constexpr Bytes kLargestPage = 16 * kMiB;

}  // namespace

Budget::Budget(const Settings& settings) noexcept
    : limit_{settings.limit.bytes},
      headroom_{settings.headroom.bytes},
      device_memory_{settings.device_memory},
      page_size_{settings.page_size},
      reach_{settings.device_memory},
      slack_{settings.slack} {}

Bytes Budget::ceiling() const noexcept {
  return std::min({limit(), device_memory_, Record::kLargestSize});
}

void Budget::note_device(Bytes free, Bytes held) noexcept {
  reach_ = free + held;
  raise_to(largest_page_ever_, largest_page());
  looked_at_ = Clock::now();
}

bool Budget::must_look_before(Bytes growth) const noexcept {
  return headroom_ != 0 || growth > kWorthAsking;
}

bool Budget::is_stale() const noexcept {
  return looked_at_ == Clock::time_point{} || Clock::now() > looked_at_ + std::chrono::seconds{1};
}

Bytes Budget::under_limit(Bytes held) const noexcept { return excess(limit(), held + claimed_); }

Bytes Budget::on_device(Bytes held) const noexcept {
  return excess(excess(reach_, headroom_), held + claimed_);
}

Bytes Budget::largest_page() const noexcept {
  // Stranded bytes must not be what makes a program fail, so little room means small pages.
  return std::min(kLargestPage, std::min(ceiling(), excess(reach_, headroom_)) / 1024);
}

Terms Budget::terms(const Stats& stats, Bytes request, Bytes room) const noexcept {
  const Slack::Room slack = slack_.room(stats, request);
  Terms terms{room,
              std::min(room, excess(slack.cheap, claimed_)),
              std::min(room, excess(slack.settling, claimed_)),
              page_size_,
              page_size_,
              page_size_};
  if (page_size_ != 0) return terms;
  // The driver charges by the page, but each gap between live blocks strands about one.
  const Bytes demand = slack_.demand(stats, request);
  terms.small_gap_page = std::bit_floor(slack_.scale_page(demand / 1024));
  terms.page_size = std::min(slack_.scale_page(std::max(demand / 256, 6 * kMiB)), largest_page());
  return terms;
}

}  // namespace millpond::detail
