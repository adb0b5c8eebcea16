// The policy on a miss. docs/design.md gives the reason for each rule.
#include "pool/growth.hpp"

#include <algorithm>

namespace millpond::detail {
namespace {

// How far held may exceed peak live before pages move rather than being created. A miss below the
// peak is one that a loop will repeat, so ending it for good is worth more.
constexpr double kSlackAtNewPeak = 0.01;
constexpr double kSlackBelowPeak = 0.028;

// The budget: a move is earned by each page created, and by this many allocations.
constexpr std::uint64_t kAllocationsPerMove = 20;
// Each move past the budget adds to the slack, so a pool that cannot settle grows until it does.
constexpr double kSlackPerMoveOverBudget = 0.00001;

/// The driver charges by the page, but each gap between live blocks strands about one. That must
/// never be what makes a program fail, so a low limit means small pages from the start.
Bytes page_size_for(Bytes request, Bytes demand, Bytes ceiling) {
  const Bytes small_pool = std::min(demand / 128, 8 * kMiB);
  // The largest blocks are the ones that are put together again and again.
  const Bytes large_pool = std::min(demand / (request >= demand / 8 ? 256 : 1024), 64 * kMiB);
  return std::bit_floor(std::min(std::max(small_pool, large_pool), ceiling / 1024));
}

}  // namespace

Terms growth_terms(const Ledger& ledger, const Settings& settings, Bytes request, Bytes room) {
  const Stats& stats = ledger.stats();
  const Bytes demand = std::max(ledger.sure_peak_live(), stats.live_bytes + request);
  const std::uint64_t budget = stats.pages_created + stats.allocations / kAllocationsPerMove;
  const double slack = demand > ledger.sure_peak_live() ? kSlackAtNewPeak : kSlackBelowPeak;
  const double overdraft =
      kSlackPerMoveOverBudget * static_cast<double>(excess(stats.pages_moved, budget));
  const auto room_within = [&](double share) {
    const auto spare = static_cast<Bytes>(static_cast<double>(demand) * std::min(share, 1.0));
    return std::min(room, excess(demand + spare, stats.held_bytes));
  };
  return {room, room_within(slack), room_within(slack + overdraft),
          settings.page_size != 0 ? settings.page_size
                                  : page_size_for(request, demand, settings.ceiling())};
}

}  // namespace millpond::detail
