// RMM's logs as people have them, and the gaps and escapes in a pool's own traces.
#include "../logs.hpp"

namespace millpond::test {
namespace {

constexpr const char* kRmmHeader = "Thread,Time,Action,Pointer,Size,Stream\n";
constexpr const char* kTwoBlocks =
    "71,09:00:01.000100,allocate,0x7e00,64,0x2\n72,09:00:02.000100,allocate,0x7f00,32,0x2\n";
constexpr const char* kTheirFrees =
    "71,09:00:03.000100,free,0x7e00,64,0x2\n72,09:00:04.000100,free,0x7f00,32,0x2\n";

/// The report, once it and the replay have both found the peak.
json with_peak_of_96(const Folder& folder, const std::string& contents) {
  json pool = folder.report_on(contents).at(0);
  CHECK(pool["peak_live_bytes"] == 96);
  const Finished replayed = folder.run("millpond replay in --device sim --json");
  REQUIRE_MESSAGE(replayed.status == 0, replayed.err);
  CHECK(json::parse(replayed.out)["peak_live_bytes"] == 96);
  return pool;
}

}  // namespace

TEST_CASE("an RMM log is read out of an executor's other output, which is counted") {
  const Folder folder;
  std::string title = R"({"ts":"2026-01-05","level":"INFO","msg":"starting"})"
                      "\n";
  for (int line = 0; line < 300; ++line)
    title += "26/01/05 09:00:00 INFO Executor: fetching a jar\n";
  const json pool = with_peak_of_96(
      folder,
      title + kRmmHeader + kTwoBlocks +
          "26/01/05 09:00:02 INFO MemoryStore: stored (estimated size 4.0 KiB, free 3.0 GiB)\n"
          "09:00:02,123 WARN Task: a,b,c,d,e\n\tat org.Task.run(Task.java:9)\n\"unclosed\n" +
          kTheirFrees);
  check_fields(pool, {{"foreign_lines", 4}, {"last_t", 3}, {"live_at_end", json::array()}});
  CHECK(contains(pool["notes"].dump(),
                 "4 lines of other output among the rows, the first on line 305"));
  CHECK(contains(folder.run("millpond replay in --device sim").err,
                 "not rows: 4; the first is line 305"));
}

TEST_CASE("a damaged row is not taken for other output") {
  const Folder folder;
  for (const char* row :
       {"71,09:00:03,fr INFO Executor\n ee,0x7e00,64,0x2,free", "71;09:00:03;free;0x7e00;64;0x2",
        "71,09:00:03,fre,0x7e00,64,0x2", "09:00:02,1 WARN 71,09:00:03,free,0x7e00,64,0x2"}) {
    folder.write("in", text("{}{}{}\n", kRmmHeader, kTwoBlocks, row));
    folder.refuses("millpond report in", "in: line ");
  }
  folder.write("in", std::string{kRmmHeader} + "hello\nworld\n");
  folder.refuses("millpond report in", "line 2: neither this line nor any after it is a row");
}

TEST_CASE("an RMM log reads without its header, as grep or tail leaves it") {
  const Folder folder;
  CHECK(with_peak_of_96(folder, std::string{kTwoBlocks} + kTheirFrees)["peak_t"] == 1);
  const std::string ours = data_file("tagged.csv");
  const json clean = folder.report_on(ours);
  CHECK(folder.report_on(ours.substr(ours.find('\n') + 1)) == clean);
}

TEST_CASE("a failure's pointer may be spelt in any way") {
  std::string log = std::string{kRmmHeader} + kTwoBlocks;
  for (const char* pointer : {"", "0x0", "(nil)"})
    log += text("71,09:00:02.5,allocate failure,{},18446744073709551360,0\n", pointer);
  CHECK(with_peak_of_96(Folder{}, log + kTheirFrees)["failed_allocations"] == 3);
}

TEST_CASE("RMM's old format is read, with its times, its failures and its locations") {
  const json pool = with_peak_of_96(
      Folder{},
      "Event Type,Device ID,Address,Stream,Size (bytes),Free Memory,Total Memory,Current Allocs,"
      "Start,End,Elapsed,Location\n"
      "Alloc,1,0x7e00,0,8,0,0,1,5e-01,0.6,0.1,job.cu:10\nRealloc,1,0x7e00,0,64,0,0,1,1.5,1.6,0.1,"
      "job.cu:11\n"
      "Alloc,1,0x7f00,0,32,0,0,2,2.5,2.6,0.1,job.cu:12\nAlloc,1,0,0,999,0,0,2,3.5,3.6,0.1,job.cu:"
      "13\n"
      "Free,1,0x7e00,0,0,0,0,1,4.5,4.6,0.1,job.cu:14\n");
  check_fields(pool, {{"device", 1}, {"peak_t", 2}, {"failed_allocations", 1}});
  check_fields(pool["sites"]["at_peak"].at(0),
               {{"file", "job.cu"}, {"line", 11}, {"live_bytes", 64}});
  check_fields(pool["sites"]["live_at_end"].at(0), {{"line", 12}, {"live_bytes", 32}});
}

TEST_CASE("a log may have the default streams of more threads than there are stream numbers") {
  std::string log = std::string{kRmmHeader} + kTwoBlocks + kTheirFrees;
  for (int thread = 100; thread < 70'100; ++thread)
    log += text("{0},09:00:05,allocate,0xa,8,0x2\n{0},09:00:05,free,0xa,8,0x2\n", thread);
  check_fields(Folder{}.report_on(log).at(0), {{"peak_live_bytes", 96}, {"allocations", 70'002}});
}

TEST_CASE("a gap in a trace is reported, and what it hides is not called a leak") {
  const Folder folder;
  std::string trace = "Thread,Time,Action,Pointer,Size,Stream,Device,Alignment,Tag\n";
  for (int block = 1; block <= 60; ++block) {
    trace += text("1,09:00:00,allocate,{},{},0x0,1,256,\n", block, 8 * kMiB);
    if (block % 20 == 0) trace += "1,09:00:00,free,(nil),500,0x0,0,,dropped rows\n";
  }
  const json pools = folder.report_on(trace + "1,09:00:01,free,0xabc,9,0x0,1,,\n");
  REQUIRE(pools.size() == 1);
  check_fields(pools[0], {{"gaps", 3}, {"dropped_rows", 1500}, {"keeps_rising", nullptr}});
  CHECK(contains(pools[0]["notes"].dump(), "3 gaps, where 1500 rows were dropped"));
  CHECK(!contains(pools[0]["notes"].dump(), "began mid-run"));
  const Finished replayed = folder.run("millpond replay in --device sim --json");
  CHECK(json::parse(replayed.out)["dropped_rows"] == 1500);
  CHECK(contains(replayed.err, "the trace has gaps"));
}

TEST_CASE("an escaped tag reads back as it was, and an unmarked one as it always did") {
  const auto tag_in = [](std::string_view field) {
    return Folder{}.report_on(text("Action,Pointer,Size,Stream,Tag\nallocate,a,1,0,{}\n",
                                   field))[0]["live_at_end"][0]["name"];
  };
  CHECK(tag_in(R"("\x00=1+1")") == "=1+1");
  CHECK(tag_in(R"(\x00=1+1)") == "=1+1");
  CHECK(tag_in(R"("\x00\x5cx41 ""\xc2\x9b")") == "\\x41 \"\xc2\x9b");
  CHECK(tag_in(R"("\x00\x00a")") == std::string{"\0a", 2});
  // The first release wrote and read these so.
  for (const std::string rest : {"", "weights", R"(\x41)", "a;=b"})
    CHECK(tag_in(R"("\x00)" + rest + '"') == '\0' + rest);
  CHECK(tag_in(R"("'=1\x41\x0a")") == "'=1\\x41\n");
}

}  // namespace millpond::test
