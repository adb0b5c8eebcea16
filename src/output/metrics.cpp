// A text file for Prometheus.
#include "output/metrics.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <span>
#include <system_error>
#include <utility>

#include "base/messages.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "output/escapes.hpp"
#include "output/file_claim.hpp"

namespace millpond::detail {
namespace {

// Each label's value is a series that Prometheus must keep.
constexpr std::size_t kMostSeries = 64;
constexpr std::string_view kHistogram = "allocation_size_bytes";
constexpr const char* kUpdated = "updated_timestamp_seconds";
constexpr auto kBetweenRefreshes = std::chrono::milliseconds{500};

std::string label(std::string_view name, std::string_view value) {
  return text(R"(,{}="{}")", name, label_value(value));
}

const char* type_of(std::string_view family) {
  if (family == kHistogram) return "histogram";
  return family.ends_with("_total") ? "counter" : "gauge";
}

}  // namespace

MetricsFile::Figures MetricsFile::figures_of(const PoolIdentity& pool, const Reading& reading,
                                             Up up) {
  std::string labels = text(R"(device="{}",pool="{}")", pool.device, pool.number);
  if (pool.rank) labels += text(R"(,rank="{}")", *pool.rank);
  labels += label("pid", std::to_string(getpid())) + label("device_uuid", pool.device_uuid);
  std::map<std::string, std::string> families;
  const auto level = [&](Bytes bytes) { return up == Up::yes ? bytes : 0; };
  const auto add = [&](std::string_view name, auto value, std::string_view more = "",
                       std::string_view suffix = "") {
    families[std::string{name}] +=
        text("millpond_{}{}{{{}{}}} {}\n", name, suffix, labels, more, value);
  };

  for (const Counter& field : kCounters) {
    const bool is_level = !field.is_total && field.peak_of == nullptr;
    const std::uint64_t value =
        is_level ? level(reading.stats.*field.member) : reading.stats.*field.member;
    if (const std::size_t unit = field.name.find("nanoseconds"); unit != std::string_view::npos) {
      add(text("{}seconds_total", field.name.substr(0, unit)), static_cast<double>(value) / 1e9);
    } else {
      add(text("{}{}", field.name, field.is_total ? "_total" : ""), value);
    }
  }
  add("up", up == Up::yes ? 1 : 0);
  add("stranded_bytes", level(reading.stranded));
  add("largest_request_bytes", level(reading.largest_request));
  add("device_bytes", pool.device_memory);
  if (pool.limit != kUnlimited) add("limit_bytes", pool.limit);

  for (const auto& [kind, shares] : {std::pair{"tag", std::span{reading.tags}},
                                     {"stream", reading.streams},
                                     {"tier", reading.tiers}}) {
    for (const Share& share : shares.first(std::min(shares.size(), kMostSeries))) {
      add(text("{}_live_bytes", kind), level(share.live_bytes), label(kind, share.name));
      add(text("{}_held_bytes", kind), level(share.held_bytes()), label(kind, share.name));
    }
  }
  std::uint64_t count = 0;
  for (const SizeCount& size : reading.sizes) {
    add(kHistogram, count += size.count, label("le", std::to_string(size.up_to_bytes)), "_bucket");
  }
  add(kHistogram, count, label("le", "+Inf"), "_bucket");
  add(kHistogram, count, "", "_count");
  return {labels, std::move(families)};
}

void MetricsFile::update(const PoolIdentity& pool, const Reading& reading, Up up) {
  Figures own = figures_of(pool, reading, up);
  const std::lock_guard lock{mutex_};
  pools_[pool.number] = std::move(own);
  write();
}

void MetricsFile::refresh() {
  const std::lock_guard lock{mutex_};
  if (Instant::clock::now() - written_ >= kBetweenRefreshes) write();
}

void MetricsFile::write() {
  written_ = Instant::clock::now();
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  std::map<std::string, std::string> all;
  for (const auto& [number, pool] : pools_) {
    for (const auto& [name, lines] : pool.families) all[name] += lines;
    all[kUpdated] += text("millpond_{}{{{}}} {:.3f}\n", kUpdated, pool.labels, now.count());
  }
  std::string contents;
  for (const auto& [name, lines] : all) {
    contents += text("# TYPE millpond_{} {}\n{}", name, type_of(name), lines);
  }
  try {
    replace(contents);
  } catch (const std::exception& error) {
    if (!std::exchange(warned_, true))
      warn(text("cannot write the metrics to {}: {}", path_, error.what()));
  }
}

void MetricsFile::remove(unsigned pool) {
  const std::lock_guard lock{mutex_};
  pools_.erase(pool);
}

void MetricsFile::replace(const std::string& contents) {
  // Only another process is a reason to choose another name, which a collector may not look for.
  std::optional<FileClaim> claim;
  if (!file_) claim.emplace(kMetricsKind, path_, [](const std::string& /*path*/) { return ""; });
  if (!is_ours(kMetricsKind, path_)) throw std::runtime_error{"something else is there"};
  const QuietWrites quiet;
  std::filesystem::create_directories(std::filesystem::path{path_}.parent_path());
  const std::string draft = text("{}.{}.tmp", path_, getpid());
  Descriptor file{::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)};
  if (file) {
    mark_as_written(file.get());
    errno = ENOSPC;  // What a short write means.
    if (::write(file.get(), contents.data(), contents.size()) == std::ssize(contents) &&
        std::rename(draft.c_str(), path_.c_str()) == 0) {
      file_ = std::move(file);
      return;
    }
  }
  const int cause = errno;
  ::unlink(draft.c_str());
  throw std::system_error{cause, std::generic_category()};
}

}  // namespace millpond::detail
