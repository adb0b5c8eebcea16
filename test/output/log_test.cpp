// Writing logs, traces, metrics and messages, and reading them back with the command.
#include <algorithm>
#include <set>

#include "output/file_claim.hpp"
#include "output/output_file.hpp"
#include "writers.hpp"

namespace millpond::test {

CONTRACT_TEST("a log has the pool's whole story, and the report reads it") {
  const Folder folder;
  const std::string path = folder.path("Run.jsonl");
  const Rig rig;
  const Stream stream{rig.gpu};
  {
    const Pool pool = rig.pool("limit=128MiB,log_interval=5ms,LOG = " + path);
    const Tag tag{kOddTag};
    const Block first = pool.allocate(40 * kMiB, stream);
    static_cast<void>(pool.allocate(20 * kMiB, stream));
    CHECK(eventually([&] { return !records_in(path, "blocks").empty(); }));
    pool.deallocate(first, stream);
    pool.deallocate(pool.allocate(100 * kMiB, stream), stream);
    pool.reset_peaks();
    pool.trim();
    CHECK_THROWS_AS(static_cast<void>(pool.allocate(120 * kMiB, stream)), OutOfMemory);

    const json failure = records_in(path, "failure").at(0);  // Written before the throw.
    CHECK(failure["tag"] == kOddTag);
    CHECK(failure["cause"] == "limit");
    CHECK(failure["stats"]["largest_request_bytes"] == 108 * kMiB);
    CHECK(records_in(path, "snapshot").back()["reason"] == "failure");
    CHECK(records_in(path, "blocks").back()["blocks"][0]["size"] == 20 * kMiB);
  }
  const std::vector<json> records = records_in(path);
  CHECK(records.front()["format"] == 1);
  CHECK(records.front()["pid"] == getpid());
  CHECK(records.front()["device_name"] == rig.gpu.device_name());
  CHECK(records.back()["type"] == "summary");
  // The events add up to the counters.
  const json& stats = records.back()["stats"];
  const auto sum = [&](const char* type, const char* field) {
    std::uint64_t total = 0;
    for (const json& event : records_in(path, type)) total += event[field].get<std::uint64_t>();
    return total;
  };
  CHECK(sum("growth", "pages") == stats["pages_created"]);
  CHECK(sum("move", "pages") == stats["pages_moved"]);
  CHECK(sum("move", "pages") != 0);
  CHECK(sum("growth", "bytes") - sum("trim", "bytes") == stats["held_bytes"]);
  CHECK(!contains(read_file(path), "\x1b"));

  const json pool = report_on(folder, "Run.jsonl").at(0);
  CHECK(pool["peak_live_bytes"] == 120 * kMiB);
  CHECK(pool["holders"]["tags"][0]["name"] == kOddTag);
  CHECK(pool["failures"][0]["request_bytes"] == 120 * kMiB);
  CHECK(pool["live_at_end"][0]["live_bytes"] == 20 * kMiB);
  CHECK(pool["notes"].empty());
  CHECK(!contains(folder.run("millpond report Run.jsonl").out, "\x1b"));
}

TEST_CASE("a log rotates under its cap, and pools and parts are put together again") {
  const Folder folder;
  const Rig rig;
  const Stream stream{rig.gpu};
  const std::string options =
      "limit=8MiB,log_size=64KiB,log_parts=3,log=" + folder.path("new/run.jsonl");
  {
    const Pool idle = rig.pool(options);
    const Pool pool = rig.pool(options);
    pool.deallocate(pool.allocate(6 * kMiB, stream));
    // More tags than a reading lists, and more blocks than a snapshot of this size may have.
    for (int i = 0; i < 200; ++i) {
      const Tag tag{std::to_string(i % 100)};
      static_cast<void>(pool.allocate(256, stream));
    }
    for (int i = 0; i < 60; ++i) CHECK_THROWS(static_cast<void>(pool.allocate(kGiB, stream)));
  }
  CHECK(folder.run("ls new").out == "run.1.jsonl\nrun.2.jsonl\nrun.jsonl\n");
  for (const char* name : {"new/run.jsonl", "new/run.1.jsonl"}) {
    CHECK(std::filesystem::file_size(folder.path(name)) <= 64 * kKiB);
    CHECK(records_in(folder.path(name)).at(0)["part"] > 2);
  }
  const json tags = records_in(folder.path("new/run.1.jsonl"), "failure").at(0)["tags"];
  CHECK(tags.size() == 65);
  CHECK(tags.back()["live_bytes"] == 36 * 512);
  const json pools = report_on(folder, "new/run.jsonl");
  REQUIRE(pools.size() == 2);
  CHECK(pools[1]["peak_live_bytes"] == 6 * kMiB);
  CHECK(pools[1]["failed_allocations"] == 60);
}

CONTRACT_TEST("a trace of several threads has every call, and replays to the same peak live") {
  const Folder folder;
  const Rig rig;
  std::uint64_t allocations = 0;
  Bytes peak = 0;
  {
    const Pool pool = rig.pool("limit=1GiB,trace=" + folder.path("t.csv"));
    const Stream stream{rig.gpu};  // One, so that the pool's own peak is exact.
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (std::uint64_t seed = 0; seed < 3; ++seed) {
      threads.emplace_back([&, seed] {
        const Tag tag{seed == 0 ? kOddTag : ""};
        Random random{seed};
        std::vector<AlignedBuffer<char>> buffers(20);
        for (int i = 0; i < 8000; ++i) {
          buffers[random.below(20)] = {random.size(22), Alignment{Bytes{256} << random.below(6)},
                                       stream, pool};
        }
      });
    }
    threads.clear();
    DeviceBuffer<char> grown{64 * kMiB, stream, pool};
    grown.reserve(70 * kMiB);
    pool.deallocate(pool.allocate(100, stream), Stream::legacy(rig.gpu));
    static_cast<void>(pool.allocate(100, stream));
    CHECK_THROWS_AS(static_cast<void>(pool.allocate(kGiB, stream)), OutOfMemory);
    allocations = pool.stats().allocations;
    peak = pool.stats().peak_live_bytes;
  }
  const std::string trace = read_file(folder.path("t.csv"));
  CHECK(trace.starts_with("Thread,Time,Action,Pointer,Size,Stream,Device,Alignment,Tag\n"));
  CHECK(contains(trace, ",0,8192,\"a,\"\"b\"\"\\ <script>\\x0a\\x1b[2J\u00e9\"\n"));
  CHECK(contains(trace, ",100,0x0,0,,\n"));
  const json replayed = json::parse(folder.run("millpond replay t.csv --device sim --json").out);
  CHECK(replayed["peak_live_bytes"] == peak);
  CHECK(replayed["allocations"] == allocations);
  CHECK(replayed["frees"] == allocations);
  CHECK(replayed["recorded_failures"] == 1);
  CHECK(report_on(folder, "t.csv").at(0)["live_at_end"][0]["live_bytes"] == 100);

  folder.refuses("MILLPOND_CONF=trace=./t.csv millpond replay t.csv --device sim", "would replace");
  folder.refuses("cp t.csv u.1.csv; millpond replay u.1.csv --device sim --conf trace=u.csv",
                 "would replace");
  CHECK(read_file(folder.path("t.csv")) == trace);
}

TEST_CASE("a full disk or a path that cannot be written warns once, and fails nothing") {
  const Folder folder;
  REQUIRE(folder.run("touch file; mkdir folder").status == 0);
  const Rig rig;
  const Stream stream{rig.gpu};
  for (const std::string kind : {"log", "trace", "metrics"}) {
    for (const std::string& path :
         {std::string{"/dev/full"}, folder.path("file/x"), folder.path("folder")}) {
      // Only those that append are aimed at a device.
      if (kind == "metrics" && path == "/dev/full") continue;
      const Warnings warnings;
      for (int pools = 0; pools < 2; ++pools) {
        const Pool pool = rig.pool(text("{}={}", kind, path));
        for (int i = 0; i < 100; ++i) pool.deallocate(pool.allocate(kMiB, stream));
      }
      REQUIRE_MESSAGE(warnings.lines.size() == 1, kind, path);
      CHECK(contains(warnings.lines[0], kind));
    }
  }
  CHECK(folder.run("ls").out == "file\nfolder\n");
}

CONTRACT_TEST("static and thread-local owners, an exit handler and a worker leave a whole log") {
  const Folder folder;
  const int runs = g_simulator != nullptr && !kSanitized ? 200 : 8;
  // The options are in single quotes, which $N must step out of.
  const Finished finished = folder.run_many(runs, job("log='$N'.jsonl") + "untidy");
  CHECK_MESSAGE(finished.status == 0, finished.err);
  CHECK(folder.run("tail -qn 1 *.jsonl | grep -c summary").out == text("{}\n", runs));
}

CONTRACT_TEST("a program that knows nothing of logs leaves a whole one, however it ends") {
  const Folder folder;
  for (unsigned rank = 0; const std::string ending : {"return", "thread", "fork", "fail", "kill"}) {
    INFO(ending);
    // The log's thread allocates at every sample.
    const std::string interval = ending == "fork" && !kHeapSurvivesFork ? "60s" : "2ms";
    const std::string run = job("log=run-%r.jsonl,trace=run-%r.csv,log_interval=" + interval);
    const std::string launcher =
        std::array{"RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID"}.at(++rank % 3U);
    const std::string log = text("run-{}.jsonl", rank);
    const Finished finished = folder.run(text("{}={} {}{} {}", launcher, rank, run, ending, log));
    const bool orderly = ending != "fail" && ending != "kill";
    CHECK_MESSAGE((finished.status == 0) == orderly, finished.err);
    const json pool = report_on(folder, log).at(0);
    CHECK(pool["rank"] == rank);
    CHECK(pool["finished"] == orderly);
    CHECK(pool["peak_live_bytes"] > 4000);
    CHECK(pool["failed_allocations"] == (ending == "fail" ? 1 : 0));
    if (!orderly || ending == "thread") continue;
    CHECK(!contains(finished.err, "millpond: "));
    CHECK(records_in(folder.path(log), "summary").size() == 1);
    CHECK(records_in(folder.path(log)).back()["never_freed"] ==
          json::parse(R"([{"name":"lost","blocks":1,"live_bytes":3000}])"));
    CHECK(report_on(folder, text("run-{}.csv", rank)).at(0)["peak_live_bytes"] ==
          pool["peak_live_bytes"]);
  }
}

TEST_CASE("a log never takes the place of an earlier one, or of another process's") {
  const Folder folder;
  const std::string run = job("log=run.jsonl");
  CHECK(folder.run(run).status == 0);
  const std::string first = read_file(folder.path("run.jsonl"));
  const Finished nested = folder.run(run + "child \"" + built("test/job") + "\"");
  CHECK(contains(nested.err, "another process is writing"));
  CHECK(read_file(folder.path("run.1.jsonl")) == first);
  CHECK(report_on(folder, "run.jsonl run-*.jsonl").size() == 2);
  CHECK(folder.run(job("log=%p-100%%.jsonl") + "& wait; test -s $!-100%.jsonl").status == 0);
}

TEST_CASE("pools that each name a file of their own leave few open, and a moved one is made anew") {
  const Folder folder;
  const Rig rig;
  const auto use = [&](int number) {
    const std::string stem = folder.path(std::to_string(number));
    const Pool pool = rig.pool(text("log={0}.jsonl,trace={0}.csv,metrics={0}.prom", stem));
    pool.deallocate(pool.allocate(kMiB));
  };
  for (int number = 1; number < 60; ++number) use(0), use(number);
  const std::string count = text("ls -l /proc/{}/fd | grep -c '{}'", getpid(), folder.path(""));
  CHECK(std::stoi(folder.run(count).out) <= 3 * 17);
  CHECK(folder.run("cat *.csv | grep -c ,free,").out == "118\n");
  CHECK(records_in(folder.path("0.jsonl"), "summary").size() == 59);

  REQUIRE(folder.run("mv 59.jsonl moved; rm 59.csv").status == 0);
  use(59);
  CHECK(records_in(folder.path("moved"), "summary").size() == 1);
  CHECK(records_in(folder.path("59.jsonl"), "summary").size() == 1);
  CHECK(contains(folder.read("59.csv"), ",allocate,"));
}

TEST_CASE("a log does not rotate while another process is choosing a path in its folder") {
  const Folder folder;
  OutputFile file{kLogKind, folder.path("a.jsonl"), {64 * kKiB, 2, [] { return ""; }}};
  const std::string line(40 * kKiB, 'x');
  file.write(line);
  std::optional<FolderTurn> other{folder.path("a.jsonl")};
  const std::jthread writer{[&] { file.write(line); }};
  std::this_thread::sleep_for(std::chrono::milliseconds{50});
  CHECK_FALSE(std::filesystem::exists(folder.path("a.1.jsonl")));
  other.reset();
  CHECK(eventually([&] { return std::filesystem::exists(folder.path("a.1.jsonl")); }));
}

TEST_CASE("no output replaces a file that millpond did not write") {
  const Folder folder;
  for (const char* name : {"a.txt", "b.1.txt", "c.txt"}) folder.write(name, "mine");
  folder.write("b.txt", "Thread,Time,Action,Pointer,Size,Stream,Device,Alignment,Tag\n");
  const Finished finished = folder.run(job("log=a.txt,trace=b.txt,metrics=c.txt"));
  CHECK(finished.status == 0);
  CHECK(std::count(finished.err.begin(), finished.err.end(), '\n') == 3);
  for (const char* name : {"a.txt", "b.1.txt", "c.txt"}) CHECK(folder.read(name) == "mine");
  CHECK(report_on(folder, "a-*.txt b-*.txt").size() == 2);
}

TEST_CASE("a pipe that closes, stalls or has no reader, or a size limit, ends only the output") {
  const Folder folder;
  const auto outcome = [&](const std::string& before, const std::string& options,
                           const char* after) {
    const std::string err =
        folder.run(text("{} ({}fail; echo status $? >&2) {}", before, job(options), after)).err;
    CHECK_MESSAGE(contains(err, "going on without the"), options, err);
    CHECK_MESSAGE(contains(err, "out of memory"), options, err);
  };
  outcome("", "log=/dev/stdout,log_interval=100s", "| head -n 1");
  outcome("", "trace=/dev/stdout", "| head -n 1");
  outcome("mkfifo unread;", "log=unread", "");
  outcome("mkfifo stalled; exec 3<>stalled; timeout 1 cat /dev/zero >&3;", "log=stalled", "");
  outcome("ulimit -f 4;", "log=big.jsonl,log_interval=100s", "");
}

TEST_CASE("a log of many pools reads whole, wherever its parts end, and is followed to its end") {
  const Folder folder;
  const Rig rig;
  for (int size = 64; size < 68; ++size) {
    const std::string name = text("{}.jsonl", size);
    for (int i = 0; i < 100; ++i) {
      static_cast<void>(
          rig.pool(text("log={},log_size={}KiB,log_parts=50", folder.path(name), size)));
    }
    CHECK(report_on(folder, name).size() == 100);
  }
  // This process could still open another.
  CHECK(folder.run("timeout --foreground 1 millpond report --follow 64.jsonl").status == 124);
  CHECK(
      folder.run(job("log=run.jsonl") + "& timeout 60 millpond report --follow run.jsonl").status ==
      0);
}

TEST_CASE("a report says when the peak is an upper bound, or the map is partial") {
  const Folder folder;
  Rig rig;
  {
    const Pool pool =
        rig.pool("log_interval=100min,log_size=64KiB,log=" + folder.path("run.jsonl"));
    const std::array streams{Stream{rig.gpu}, Stream{rig.gpu}};
    for (int i = 0; i < 100; ++i) static_cast<void>(pool.allocate(1, streams[0]));
    const std::array gates{rig.gate(streams[0]), rig.gate(streams[1])};  // So each keeps its own.
    for (std::size_t i = 0; i < 4; ++i)
      pool.deallocate(pool.allocate(30 * kMiB, streams.at(i % 2)));
  }
  const std::string notes = report_on(folder, "run.jsonl").at(0)["notes"].dump();
  CHECK_MESSAGE(contains(notes, "it was at least 30.00 MiB"), notes);
  CHECK_MESSAGE(contains(notes, "smallest 19 blocks"), notes);
}

TEST_CASE("messages go to stderr at log_level, and by default there are none") {
  const Folder folder;
  CHECK(folder.run(job("")).err.empty());
  const std::string info = folder.run(job("log_level=info") + "fail").err;
  CHECK(contains(info, "millpond: info: opened a pool on device 0"));
  CHECK(contains(info, "millpond: info: out of memory"));
  CHECK(!contains(info, "debug:"));
  CHECK(contains(folder.run(job("log_level=debug")).err,
                 "millpond: debug: device 0: created 1 pages"));
  CHECK(folder.run(job("log_level=off,log=/dev/full")).err.empty());
}

TEST_CASE("the options for logs are checked, and read back") {
  const std::string all =
      "log=A b-%r.jsonl,trace=none,log_interval=250ms,log_size=1MiB,log_parts=2,log_level=off";
  CHECK(to_string(Options::parse(all)).ends_with(all));
  for (const char* bad : {"log=100%", "log=%x", "log_interval=0", "log_size=1KiB", "log_parts=1",
                          "log_parts=2.5", "log_level=loud"}) {
    check_error(ErrorCode::invalid_value, "but must be", [&] { return Options::parse(bad); });
  }
  check_error(ErrorCode::invalid_value, "of their own",
              [] { return Options::parse("log=a,metrics=./a"); });
}

}  // namespace millpond::test
