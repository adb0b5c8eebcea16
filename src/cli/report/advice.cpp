// The rules behind a report's advice. docs/command.md lists their thresholds.
#include "cli/report/advice.hpp"

#include <span>

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/report/words.hpp"

namespace millpond::cli {
namespace {

using detail::excess;
using detail::format_size;
using detail::text;
using Sentences = std::vector<std::string>;

/// A tenth of the whole, and enough to be worth anyone's time.
bool matters(Bytes part, Bytes whole) { return part >= 32 * detail::kMiB && part >= whole / 10; }

Bytes bytes_of(const std::string& name, const Moment& moment) {
  for (const TagShare& share : moment.tags) {
    if (!share.others && share.name == name) return share.bytes;
  }
  return 0;
}

void advise_on_failures(const Digest& digest, Sentences& advice) {
  if (digest.stats.failed_allocations == 0) return;
  if (!digest.failures.empty() && !digest.failures.back().detail.advice.empty()) {
    advice.push_back(printable(digest.failures.back().detail.advice));
  }
  const std::vector<TagShare>& tags = digest.holders.tags;
  if (tags.empty()) return;
  const std::string share = percent(tags.front().bytes, digest.holders.live_bytes);
  advice.push_back(
      tags.front().name.empty()
          ? text("{} of the peak is untagged. Name it with millpond::Tag to see who holds it.",
                 share)
          : text("To make room, start with {}: it held {} of the peak.", tag_label(tags.front()),
                 share));
}

/// A leak lifts the troughs. The first fifth of the job is warm-up, and is not compared.
void advise_on_growth(const Digest& digest, Sentences& advice) {
  const std::span buckets{digest.readings.buckets()};
  const std::size_t fifth = buckets.size() / 5;
  if (fifth < 4) return;
  std::array<const History::Bucket*, 4> floors{};
  for (std::size_t index = 0; index < floors.size(); ++index) {
    // The very last bucket is left out: it may hold the job's clean-up.
    const auto part = buckets.subspan(buckets.size() - 1 - (4 - index) * fifth, fifth);
    floors[index] = &*std::min_element(part.begin(), part.end(), [](const auto& a, const auto& b) {
      return a.least_live < b.least_live;
    });
  }
  const Moment& first = floors.front()->top;
  const Moment& last = floors.back()->top;
  const Bytes rise = excess(floors.back()->least_live, floors.front()->least_live);
  if (!matters(rise, digest.stats.peak_live_bytes)) return;
  for (std::size_t index = 1; index < floors.size(); ++index) {
    if (excess(floors[index]->least_live, floors[index - 1]->least_live) < rise / 8) return;
  }
  std::string culprit;
  for (const TagShare& share : last.tags) {
    if (share.name.empty() || excess(share.bytes, bytes_of(share.name, first)) <= rise / 2)
      continue;
    culprit = ", mostly in " + tag_label(share);
  }
  advice.push_back(
      text("Live memory keeps rising: its floor went from {} at {} to {} at {}{}. Look for a leak, "
           "or a cache with no bound.",
           format_size(floors.front()->least_live), when(digest, first.t),
           format_size(floors.back()->least_live), when(digest, last.t), culprit));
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
  blame(digest.peak_stranded,
        "was stranded on pages shared with live blocks. A smaller page_size, down to 2MiB, "
        "strands less.");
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
  if (stats.allocations >= 10'000 && stats.misses > stats.allocations / 5) {
    advice.push_back(
        text("{} of allocations missed their stream's cache. Reuse sizes and streams "
             "where you can.",
             percent(stats.misses, stats.allocations)));
  }
}

void advise_on_room(const Digest& digest, Sentences& advice) {
  const detail::LogHeader& header = digest.header;
  const Bytes held = digest.stats.peak_held_bytes;
  if (digest.stats.failed_allocations != 0 || held == 0 || header.device_bytes == 0) return;
  const bool limited = header.limit_bytes.value_or(detail::kUnlimited) <= header.device_bytes;
  const Bytes room = limited ? header.limit_bytes.value_or(0) : header.device_bytes;
  advice.push_back(text("The peak took {} of the {}, which leaves {}{}.", percent(held, room),
                        limited ? "limit" : "device", format_size(excess(room, held)),
                        limited ? "" : ", less what other processes and libraries hold"));
}

}  // namespace

Sentences advice_on(const Digest& digest) {
  Sentences advice;
  advise_on_failures(digest, advice);
  advise_on_growth(digest, advice);
  if (digest.finished && !digest.left.empty()) {
    const TagShare& top = digest.left.front();
    advice.push_back(
        text("Some memory was never freed, led by {} with {}. That is harmless only "
             "if it is meant to last as long as the pool.",
             top.name.empty() && !top.others ? "untagged blocks" : tag_label(top),
             format_size(top.bytes)));
  }
  if (digest.is_log) {
    advise_on_overhead(digest, advice);
    advise_on_time(digest, advice);
    advise_on_room(digest, advice);
  } else if (digest.stats.peak_live_bytes != 0) {
    advice.emplace_back("millpond replay --fit finds the smallest limit that this trace needs.");
  }
  return advice;
}

Sentences notes_on(const Digest& digest) {
  Sentences notes;
  const auto note = [&](bool applies, std::string sentence) {
    if (applies) notes.push_back(std::move(sentence));
  };
  note(!digest.is_log,
       "A trace records calls alone, so it has no held, cached or wasted bytes and no hit rate. "
       "millpond replay measures those.");
  note(digest.is_log && !digest.finished,
       "The log has no summary: the process was killed, or is still running.");
  note(!digest.has_reading, "It has no sample either, so tags and counters are unknown.");
  note(digest.cut_off, "The last line is cut off, and was skipped.");
  note(digest.missing_parts != 0,
       text("The history lacks {} of the rotated log.", counted(digest.missing_parts, "part")));
  note(digest.unmatched_frees != 0,
       text("The trace began mid-run: it has {} with no allocation, so live bytes are understated.",
            counted(digest.unmatched_frees, "free")));
  note(!digest.has_clock, "The trace has no times as HH:MM:SS, so line numbers stand in for them.");
  note(digest.unread_times != 0, text("The time is not HH:MM:SS in {}; that of the row before "
                                      "stands in.",
                                      counted(digest.unread_times, "row")));
  note(digest.snapshot && !digest.snapshot->is_whole(), "The last snapshot is incomplete.");
  const std::uint64_t omitted = digest.snapshot ? digest.snapshot->promised.omitted_blocks : 0;
  note(omitted != 0,
       text("The last snapshot leaves out its smallest {}, which the map shows as free.",
            counted(omitted, "block")));
  const Bytes least = digest.least_peak_live;
  note(
      least != 0 && digest.stats.peak_live_bytes > least + least / 100,
      text("Peak live and its holders add up the peaks of several streams, which may not have come "
           "at once: it was at least {}. A trace has the exact figure.",
           format_size(least)));
  return notes;
}

std::string describe_failure(const Digest& digest, const Failure& failure) {
  const detail::LogFailure& detail = failure.detail;
  std::string sentence = format_size(detail.request_bytes);
  if (!detail.tag.empty()) sentence += " for " + tag_label({detail.tag});
  sentence += text(", with {} live", format_size(failure.live));
  if (!digest.is_log) return sentence;
  sentence += text(" and {} held: ", format_size(failure.held));
  if (detail.cause == "limit") return sentence + "the pool was at its limit";
  if (detail.cause == "addresses") return sentence + "the pool was out of addresses";
  if (detail.cause == "lease_limit") return sentence + "leases were at their limit";
  if (detail.cause != "device") return sentence + printable(detail.cause, 40);
  return sentence + text("the device had {} free, and others held {}",
                         format_size(detail.device_free_bytes), format_size(detail.foreign_bytes));
}

}  // namespace millpond::cli
