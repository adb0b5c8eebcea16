// A trace's gaps and its escapes.
#include <future>

#include "base/process.hpp"
#include "output/courier.hpp"
#include "writers.hpp"

namespace millpond::test {

TEST_CASE("a trace's reader that has stopped holds up no call, and the gap is recorded") {
  const Folder folder;
  REQUIRE(folder.run("mkfifo pipe").status == 0);
  constexpr std::uint64_t kPairs = 140'000;  // More than both of the writer's buffers hold.
  std::promise<void> done;
  std::atomic<bool> has_seen_gap{false};
  std::string trace;
  std::jthread reader{[&] {
    std::ifstream pipe{folder.path("pipe")};
    done.get_future().wait();
    for (std::string line; !contains(line, ",3000,") && std::getline(pipe, line);) {
      trace += line + '\n';
      if (line.ends_with(",dropped rows")) has_seen_gap = true;
    }
  }};
  const Warnings of_the_readers_end;
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool("limit=8MiB,trace=" + folder.path("pipe"));
  const Block first = pool.allocate(3 * kMiB, stream);
  for (std::uint64_t i = 0; i < kPairs; ++i) pool.deallocate(pool.allocate(256, stream), stream);
  pool.deallocate(first, stream);
  CHECK_THROWS_AS(static_cast<void>(pool.allocate(kGiB, stream)), OutOfMemory);
  done.set_value();
  CHECK(eventually([&] { return has_seen_gap.load(); }));
  CHECK(pool.allocate(3 * kMiB, stream).data() == first.data());
  static_cast<void>(pool.allocate(3000, stream));
  reader.join();

  std::uint64_t calls = 0;
  std::uint64_t dropped = 0;
  std::istringstream lines{trace.substr(trace.find('\n') + 1)};
  for (std::string line; std::getline(lines, line);) {
    const std::size_t gap = line.find("free,(nil),");
    gap == std::string::npos ? ++calls : dropped += std::stoul(line.substr(gap + 11));
  }
  CHECK(dropped > 0);
  // The free of the first block was dropped, and so was made up. That of a small one may be too.
  CHECK(calls + dropped - (2 * kPairs + 5) - 1 <= 1);
  CHECK(folder.report_on(trace).at(0)["peak_live_bytes"] < 4 * kMiB);
}

TEST_CASE("catching up waits for a warning that a trace's thread is still saying") {
  const Warnings restores_the_handler;
  std::atomic<bool> has_begun{false};
  std::atomic<bool> has_ended{false};
  set_log_handler([&](LogLevel /*level*/, std::string_view /*message*/) {
    has_begun = true;
    std::this_thread::sleep_for(std::chrono::milliseconds{300});
    has_ended = true;
  });
  auto& courier = immortal<Courier>();
  courier.start({}, [] { return warn("the pipe has closed"), false; });
  CHECK(eventually([&] { return has_begun.load(); }));
  courier.catch_up();
  CHECK(has_ended);
}

TEST_CASE("a trace to a regular file is complete, also by way of /dev/stdout") {
  const Folder folder;
  CHECK(folder.run(job("trace=/dev/stdout") + "burst > out.csv").status == 0);
  CHECK(folder.run("grep -c ',allocate,.*,777,' out.csv").out == "140000\n");
}

TEST_CASE("what else goes to stdout does not overwrite a trace there") {
  const Folder folder;
  CHECK(folder.run(text("({}; echo after) > out.csv", job("trace=/dev/stdout"))).status == 0);
  CHECK(folder.read("out.csv").starts_with("Thread,Time,"));
  CHECK(folder.read("out.csv").ends_with("\nafter\n"));
}

TEST_CASE("the end of a process waits for a trace's reader that is only late") {
  const Folder folder;
  REQUIRE(folder.run("mkfifo full").status == 0);
  const Finished finished = folder.run(
      "exec 3<>full; timeout 0.2 cat /dev/zero >&3; (sleep 1; grep -ac ',free,.*,1000,') <full "
      "3>&- & " +
      job("trace=full") + "; exec 3>&-; wait");
  CHECK(finished.err.empty());
  CHECK(finished.out == "1\n");
}

TEST_CASE("no tag is a formula in a trace") {
  const Folder folder;
  const Rig rig;
  const std::vector<std::string> tags{
      "=1+1", "+1",    "-1",      "@SUM(A1)", "  =1",     "a;=1+1", "\uFF1D1",
      "\t=1", "\\x0a", "\\x00=1", "'=1",      "\u009b2J", "a-b;c",  std::string{"\0=", 2}};
  {
    const Pool pool = rig.pool("trace=" + folder.path("t.csv"));
    for (Bytes size = 1000; const std::string& name : tags) {
      const Tag tag{name};
      static_cast<void>(pool.allocate(--size));
    }
  }
  const std::string trace = folder.read("t.csv");
  CHECK(contains(trace, ",\"\\x00=1+1\"\n"));
  CHECK(contains(trace, ",\"a-b;c\"\n"));
  CHECK(folder.run("grep -E '[,;][\" ]*([-=+@]|\uFF1D)' t.csv").out.empty());
}

}  // namespace millpond::test
