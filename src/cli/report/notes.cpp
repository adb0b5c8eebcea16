// The notes on a log, a trace and a snapshot.
#include "cli/report/notes.hpp"

#include "base/text.hpp"
#include "base/units.hpp"
#include "cli/report/words.hpp"

namespace millpond::cli {
namespace {

using detail::format_size;
using detail::text;

struct Notes {
  std::vector<std::string> sentences;

  void operator()(bool applies, std::string sentence) {
    if (applies) sentences.push_back(std::move(sentence));
  }
};

void note_log(const Digest& digest, Notes& note) {
  note(!digest.finished && !digest.is_instant,
       "The log has no summary: the process was killed, or is still running.");
  note(!digest.has_reading, "It has no sample either, so tags and counters are unknown.");
  note(
      digest.aside() != 0,
      text(
          "At the end {} was paused or overflowed, which is not freed but is under no tag or site.",
          format_size(digest.aside())));
  note(digest.missing_parts != 0,
       text("The history lacks {} of the rotated log.", counted(digest.missing_parts, "part")));
  note(digest.snapshot && !digest.snapshot->is_whole(), "The last snapshot is incomplete.");
  const std::uint64_t omitted = digest.snapshot ? digest.snapshot->promised.omitted_blocks : 0;
  note(omitted != 0,
       text("The last snapshot leaves out its smallest {}, which the map shows as free.",
            counted(omitted, "block")));
  const Bytes placed = total(digest.holders.stacks);
  const auto [less, more] = std::minmax(placed, digest.holders.live_bytes);
  note(digest.has_sites() && more - less > more / 100,
       text("The sites at the peak add up to {}: blocks under 1 MiB are sampled, so their sites' "
            "figures are estimates.",
            format_size(placed)));
  const Bytes least = digest.least_peak_live;
  note(
      least != 0 && digest.stats.peak_live_bytes > least + least / 100,
      text("Peak live and its holders add up the peaks of several streams, which may not have come "
           "at once: it was at least {}. A trace has the exact figure.",
           format_size(least)));
}

void note_trace(const Digest& digest, Notes& note) {
  const detail::TraceOmissions& omitted = digest.omissions;
  note(true,
       "A trace records calls alone, so it has no held, cached or wasted bytes and no hit rate. "
       "millpond replay measures those.");
  note(omitted.gaps != 0,
       text("The trace has {}, where {} dropped because it was read too slowly. The peak and what "
            "is live at the end may be too high or too low. A trace to a regular file is complete.",
            counted(omitted.gaps, "gap"),
            counted(omitted.dropped_rows, "row") + (omitted.dropped_rows == 1 ? " was" : " were")));
  note(omitted.unmatched_frees != 0 && omitted.gaps == 0,
       text("The trace began mid-run: it has {} with no allocation, so live bytes are understated.",
            counted(omitted.unmatched_frees, "free")));
  note(omitted.foreign_lines != 0,
       text("Skipped {} of other output among the rows, the first on line {}.",
            counted(omitted.foreign_lines, "line"), omitted.first_foreign_line));
  note(!digest.has_clock, "The trace has no times as HH:MM:SS, so line numbers stand in for them.");
  note(digest.unread_times != 0,
       text("The time is not HH:MM:SS in {}; that of the row before stands in.",
            counted(digest.unread_times, "row")));
}

void note_snapshot(const Digest& digest, const detail::TorchFigures& torch, Notes& note) {
  note(torch.entries == 0,
       "The snapshot has no history, so its peak is only what was live when it was taken. "
       "torch.cuda.memory._record_memory_history() records one.");
  note(torch.entries != 0 && torch.earlier_blocks != 0,
       text("The history began late, with {} live in {}. They are counted, but an earlier peak is "
            "not, and one that was freed has no stack.",
            format_size(torch.earlier_live), counted(torch.earlier_blocks, "block")));
  note(digest.omissions.unmatched_frees != 0,
       text("The history lacks the allocation for {}, so live bytes are understated.",
            counted(digest.omissions.unmatched_frees, "free")));
  note(torch.entries != 0 && !digest.has_sites(), "The history was recorded without stacks.");
  note(torch.entries != 0 && !digest.has_clock,
       "The history has no times, so the numbers of its entries stand in for them.");
}

}  // namespace

std::vector<std::string> notes_on(const Digest& digest) {
  Notes note;
  if (digest.torch) {
    note_snapshot(digest, *digest.torch, note);
  } else {
    (digest.is_log ? note_log : note_trace)(digest, note);
  }
  note(digest.omissions.cut_off, "The last line is cut off, and was skipped.");
  return std::move(note.sentences);
}

}  // namespace millpond::cli
