// The rules behind a report's advice, each with its threshold.
#include "cli/report/advice.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/report/trend.hpp"
#include "cli/report/words.hpp"

namespace millpond::cli {
namespace {

using detail::excess;
using detail::format_size;
using detail::text;
using Sentences = std::vector<std::string>;

/// The pool's own, which in an old log takes a framework's cap for the option.
std::string advice_in(const Failure& failure) {
  constexpr std::string_view kOption = "Raise limit";
  std::string advice = printable(failure.detail.advice);
  if (!failure.capped || !advice.starts_with(kOption)) return advice;
  return "Raise the framework's cap, such as PyTorch's memory fraction," +
         advice.substr(kOption.size());
}

std::string how_to_name_holders(const Digest& digest) {
  if (digest.torch) return "A history with stacks names the lines that hold it.";
  if (!digest.is_log) return "A log, with the option log=PATH, names the lines that hold it.";
  return text("The option sites=on names the lines that hold it, and so do tags: {}.",
              digest.header.python ? "with millpond.tag(name)" : "millpond::Tag");
}

void advise_on_failures(const Digest& digest, Sentences& advice) {
  if (digest.stats.failed_allocations == 0) return;
  if (digest.greatest_failure && !digest.greatest_failure->detail.advice.empty())
    advice.push_back(advice_in(*digest.greatest_failure));
  const detail::LogPeak& peak = digest.holders;
  const auto start_with = [&](const std::string& holder, Bytes bytes) {
    advice.push_back(text("To make room, start with {}: it held {} of the peak.", holder,
                          percent(bytes, peak.live_bytes)));
  };
  const auto sites = largest(by_site(peak.stacks, *digest.stacks), kListedShares);
  const auto site = std::ranges::find_if(sites, &StackShare::name);
  if (!peak.tags.empty() && !peak.tags.front().name.empty()) {
    start_with(tag_label(peak.tags.front()), peak.tags.front().bytes);
  } else if (site != sites.end()) {
    start_with(site_label(*site, *digest.stacks), site->bytes);
  } else if (!peak.tags.empty()) {
    advice.push_back(text("{} of the peak is untagged. {}",
                          percent(peak.tags.front().bytes, peak.live_bytes),
                          how_to_name_holders(digest)));
  }
}

Bytes peak_with_overflow(const Stats& stats) {
  return stats.peak_held_bytes + stats.peak_overflowed_bytes;
}

void advise_on_overflow(const Digest& digest, Sentences& advice) {
  const std::optional<Bytes> needed = limit_without_overflow(digest.stats);
  if (!needed) return;
  const detail::LogHeader& header = digest.header;
  const Bytes limit = header.limit_bytes.value_or(detail::kUnlimited);
  const Bytes cap = digest.cap.value_or(0);
  const Bytes least = peak_with_overflow(digest.stats);
  std::string remedy;
  if (header.device_bytes != 0 && least > header.device_bytes) {
    remedy =
        text("No limit avoids that: it takes {}, and the device has only {}. Use less at the peak.",
             format_size(least), format_size(header.device_bytes));
  } else if (cap != 0 && cap < least) {
    remedy = text("A framework's cap of {}{} would have avoided that.", format_size(*needed),
                  limit < *needed ? ", and as high a limit," : "");
  } else if (limit < least) {
    remedy = text("The option limit={}MiB would have avoided that.", *needed / detail::kMiB);
  } else {
    remedy = text(
        "No limit was in the way: it takes {}, and other processes, libraries or headroom had the "
        "rest of the device.",
        format_size(least));
  }
  advice.push_back(text("Up to {} overflowed to the host, where kernels are far slower. {}",
                        format_size(digest.stats.peak_overflowed_bytes), remedy));
}

void advise_on_growth(const Digest& digest, Sentences& advice) {
  const Trend trend = trend_of(digest);
  if (trend.verdict == Trend::Verdict::unknown && !digest.is_instant &&
      digest.omissions.gaps == 0 && matters(digest.stats.peak_live_bytes, 0)) {
    advice.push_back(
        text("The job is too short to tell whether live memory keeps rising: it has {}. {}",
             digest.is_one_pass ? "about one step"
                                : counted(trend.looks, digest.is_log ? "sample" : "allocation"),
             digest.is_log ? "Run it for longer, or lower log_interval." : "Record more of it."));
  }
  if (trend.verdict != Trend::Verdict::rising) return;
  std::string culprit = trend.tag ? ", mostly in " + tag_label({*trend.tag}) : "";
  if (!trend.growers.empty() && trend.growers.front().site != 0 &&
      trend.growers.front().rise.bytes() > trend.rise.bytes() / 2) {
    culprit += (trend.tag ? " from " : ", mostly from ") +
               site_label({trend.growers.front().site}, *digest.stacks);
  }
  advice.push_back(text(
      "Live memory keeps rising: its {} went from {} at {} to {} at {}{}. Look for a leak, "
      "or a cache with no bound.",
      trend.by_peak ? "peak" : "floor", format_size(trend.rise.from), when(digest, trend.from_t),
      format_size(trend.rise.to), when(digest, trend.to_t), culprit));
}

void advise_on_leftovers(const Digest& digest, Sentences& advice) {
  if (!digest.finished || digest.left.empty()) return;
  const TagShare& tag = digest.left.front();
  std::string leader = tag_label(tag);
  Bytes bytes = tag.bytes;
  if (tag.name.empty() && !tag.others) {
    const auto sites = largest(by_site(digest.stacks_left, *digest.stacks), 1);
    // A sample of small blocks can stand for more than there is.
    const bool known = !sites.empty() && sites.front().name != 0 && sites.front().bytes <= bytes;
    leader = known ? site_label(sites.front(), *digest.stacks) : "untagged blocks";
    if (known) bytes = sites.front().bytes;
  }
  advice.push_back(
      text("Some memory was never freed, led by {} with {}. That is harmless only "
           "if it is meant to last as long as the pool.",
           leader, format_size(bytes)));
}

void advise_on_overhead(const Digest& digest, Sentences& advice) {
  const detail::LogStats& stats = digest.stats;
  const Bytes overhead = excess(stats.peak_held_bytes, stats.peak_live_bytes);
  if (!matters(overhead, stats.peak_held_bytes)) return;
  const std::size_t before = advice.size();
  const auto blame = [&](Bytes bytes, std::string_view what) {
    if (bytes >= overhead / 3) advice.push_back(text("Up to {} {}", format_size(bytes), what));
  };
  blame(stats.peak_wasted_bytes,
        "went to rounding and alignment. Join tiny blocks into one, or ask for less alignment.");
  blame(stats.peak_pending_bytes,
        "was freed but waiting for another stream. Keep the host from running far ahead of it.");
  blame(stats.peak_pinned_bytes,
        "was pinned by graphs or private pools. Destroy unused graphs, or let them share a "
        "private pool.");
  const std::string& options = digest.header.options;
  const bool pages_stay = options.find("backing=mempool") != std::string::npos ||
                          options.find("backing=direct") != std::string::npos;
  blame(digest.peak_stranded,
        pages_stay ? "was stranded between live blocks. With backing=vmm, free memory can move."
                   : "was stranded on pages shared with live blocks. A smaller page_size, down to "
                     "2MiB, strands less.");
  if (advice.size() != before) return;
  advice.push_back(
      text("The pool held {} more than peak live. If others need that memory, set a "
           "limit: the pool then reuses its cache before it grows.",
           format_size(overhead)));
}

void advise_on_time(const Digest& digest, Sentences& advice) {
  const detail::LogStats& stats = digest.stats;
  const auto seconds = [](std::uint64_t nanoseconds) {
    return static_cast<double>(nanoseconds) / 1e9;
  };
  // The counters run from the pool's start, even if the log's first parts are gone.
  const double noticeable =
      std::max(0.5, (digest.end - (digest.missing_parts != 0 ? 0 : digest.begin)) / 20);
  if (seconds(stats.driver_nanoseconds) > noticeable) {
    advice.push_back(
        text("Creating, moving and releasing pages took {}. A larger page_size, a "
             "higher limit or fewer trims would cut that.",
             duration(seconds(stats.driver_nanoseconds))));
  }
  if (seconds(stats.wait_nanoseconds) > noticeable) {
    advice.push_back(
        text("Allocations waited {} for other streams, which happens only when the "
             "pool is out of room.",
             duration(seconds(stats.wait_nanoseconds))));
  }
  if (stats.allocations >= 10'000 && stats.overflows == 0 && stats.misses > stats.allocations / 5) {
    advice.push_back(
        text("{} of allocations missed their stream's cache. Reuse sizes and streams "
             "where you can.",
             percent(stats.misses, stats.allocations)));
  }
}

void advise_on_host_memory(const Digest& digest, Sentences& advice) {
  const HostStats stats = digest.host_memory.value_or(HostStats{});
  if (stats.failed_allocations == 0 && stats.left_to_driver == 0) return;
  advice.push_back(
      text("The host pool had no room for {}. Its live memory reached {}{}. Keep fewer page-locked "
           "buffers at once{}.",
           counted(stats.failed_allocations + stats.left_to_driver, "request"),
           format_size(stats.peak_live_bytes),
           stats.limit_bytes != 0 ? ", and its limit is " + format_size(stats.limit_bytes) : "",
           stats.limit_bytes != 0 ? ", or raise host_limit if the machine has more" : ""));
}

void advise_on_room(const Digest& digest, Sentences& advice) {
  const detail::LogHeader& header = digest.header;
  const Bytes held = digest.stats.peak_held_bytes;
  if (digest.stats.failed_allocations != 0 || digest.stats.overflows != 0) return;
  if (held == 0 || header.device_bytes == 0) return;
  Bytes room = header.device_bytes;
  std::string_view bound = "device";
  const auto narrow = [&](std::optional<Bytes> bytes, std::string_view name) {
    if (!bytes || *bytes > room) return;
    room = *bytes;
    bound = name;
  };
  narrow(header.limit_bytes, "limit");
  if (digest.cap >= held) narrow(digest.cap, "framework's cap");  // Else it came after the peak.
  advice.push_back(text("The peak took {} of the {}, which leaves {}{}.", percent(held, room),
                        bound, format_size(excess(room, held)),
                        bound == "device" ? ", less what other processes and libraries hold" : ""));
}

}  // namespace

Sentences advice_on(const Digest& digest) {
  Sentences advice;
  advise_on_failures(digest, advice);
  advise_on_overflow(digest, advice);
  advise_on_growth(digest, advice);
  advise_on_leftovers(digest, advice);
  if (digest.is_log) {
    advise_on_overhead(digest, advice);
    advise_on_time(digest, advice);
    advise_on_host_memory(digest, advice);
    advise_on_room(digest, advice);
  } else if (digest.torch && digest.stats.peak_live_bytes != 0) {
    advice.emplace_back(
        "millpond replay --device sim says what millpond would hold for these calls, with no GPU.");
  } else if (digest.stats.peak_live_bytes != 0) {
    advice.emplace_back("millpond replay --fit finds the smallest limit that this trace needs.");
  }
  return advice;
}

std::optional<Bytes> limit_without_overflow(const Stats& stats) {
  if (stats.overflows == 0) return std::nullopt;
  // On the device, the overflowed blocks would have stranded some bytes too.
  const Bytes peak = peak_with_overflow(stats);
  return detail::align_up(peak + peak / 20, 2 * detail::kMiB);
}

std::string describe_overflow(const Digest& digest, const Overflow& overflow) {
  return text("between {} and {}: {}", when(digest, overflow.from_t), when(digest, overflow.to_t),
              counted(overflow.count, "allocation"));
}

std::string describe_failure(const Digest& digest, const Failure& failure) {
  const detail::LogFailure& detail = failure.detail;
  std::string sentence = format_size(detail.request_bytes);
  if (!detail.tag.empty()) sentence += " for " + tag_label({detail.tag});
  sentence += text(", with {} live", format_size(failure.live));
  if (digest.torch) {
    return sentence + text(" and {} reserved: the device had {} free", format_size(failure.held),
                           format_size(detail.device_free_bytes));
  }
  if (!digest.is_log) return sentence;
  sentence += text(" and {} held: ", format_size(failure.held));
  if (failure.capped) return sentence + "the pool was at its framework's cap";
  if (detail.cause == "limit") return sentence + "the pool was at its limit";
  if (detail.cause == "addresses") return sentence + "the pool was out of addresses";
  if (detail.cause == "lease_limit") return sentence + "leases were at their limit";
  if (detail.cause != "device") return sentence + printable(detail.cause, 40);
  return sentence + text("the device had {} free, and others held {}",
                         format_size(detail.device_free_bytes), format_size(detail.foreign_bytes));
}

}  // namespace millpond::cli
