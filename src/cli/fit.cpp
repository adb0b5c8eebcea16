// Finds the smallest limit under which a trace completes.
#include "cli/fit.hpp"

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "base/text.hpp"
#include "base/units.hpp"
#include "driver/device.hpp"

namespace millpond::cli {
namespace {

using detail::Bytes;

constexpr Bytes kStep = 2 * detail::kMiB;  // The smallest page.

/// Keeps the steps in a temporary file, since a trace may come from a pipe and be very long.
class Spool {
 public:
  Spool() { check(file_ != nullptr); }

  void add(const ReplayStep& step) {
    check(std::fwrite(&step, sizeof(step), 1, file_.get()) == 1);
    last_line_ = step.line;
  }
  void rewind() { check(std::fseek(file_.get(), 0, SEEK_SET) == 0); }
  std::optional<ReplayStep> next(Progress& progress) {
    ReplayStep step;
    if (std::fread(&step, sizeof(step), 1, file_.get()) != 1) {
      check(std::ferror(file_.get()) == 0);
      return std::nullopt;
    }
    progress.tick(step.line, static_cast<double>(step.line) / static_cast<double>(last_line_));
    return step;
  }

 private:
  static void check(bool worked) {
    if (!worked) throw std::system_error{errno, std::generic_category(), "--fit's temporary file"};
  }

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{std::tmpfile(), std::fclose};
  std::uint64_t last_line_ = 0;
};

}  // namespace

Fit fit(detail::TraceReader& trace, const Context& context, const std::string& options, bool verify,
        Progress& progress) {
  Spool spool;
  progress.begin("reading");
  while (const auto event = trace.next()) {
    spool.add({*event, trace.line_number()});
    progress.tick(trace.table().lines());
  }
  const auto attempt = [&](std::optional<Bytes> limit) {
    progress.begin(limit ? "trying a limit of " + detail::format_size(*limit) : "replaying");
    const std::string value = limit ? std::to_string(*limit) : "none";
    // Most of these fail on purpose, which belongs in nobody's log.
    const Pool pool{context,
                    Options::parse(options + ",log=none,trace=none,metrics=none,limit=" + value)};
    spool.rewind();
    return replay([&] { return spool.next(progress); }, pool, verify,
                  limit ? OnFailure::stop : OnFailure::go_on);
  };

  Fit best{std::nullopt, attempt(std::nullopt)};
  if (best.result.failed_allocations != 0) return best;
  const Bytes device = detail::describe_device(context.device()).memory;

  // The answer is usually just above peak live, so stride up from there, and then halve the gap.
  Bytes failing = detail::excess(detail::align_up(best.result.peak_live_bytes, kStep), kStep);
  for (Bytes stride = kStep; best.result.corruption.empty(); stride *= 2) {
    if (best.limit ? *best.limit - failing == kStep : failing >= device) break;
    const Bytes limit =
        failing + (best.limit ? detail::align_down((*best.limit - failing) / 2, kStep) : stride);
    ReplayResult result = attempt(limit);
    if (!result.corruption.empty()) return {std::nullopt, std::move(result)};
    if (result.failed_allocations == 0) {
      best = {limit, std::move(result)};
    } else {
      failing = limit;
    }
  }
  return best;
}

}  // namespace millpond::cli
