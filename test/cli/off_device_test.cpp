// What a report says of memory that is off the device: page-locked, paused or overflowed.
#include "logs.hpp"

namespace millpond::test {
namespace {

std::string host_record(int pool, const json& stats) {
  return json{{"type", "host"}, {"t", 1}, {"pool", pool}, {"stats", stats}}.dump() + '\n';
}

/// One site has all that is live.
std::string sample_of(double t, const json& stats) {
  const json sites = json::array({{1, stats.at("live_bytes")}});
  return json{{"type", "sample"}, {"t", t}, {"pool", 1}, {"stats", stats}, {"sites", sites}}
             .dump() +
         '\n';
}

/// On a device of 8 GiB, it overflows in the third and fourth of ten seconds, and in the eighth.
std::string overflowing_log(Bytes held, const char* limit = "null") {
  std::string log = replaced(header(), "null", limit);
  std::uint64_t overflows = 0;
  for (int t = 1; t <= 10; ++t) {
    overflows += t == 3 || t == 4 || t == 8 ? 2 : 0;
    log += sample_of(t, {{"live_bytes", held},
                         {"held_bytes", held},
                         {"overflows", overflows},
                         {"overflowed_bytes", t == 4 ? 300 * kMiB : 0},
                         {"peak_overflowed_bytes", overflows != 0 ? 511 * kMiB : 0},
                         {"paused_bytes", t > 8 ? kGiB : 0},
                         {"peak_paused_bytes", t > 8 ? kGiB : 0}});
  }
  return log;
}

/// Its 8 GiB are paused at first, and are resumed bit by bit. It also leaks so much in all.
json resuming_job(Bytes samples, Bytes leak) {
  std::string log = header() + R"({"type":"site","t":0,"pool":1,"id":1,"frames":[{"file":"a.py"}]})"
                               "\n";
  for (Bytes i = 1; i <= samples; ++i) {
    const Bytes resumed = 8 * kGiB * i / samples;
    const Bytes live = resumed + leak * i / samples;
    log += sample_of(static_cast<double>(i), {{"allocations", 100 * i},
                                              {"live_bytes", live},
                                              {"peak_live_bytes", live},
                                              {"paused_bytes", 8 * kGiB - resumed},
                                              {"peak_paused_bytes", 8 * kGiB}});
  }
  return Folder{}.report_on(log).at(0);
}

}  // namespace

TEST_CASE("a process's page-locked memory is reported once, from its latest record") {
  const Folder folder;
  const json pools =
      folder.report_on(header() + header(0, 0, 2) + host_record(1, {{"peak_held_bytes", kMiB}}) +
                       host_record(2, {{"peak_held_bytes", 96 * kMiB},
                                       {"held_bytes", 64 * kMiB},
                                       {"limit_bytes", kGiB},
                                       {"allocations", 7},
                                       {"of_a_later_release", "x"}}));
  check_fields(pools.at(0)["host_memory"], {{"peak_held_bytes", 96 * kMiB}, {"allocations", 7}});
  CHECK(pools.at(1)["host_memory"].is_null());
  CHECK(!contains(pools[0]["advice"].dump(), "host_limit"));
  const std::string words = folder.run("millpond report in").out;
  for (const char* part : {"host memory of the process, with a limit of 1.00 GiB",
                           "held          96.00 MiB   64.00 MiB\nallocations  7 served"}) {
    CHECK_MESSAGE(contains(words, part), words);
  }
}

TEST_CASE("a host pool that ran out of room gets advice") {
  const json stats{{"failed_allocations", 1}, {"left_to_driver", 2}, {"limit_bytes", kGiB}};
  const std::string advice =
      Folder{}.report_on(header() + host_record(1, stats))[0]["advice"].dump();
  CHECK_MESSAGE(contains(advice, "no room for 3 requests"), advice);
  CHECK(contains(advice, "raise host_limit"));
}

TEST_CASE("a report says when a job overflowed, and the limit that would have avoided it") {
  const Folder folder;
  const json pool = folder.report_on(overflowing_log(4 * kGiB, "4294967296")).at(0);
  check_fields(pool, {{"overflows", 6},
                      {"peak_overflowed_bytes", 511 * kMiB},
                      {"bytes_to_avoid_overflow", 4838 * kMiB},
                      {"peak_live_bytes", 4 * kGiB}});
  REQUIRE(pool["overflow_times"].size() == 2);
  check_fields(pool["overflow_times"][0], {{"from_t", 2}, {"to_t", 4}, {"overflows", 4}});
  check_fields(pool["overflow_times"][1], {{"from_t", 7}, {"to_t", 8}, {"overflows", 2}});
  CHECK(contains(pool["advice"].dump(), "limit=4838MiB would have avoided"));
  const std::string words = folder.run("millpond report in").out;
  for (const char* part :
       {"between 2 s and 4 s: 4 allocations", "overflowed   511.00 MiB         0 B",
        "paused         1.00 GiB    1.00 GiB"}) {
    CHECK_MESSAGE(contains(words, part), words);
  }
}

TEST_CASE("no limit is named for an overflow that none would have avoided") {
  const Folder folder;
  const auto advice = [&](const std::string& log) {
    return folder.report_on(log)[0]["advice"].dump();
  };
  const std::string too_large = advice(overflowing_log(7800 * kMiB, "8178892800"));
  CHECK_MESSAGE(contains(too_large, "the device has only 8.00 GiB"), too_large);
  const std::string crowded = advice(overflowing_log(4 * kGiB));
  CHECK_MESSAGE(contains(crowded, "No limit was in the way"), crowded);
  const std::string capped =
      advice(replaced(overflowing_log(4 * kGiB), "\"stats\"", R"("cap_bytes":4294967296,"stats")"));
  CHECK_MESSAGE(contains(capped, "cap of 4.72 GiB would have avoided"), capped);
  CHECK(!contains(too_large + crowded + capped, "limit="));
}

TEST_CASE("a job with nothing off the device hears nothing of it") {
  const Folder folder;
  check_fields(folder.report_on(data_file("released/format-1.jsonl")).at(0),
               {{"host_memory", nullptr}, {"overflows", 0}, {"bytes_to_avoid_overflow", nullptr}});
  const std::string words = folder.run("millpond report in").out;
  for (const char* word : {"paused", "verflow", "locked"}) CHECK(!contains(words, word));
}

TEST_CASE("resumes are no leak, and hide none") {
  for (const Bytes samples : {10U, 30U, 200U}) {
    CHECK_MESSAGE(resuming_job(samples, 0)["keeps_rising"] != true, samples);
    CHECK_MESSAGE(resuming_job(samples, 4 * kGiB)["keeps_rising"] == true, samples);
  }
  const json healthy = resuming_job(200, 0);
  CHECK(healthy["keeps_rising"] == false);
  CHECK(healthy["sites"]["grew"] == json::array());
  CHECK(resuming_job(200, 4 * kGiB)["sites"]["grew"].size() == 1);
}

TEST_CASE("a job that ends with a region paused has not freed everything") {
  const Folder folder;
  folder.write("in", header() + replaced(sample_of(1, {{"live_bytes", 0}, {"paused_bytes", kGiB}}),
                                         "sample", "summary"));
  const std::string words = folder.run("millpond report in").out;
  CHECK_MESSAGE(contains(words, "At the end 1.00 GiB was paused"), words);
  CHECK(!contains(words, "Everything was freed"));
}

TEST_CASE("a replay overflows, and neither it nor --fit names a limit that would") {
  const Folder folder;
  folder.write("in",
               text("Action,Pointer,Size,Stream\nallocate,a,{},0\nallocate,b,{},0\nfree,b,0,0\n",
                    60 * kMiB, 30 * kMiB));
  const std::string replay = "millpond replay in --device sim --verify --conf overflow=1GiB,";
  const Finished slow = folder.run(replay + "limit=64MiB,log=log --json");
  REQUIRE_MESSAGE(slow.status == 0, slow.err);
  check_fields(
      json::parse(slow.out),
      {{"overflows", 1}, {"peak_overflowed_bytes", 30 * kMiB}, {"peak_live_bytes", 60 * kMiB}});
  CHECK(contains(folder.run(replay + "limit=64MiB").out, "1 allocation, and 30.00 MiB at most"));

  const Bytes enough = folder.pools("millpond report log --json")[0].at("bytes_to_avoid_overflow");
  CHECK(json::parse(folder.run(replay + text("limit={} --json", enough)).out)["overflows"] == 0);
  check_fields(json::parse(folder.run(replay + "limit=64MiB --fit --json").out),
               {{"overflows", 0}, {"smallest_limit_bytes", 90 * kMiB}});
}

TEST_CASE("the limit that a real job's overflow calls for is enough, and is the only advice") {
  const Folder folder;
  const std::string replay =
      text("millpond replay {} --device sim --json --conf ", trace_path("gpt2_fixed"));
  REQUIRE(folder.run(replay + "limit=12GiB,overflow=8GiB,host_limit=8GiB,log=log").status == 0);
  const json pool = folder.pools("millpond report log --json").at(0);
  CHECK_FALSE(contains(pool["advice"].dump(), "missed their"));
  CHECK(folder.run(replay + "limit=" + pool["bytes_to_avoid_overflow"].dump()).status == 0);
}

TEST_CASE("the page shows what is off the device" * doctest::test_suite("browser")) {
  const Folder folder;
  folder.write("log", overflowing_log(4 * kGiB) + host_record(1, {{"peak_held_bytes", 96 * kMiB}}));
  REQUIRE(folder.run("millpond report log --html page.html").status == 0);
  const std::string drawn = drawn_page(folder);
  for (const char* part :
       {"Peak page-locked</small><b class=\"\">96.00 MiB", "Peak paused", "between 7 s and 8 s",
        "class=\"overflow\"", "fill=\"var(--paused)\"", "fill=\"var(--overflowed)\""}) {
    CHECK_MESSAGE(contains(drawn, part), std::string{part});
  }
}

}  // namespace millpond::test
