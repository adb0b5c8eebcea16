// Compares the fifths of a job.
#include "cli/report/trend.hpp"

#include <array>
#include <span>

namespace millpond::cli {
namespace {

using Stretch = Course::Stretch;
using Stretches = std::span<const Stretch>;
using Verdict = Trend::Verdict;
/// The first fifth is warm-up, and is not among them.
using Fifths = std::array<Stretch, 4>;

// Samples fall anywhere in a job's steps. With this many, the lowest in a fifth is near a trough.
constexpr std::uint64_t kManyLooks = 50;
// With fewer than this, it can be so far from one that a leak is lost among the steps.
constexpr std::uint64_t kFewLooks = 20;
// With this many, a leak that matters shows in the floors.
constexpr std::uint64_t kPlentyOfLooks = 1000;
// This many rarely come in order by chance.
constexpr std::size_t kLongRun = 8;

std::uint64_t looks_in(Stretches stretches) {
  std::uint64_t count = 0;
  for (const Stretch& stretch : stretches) count += stretch.count;
  return count;
}

/// A job that ends frees what it leaked.
Stretches without_clean_up(Stretches all) {
  std::size_t size = all.size();
  const auto cleans_up = [](const Stretch& before, const Stretch& last) {
    return last.floor < before.floor ||
           (last.floor == before.floor && last.allocations == before.allocations);
  };
  while (size > all.size() - all.size() / 4 && cleans_up(all[size - 2], all[size - 1])) --size;
  return all.first(size);
}

/// By allocations, loading a model is a short part of a job, however long it takes.
std::optional<Fifths> split(Stretches stretches, bool by_allocations) {
  if (stretches.empty()) return std::nullopt;
  const auto place = [&](std::size_t index) {
    return static_cast<double>(
        by_allocations ? detail::excess(stretches[index].allocations, stretches[0].allocations)
                       : index);
  };
  const double length = std::max(place(stretches.size() - 1), 1.0);
  Fifths fifths;
  for (std::size_t index = 0; index < stretches.size(); ++index) {
    const auto fifth = static_cast<std::size_t>(std::min(5 * place(index) / length, 4.0));
    const Stretch& next = stretches[index];
    if (fifth != 0) fifths[fifth - 1].extend(next, next.tags, next.sites);
  }
  if (std::ranges::count(fifths, 0U, &Stretch::count) != 0) return std::nullopt;
  return fifths;
}

/// Empty unless every fifth has its part in it.
template <typename Level>
Rise steady_rise(const Fifths& fifths, Level level) {
  const Rise rise{std::invoke(level, fifths.front()), std::invoke(level, fifths.back())};
  for (std::size_t index = 1; index < fifths.size(); ++index) {
    const Rise step{std::invoke(level, fifths[index - 1]), std::invoke(level, fifths[index])};
    if (step.bytes() < rise.bytes() / 8) return {};
  }
  return rise;
}

bool never_falls(Stretches stretches, Bytes noise) {
  const auto falls = [&](const Stretch& a, const Stretch& b) {
    return detail::excess(a.floor, b.floor) > noise;
  };
  stretches = stretches.subspan(stretches.size() / 5);
  return stretches.size() >= kLongRun - 1 &&
         std::ranges::adjacent_find(stretches, falls) == stretches.end();
}

/// Of the least-squares line through the floors, from end to end.
Bytes fitted_rise(Stretches stretches) {
  const auto count = static_cast<double>(stretches.size());
  double moment = 0;
  for (double place = (1 - count) / 2; const Stretch& stretch : stretches)
    moment += place++ * static_cast<double>(stretch.floor);
  return static_cast<Bytes>(std::max(12 * moment / (count * count - 1), 0.0));
}

/// Whether the samples rise on the whole, but scatter too much to show a leak from a single step.
bool may_hide_a_leak(Stretches stretches, const Fifths& fifths, Bytes peak) {
  while (looks_in(stretches) > looks_in(fifths)) stretches = stretches.subspan(1);  // Warm-up.
  const Bytes rise =
      std::max(fitted_rise(stretches), Rise{fifths.front().floor, fifths.back().floor}.bytes());
  Bytes falls = 0;
  for (std::size_t index = 1; index < stretches.size(); ++index)
    falls += detail::excess(stretches[index - 1].floor, stretches[index].floor);
  return matters(rise, peak) && falls > rise;
}

void name_culprits(const Fifths& fifths, Bytes peak, Trend& trend) {
  // Tags and sites leave out what is paused, so this much of any one's rise may be a resume's.
  const Bytes resumed = detail::excess(fifths.front().most_paused, fifths.back().most_paused);
  for (const TagShare& share : fifths.back().tags) {
    const Rise rise{bytes_of(share.name, fifths.front().tags), share.bytes};
    if (!share.name.empty() && rise.bytes() > resumed + trend.rise.bytes() / 2)
      trend.tag = share.name;
  }
  for (const StackShare& share : fifths.back().sites) {
    const Rise rise = steady_rise(
        fifths, [&](const Stretch& fifth) { return bytes_of(share.name, fifth.sites); });
    // Small blocks are sampled, and each sample counts as 1 MiB.
    if (rise.bytes() >= resumed + std::max(4 * detail::kMiB, peak / 1000))
      trend.growers.push_back({share.name, rise});
  }
  std::ranges::sort(trend.growers, std::greater{}, [](const Trend::Grower& each) {
    return std::pair{each.rise.bytes(), each.site};
  });
}

Trend judge(Stretches stretches, const Fifths& fifths, const Digest& digest) {
  const Stats& stats = digest.stats;
  const Bytes peak = stats.peak_live_bytes;
  const std::uint64_t looks = looks_in(stretches);
  const Rise floors{fifths.front().floor, fifths.back().floor};
  const Rise peaks = steady_rise(fifths, &Stretch::peak);
  const bool floors_are_higher = matters(floors.bytes(), peak);
  const bool floors_rise = floors_are_higher && steady_rise(fifths, &Stretch::floor).bytes() != 0;
  const bool peaks_rise = matters(peaks.bytes(), peak);
  Trend trend{.verdict = Verdict::steady,
              .rise = floors,
              .from_t = fifths.front().floor_t,
              .to_t = fifths.back().floor_t};
  // A peak is exact, but a floor is only as near a trough as some sample fell.
  if ((peaks_rise && floors_are_higher) ||
      (floors_rise && (looks >= kManyLooks || never_falls(stretches, floors.bytes() / 8)))) {
    trend.verdict = Verdict::rising;
  } else if (peaks_rise && looks < kFewLooks &&
             stats.peak_paused_bytes == 0) {  // A resume lifts the peak.
    trend.verdict = Verdict::rising;
    trend.by_peak = true;
    trend.rise = peaks;
  } else if (((peaks_rise || floors_are_higher) && looks < kManyLooks) ||
             (digest.is_log && looks < kPlentyOfLooks &&
              may_hide_a_leak(stretches, fifths, peak))) {
    trend.verdict = Verdict::unknown;
  }
  if (trend.verdict == Verdict::rising || looks >= kManyLooks) name_culprits(fifths, peak, trend);
  return trend;
}

Trend trend_over(Stretches stretches, const Digest& digest) {
  if (const auto fifths = split(stretches, true)) return judge(stretches, *fifths, digest);
  const auto fifths = split(stretches, false);
  if (!fifths) return {};
  // Its allocations came in a burst. What rose beside that may have been the job's start.
  const Trend trend = judge(stretches, *fifths, digest);
  const bool counted = stretches.back().allocations != stretches.front().allocations;
  return counted && trend.verdict == Verdict::rising ? Trend{} : trend;
}

}  // namespace

Trend trend_of(const Digest& digest) {
  // A free that was lost looks like a leak, and so do the activations of one forward pass.
  if (digest.omissions.gaps != 0 || digest.is_one_pass) return {};
  const Stretches all{digest.course.stretches()};
  // A program's first few allocations rise as a leak's do.
  if (!digest.is_log && looks_in(all) < kManyLooks) return {.looks = looks_in(all)};
  const Stretches course = without_clean_up(all);
  Trend trend = trend_over(course, digest);
  // A leak may begin late.
  const Stretches late = course.subspan(course.size() / 2);
  if (trend.verdict != Verdict::rising && looks_in(late) >= kManyLooks) {
    Trend lately = trend_over(late, digest);
    if (lately.verdict == Verdict::rising) trend = std::move(lately);
  }
  trend.looks = looks_in(all);
  return trend;
}

}  // namespace millpond::cli
