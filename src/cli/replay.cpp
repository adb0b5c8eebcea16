// Serves a trace from a pool.
#include "cli/replay.hpp"

#include <optional>
#include <vector>

#include "base/text.hpp"
#include "cli/patterns.hpp"
#include "driver/context.hpp"

namespace millpond::cli {
namespace {

class Replayer {
 public:
  Replayer(const Pool& pool, bool verify)
      : pool_{pool}, context_{pool.context()}, scope_{context_.native_handle()} {
    if (verify) patterns_.emplace(context_);
  }

  void play(const detail::TraceEvent& event, std::uint64_t line) {
    while (streams_.size() <= event.stream) streams_.emplace_back(context_);
    if (slots_.size() <= event.slot) slots_.resize(std::size_t{event.slot} + 1);
    if (event.is_free) {
      if (slots_[event.slot].block) ++result_.frees;
      free(slots_[event.slot], event.stream);
    } else {
      allocate(event, line);
    }
  }

  [[nodiscard]] bool has_failed() const { return result_.failed_allocations != 0; }

  ReplayResult finish() {
    result_.options = to_string(pool_.options());
    result_.stats = pool_.stats();
    result_.streams = streams_.size();
    for (Slot& slot : slots_) free(slot, slot.stream);
    for (const Stream& stream : streams_) stream.synchronize();
    if (const std::uint32_t line = patterns_ ? patterns_->take_mismatch() : 0; line != 0) {
      result_.corruption = detail::text("the block allocated on line {} was overwritten", line);
    }
    return result_;
  }

 private:
  struct Slot {
    Block block;
    std::uint32_t pattern = 0;
    std::uint16_t stream = 0;
  };

  void allocate(const detail::TraceEvent& event, std::uint64_t line) {
    ++result_.allocations;
    const Stream& stream = streams_[event.stream];
    Slot& slot = slots_[event.slot];
    const Alignment alignment{std::size_t{1} << event.alignment_log2};
    try {
      // The line number is a pattern that no other block has, and it names the block.
      slot = {pool_.allocate(event.size, stream, alignment), static_cast<std::uint32_t>(line),
              event.stream};
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory && error.code() != ErrorCode::invalid_value) {
        throw;
      }
      if (result_.failed_allocations++ == 0) {
        result_.first_failure = detail::text("line {}: {}", line, error.what());
      }
      return;
    }
    live_ += event.size;
    result_.peak_live_bytes = std::max(result_.peak_live_bytes, live_);
    if (patterns_) {
      patterns_->fill(slot.block.device_ptr(), event.size, slot.pattern, stream.native_handle());
    }
  }

  void free(Slot& slot, std::uint16_t stream) {
    if (!slot.block) return;
    if (patterns_) {
      patterns_->check(slot.block.device_ptr(), slot.block.size(), slot.pattern,
                       streams_[slot.stream].native_handle());
    }
    pool_.deallocate(slot.block, streams_[stream]);
    live_ -= slot.block.size();
    slot = {};
  }

  Pool pool_;
  Context context_;
  detail::ContextScope scope_;
  std::optional<Patterns> patterns_;
  std::vector<Stream> streams_;
  std::vector<Slot> slots_;
  std::uint64_t live_ = 0;
  ReplayResult result_;
};

}  // namespace

ReplayResult replay(const std::function<std::optional<ReplayStep>()>& next, const Pool& pool,
                    bool verify, OnFailure on_failure) {
  Replayer replayer{pool, verify};
  while (const auto step = next()) {
    replayer.play(step->event, step->line);
    if (on_failure == OnFailure::stop && replayer.has_failed()) break;
  }
  return replayer.finish();
}

ReplayResult replay(detail::TraceReader& trace, const Pool& pool, bool verify, Progress* progress) {
  const auto next = [&]() -> std::optional<ReplayStep> {
    const auto event = trace.next();
    if (!event) return std::nullopt;
    if (progress != nullptr) progress->tick(trace.table().lines());
    return ReplayStep{*event, trace.line_number()};
  };
  return replay(next, pool, verify, OnFailure::go_on);
}

}  // namespace millpond::cli
