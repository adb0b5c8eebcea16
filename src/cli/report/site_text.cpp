// Lists the sites at the peak, those that grew, and those that were left.
#include "cli/report/site_text.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/report/trend.hpp"
#include "cli/report/words.hpp"

namespace millpond::cli {
namespace {

using detail::format_size;
using detail::text;

constexpr std::size_t kShownSites = 8;
constexpr std::size_t kShownCallees = 3;

/// One line of the user's can be a whole training loop, so a large site is broken down by the
/// library's frames that did the allocating.
std::string callees_of(const StackShare& site, const Digest& digest) {
  const StackTable& table = *digest.stacks;
  std::vector<StackShare> stacks = digest.holders.stacks;
  std::erase_if(stacks, [&](const StackShare& each) {
    const auto& frames = table.stack(each.name).frames;
    return each.others || table.site_of(each.name) != site.name || frames.empty() ||
           frames.front() == table.site(site.name).frame;
  });
  const auto innermost = [&](StackTable::Id stack) { return table.stack(stack).frames.front(); };
  std::string out;
  for (const StackShare& callee : largest(regrouped(std::move(stacks), innermost), kShownCallees)) {
    if (callee.others || callee.bytes < site.bytes / 10) continue;
    out += text("{:25}{} by {}\n", "", format_size(callee.bytes),
                frame_label(table.frame(callee.name)));
  }
  return out;
}

}  // namespace

std::string sites_at_peak(const Digest& digest) {
  const detail::LogPeak& peak = digest.holders;
  if (!digest.has_sites() || peak.stacks.empty()) return {};
  std::string out = peak.live_bytes == digest.stats.peak_live_bytes
                        ? "\nSites at the peak\n"
                        : text("\nSites at {}\n", when(digest, peak.t));
  // Samples can add up to more than there is.
  const Bytes whole = std::max(peak.live_bytes, total(peak.stacks));
  for (const StackShare& site : largest(by_site(peak.stacks, *digest.stacks), kShownSites)) {
    out += text("{:>13}{:>8}  {}\n", format_size(site.bytes), percent(site.bytes, whole),
                site_label(site, *digest.stacks));
    if (!site.others && site.bytes >= whole / 5) out += callees_of(site, digest);
  }
  return out;
}

std::string sites_that_grew(const Digest& digest) {
  if (!digest.has_sites()) return {};
  std::vector<Trend::Grower> growers = trend_of(digest).growers;
  growers.resize(std::min(growers.size(), kShownSites));
  std::string out = growers.empty() ? "" : "\nSites that grew\n";
  for (const auto& [site, rise] : growers) {
    out += text("{:>13}  {}, from {} to {}\n", '+' + format_size(rise.bytes()),
                site_label({site}, *digest.stacks), format_size(rise.from), format_size(rise.to));
  }
  return out;
}

std::string sites_left(const Digest& digest) {
  const auto sites = largest(by_site(digest.stacks_left, *digest.stacks), kShownSites);
  if (!digest.has_sites() || sites.empty()) return {};
  std::string out = digest.finished ? "\nSites never freed\n" : "\nSites live at the end\n";
  for (const StackShare& site : sites) {
    out += text("{:>13}  {}, {}\n", format_size(site.bytes), site_label(site, *digest.stacks),
                counted(site.blocks, "block"));
  }
  return out;
}

}  // namespace millpond::cli
