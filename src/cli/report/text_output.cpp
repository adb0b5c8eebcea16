// A report for a terminal.
#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/report/advice.hpp"
#include "cli/report/notes.hpp"
#include "cli/report/output.hpp"
#include "cli/report/site_text.hpp"
#include "cli/report/words.hpp"

namespace millpond::cli {
namespace {

using detail::format_size;
using detail::text;

constexpr std::size_t kShownTags = 8;
constexpr std::size_t kColumns = 100;

std::string hit_rate(const Digest& digest) {
  const detail::LogStats& stats = digest.stats;
  if (!digest.is_log || stats.allocations == 0) return "-";
  return percent(detail::excess(stats.allocations, stats.misses), stats.allocations);
}

/// Beside a list of sites, "100% untagged" says nothing.
bool sites_say_more(const Digest& digest, const std::vector<TagShare>& tags,
                    const std::vector<StackShare>& stacks) {
  return digest.has_sites() && !stacks.empty() && tags.size() == 1 && tags.front().name.empty();
}

std::string side_by_side(const Digests& digests, const Labels& labels) {
  std::size_t width = 0;
  for (const auto& [digest, label] : labels) width = std::max(width, label.size());
  const auto row = [&](const auto&... cells) {
    return text("{1:<{0}}  {2:>11}  {3:>12}  {4:>11}  {5:>8}  {6:>8}  {7:>11}\n", width, cells...);
  };
  std::string out = row("", "peak live", "at", "peak held", "hit rate", "failures", "live at end");
  for (const Digest* each : digests) {
    const Digest& digest = *each;
    const detail::LogStats& stats = digest.stats;
    out += row(labels.at(each), format_size(stats.peak_live_bytes), when(digest, digest.peak_t),
               digest.is_log || digest.torch ? format_size(stats.peak_held_bytes) : "-",
               hit_rate(digest), stats.failed_allocations,
               digest.has_reading ? format_size(total(digest.left)) : "-");
  }
  return out;
}

std::string heading(const Digest& digest, const std::string& label) {
  const detail::LogHeader& header = digest.header;
  const std::string length = digest.has_clock ? ", " + span_of(digest) : "";
  if (!digest.is_log)
    return text("== {}: a {} of device {}{}\n", label, digest.torch ? "PyTorch snapshot" : "trace",
                header.device, length);
  return text("== {}: {}, pid {}{}, started {}{}\n   device {}{}: {}, {}; {}\n", label,
              printable(header.program), header.pid,
              header.host.empty() ? "" : " on " + printable(header.host, 64),
              printable(header.started), length, header.device,
              header.device_uuid.empty() ? "" : text(" ({})", printable(header.device_uuid, 64)),
              printable(header.device_name), format_size(header.device_bytes), bounds_of(digest));
}

std::string level_titles() { return text("{:<11}{:>12}{:>12}\n", "", "at most", "at the end"); }

std::string level(const char* name, Bytes most, Bytes last) {
  return text("{:<11}{:>12}{:>12}\n", name, format_size(most), format_size(last));
}

std::string figures(const Digest& digest) {
  const detail::LogStats& stats = digest.stats;
  std::string out = text("\npeak live    {} at {}\n", format_size(stats.peak_live_bytes),
                         when(digest, digest.peak_t));
  const std::string over =
      percent(detail::excess(stats.peak_held_bytes, stats.peak_live_bytes), stats.peak_live_bytes);
  if (digest.torch)
    out += text("reserved     {} at most, {} over peak live\n", format_size(stats.peak_held_bytes),
                over);
  if (!digest.is_log) {
    return out +
           text("allocations  {} served, {} failed\n", stats.allocations, stats.failed_allocations);
  }
  out += text("peak held    {}, {} over peak live\n", format_size(stats.peak_held_bytes), over);
  if (!digest.has_reading) return out;
  out += text("allocations  {} served, {} failed; hit rate {}\n", stats.allocations,
              stats.failed_allocations, hit_rate(digest));
  out += text("pages        {} created, {} moved, {} released, in {}\n", stats.pages_created,
              stats.pages_moved, stats.pages_released,
              duration(static_cast<double>(stats.driver_nanoseconds) / 1e9));
  if (stats.waits != 0) {
    out += text("waits        {} for other streams, in {}\n", stats.waits,
                duration(static_cast<double>(stats.wait_nanoseconds) / 1e9));
  }
  return out + '\n' + level_titles() +
         level("wasted", stats.peak_wasted_bytes, stats.wasted_bytes) +
         level("pending", stats.peak_pending_bytes, stats.pending_bytes) +
         level("pinned", stats.peak_pinned_bytes, stats.pinned_bytes) +
         level("cached", stats.peak_cached_bytes, stats.cached_bytes) +
         level("  stranded", digest.peak_stranded, stats.stranded_bytes);
}

std::string off_device(const Digest& digest) {
  const Stats& stats = digest.stats;
  std::string out;
  if (stats.peak_paused_bytes != 0)
    out += level("paused", stats.peak_paused_bytes, stats.paused_bytes);
  if (stats.peak_overflowed_bytes != 0)
    out += level("overflowed", stats.peak_overflowed_bytes, stats.overflowed_bytes);
  return out.empty() ? out : "\nOff the device, and in neither live nor held\n" + out;
}

std::string host_memory(const Digest& digest) {
  if (!digest.host_memory) return {};
  const HostStats& stats = *digest.host_memory;
  return text(
             "\nPage-locked host memory of the process, with {}\n",
             stats.limit_bytes != 0 ? "a limit of " + format_size(stats.limit_bytes) : "no limit") +
         level_titles() + level("live", stats.peak_live_bytes, stats.live_bytes) +
         level("held", stats.peak_held_bytes, stats.held_bytes) +
         text("allocations  {} served, {} failed, {} left to the driver\n", stats.allocations,
              stats.failed_allocations, stats.left_to_driver);
}

std::string holders(const Digest& digest) {
  const detail::LogPeak& peak = digest.holders;
  if (peak.tags.empty() || sites_say_more(digest, peak.tags, peak.stacks)) return {};
  std::string out = peak.live_bytes == digest.stats.peak_live_bytes
                        ? "\nWho held the peak\n"
                        : text("\nWho held {} at {}, the most that the log breaks down\n",
                               format_size(peak.live_bytes), when(digest, peak.t));
  for (const TagShare& share : largest(peak.tags, kShownTags)) {
    out += text("{:>13}{:>8}  {}\n", format_size(share.bytes),
                percent(share.bytes, peak.live_bytes), tag_label(share));
  }
  return out;
}

std::string failures(const Digest& digest) {
  if (digest.failures.empty()) return {};
  std::string out = "\nFailures";
  if (digest.stats.failed_allocations > digest.failures.size()) {
    out += text(" ({} of {})", digest.failures.size(), digest.stats.failed_allocations);
  }
  for (const Failure& failure : digest.failures) {
    out += text("\n  at {}: {}", when(digest, failure.t), describe_failure(digest, failure));
  }
  return out + '\n';
}

std::string overflows(const Digest& digest) {
  if (digest.overflows.empty()) return {};
  std::uint64_t listed = 0;
  std::string lines;
  for (const Overflow& overflow : digest.overflows) {
    listed += overflow.count;
    lines += text("  {}\n", describe_overflow(digest, overflow));
  }
  const std::uint64_t all = digest.stats.overflows;
  return text("\nOverflows to the host{}\n{}", listed < all ? text(" ({} of {})", listed, all) : "",
              lines);
}

std::string left_over(const Digest& digest) {
  if (digest.left.empty())
    return digest.finished && digest.aside() == 0 ? "\nEverything was freed.\n" : "";
  std::string out = text("\n{}: {}\n", digest.finished ? "Never freed" : "Live at the end",
                         format_size(total(digest.left)));
  if (sites_say_more(digest, digest.left, digest.stacks_left)) return out;
  for (const TagShare& share : largest(digest.left, kShownTags)) {
    out += text("{:>13}  {}, in {}\n", format_size(share.bytes), tag_label(share),
                counted(share.blocks, "block"));
  }
  return out;
}

std::string bullets(const char* title, const std::vector<std::string>& sentences) {
  std::string out = sentences.empty() ? "" : text("\n{}\n", title);
  for (std::string_view rest : sentences) {
    for (const char* lead = "  - "; !rest.empty(); lead = "    ") {
      const std::size_t end =
          rest.size() > kColumns - 4 ? rest.rfind(' ', kColumns - 4) : rest.size();
      out += text("{}{}\n", lead, rest.substr(0, end));
      rest = end < rest.size() ? rest.substr(end + 1) : "";
    }
  }
  return out;
}

}  // namespace

std::string to_text(const Digests& digests) {
  const Labels labels = labels_of(digests);
  std::string out = digests.size() > 1 ? side_by_side(digests, labels) : "";
  for (const Digest* digest : digests) {
    out += (out.empty() ? "" : "\n") + heading(*digest, labels.at(digest)) + figures(*digest) +
           off_device(*digest) + host_memory(*digest) + holders(*digest) + sites_at_peak(*digest) +
           sites_that_grew(*digest) + failures(*digest) + overflows(*digest) + left_over(*digest) +
           sites_left(*digest) + bullets("Advice", advice_on(*digest)) +
           bullets("Notes", notes_on(*digest));
  }
  return out;
}

std::string status_of(const Digest& digest, const std::string& label) {
  const auto& levels = digest.levels.buckets();
  const Moment now = levels.empty() ? Moment{} : levels.back().last;
  return text("{}: live {}, held {}, peak live {}, {}", label, format_size(now.live),
              format_size(now.held), format_size(digest.stats.peak_live_bytes),
              counted(digest.stats.failed_allocations, "failure"));
}

}  // namespace millpond::cli
