// The file for Prometheus.
#include <set>

#include "output/monitor.hpp"
#include "writers.hpp"

namespace millpond::test {
namespace {

/// The value of each series whose name begins so.
std::map<std::string, double> series_in(const std::string& metrics, const std::string& name = "") {
  std::map<std::string, double> series;
  std::istringstream lines{metrics};
  for (std::string line; std::getline(lines, line);) {
    const std::size_t space = line.rfind(' ');
    if (line.starts_with("millpond_" + name))
      series[line.substr(0, space)] = std::stod(line.substr(space));
  }
  return series;
}

double value_in(const std::string& metrics, const std::string& name) {
  const auto series = series_in(metrics, name + '{');
  return series.size() == 1 ? series.begin()->second : -1;
}

}  // namespace

TEST_CASE("the metrics are whole at every moment, and tags stay inside their labels") {
  const Folder folder;
  const std::string path = folder.path("m.prom");
  const Rig rig;
  const Pool pool = rig.pool("log_interval=1ms,metrics=" + path);
  const Tag tag{kOddTag};
  for (Bytes live = 1000; live <= 20'000; live += 1000) {
    static_cast<void>(pool.allocate(1000));
    CHECK(eventually([&] {
      const std::string metrics = read_file(path);
      if (live == 1000 && metrics.empty()) return false;  // There is no file yet.
      CHECK(contains(metrics, "# TYPE millpond_wasted_bytes gauge\nmillpond_"));
      CHECK(metrics.ends_with('\n'));
      return contains(metrics,
                      text("tag=\"a,\\\"b\\\"\\\\ <script>\\n\\\\x1b[2J\u00e9\"}} {}\n", live));
    }));
  }
  const std::string metrics = read_file(path);
  CHECK(contains(
      metrics,
      "# TYPE millpond_allocations_total counter\nmillpond_allocations_total{device=\"0\",pool="));
  CHECK(contains(metrics, ",le=\"1024\"} 20\n"));
}

TEST_CASE("a tag that looks like another's escape has a series of its own") {
  const Folder folder;
  const Rig rig;
  {
    const Pool pool = rig.pool("metrics=" + folder.path("m.prom"));
    for (const char* name : {"\r", "\\x0d", "\n", "\\n", "\\x0a", "\u009b"}) {
      const Tag tag{name};
      static_cast<void>(pool.allocate(1000));
    }
  }
  const std::string metrics = folder.read("m.prom");
  for (const char* value :
       {R"(\\x0d)", R"(\\x5cx0d)", R"(\n)", R"(\\n)", R"(\\x5cx0a)", R"(\\xc2\\x9b)"}) {
    CHECK_MESSAGE(contains(metrics, text("tag=\"{}\"}}", value)), std::string{value});
  }
  CHECK(std::ranges::all_of(metrics, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); }));
}

TEST_CASE("processes that name one path each keep their metrics, and share no series") {
  const Folder folder;
  const Finished nested = folder.run(job("metrics=m.prom,log=%p.jsonl,log_interval=1ms") +
                                     "child \"" + built("test/job") + "\"");
  CHECK_MESSAGE(contains(nested.err, "another process is writing"), nested.err);
  const auto first = series_in(folder.read("m.prom"));
  const std::string second = folder.run("cat m-*.prom").out;
  CHECK(series_in(folder.read("m.prom") + second).size() ==
        first.size() + series_in(second).size());
  const json header = json::parse(folder.run("head -qn 1 *.jsonl | head -n 1").out);
  CHECK(contains(second, ",device_uuid=\"GPU-"));
  CHECK(header["host"].get<std::string>() + '\n' == folder.run("uname -n").out);
  // Once its writer has gone, the path is free.
  CHECK(folder.run(job("metrics=m.prom")).err.empty());
}

TEST_CASE("the rank is that of the pool's start, since no thread of ours reads the environment") {
  const Folder folder;
  const Rig rig;
  std::optional<Pool> pool = rig.pool("metrics=" + folder.path("m.prom"));
  setenv("RANK", "7", 1);  // NOLINT(*-mt-unsafe)
  pool.reset();
  unsetenv("RANK");  // NOLINT(*-mt-unsafe)
  CHECK(value_in(folder.read("m.prom"), "up") == 0);
  CHECK_FALSE(contains(folder.read("m.prom"), "rank="));
}

TEST_CASE("a failure does not put an older reading in the metrics") {
  const Folder folder;
  const auto now = [](Census /*what*/) {
    Reading reading;
    reading.stats.allocations = 9;
    return reading;
  };
  Outputs outputs;
  outputs.metrics = folder.path("m.prom");
  const auto monitor = Monitor::start(outputs, {}, {[&] { return now({}).stats; }, now});
  monitor->note_failure({}, Reading{});
  CHECK(value_in(folder.read("m.prom"), "allocations_total") == 9);
  monitor->finish();
}

TEST_CASE("the metrics of a process that has ended say so, and those of an idle one stay fresh") {
  const Folder folder;
  CHECK(folder.run(job("metrics=ended.prom")).status == 0);
  const std::string ended = folder.read("ended.prom");
  for (const char* name : {"up", "held_bytes", "live_bytes"}) CHECK(value_in(ended, name) == 0);
  for (const auto& [name, value] : series_in(ended, "tag_")) CHECK_MESSAGE(value == 0, name);
  CHECK(value_in(ended, "peak_held_bytes") > 0);
  CHECK(value_in(ended, "allocations_total") > 0);

  const Rig rig;
  const Pool pool = rig.pool("log_interval=10ms,metrics=" + folder.path("idle.prom"));
  const auto now = [&](const char* name) { return value_in(folder.read("idle.prom"), name); };
  REQUIRE(eventually([&] { return now("up") == 1; }));
  const double first = now("updated_timestamp_seconds");
  CHECK(first >= value_in(ended, "updated_timestamp_seconds"));
  CHECK(eventually([&] { return now("updated_timestamp_seconds") > first; }));
}

}  // namespace millpond::test
