// A report's advice, and the limit that --fit names.
#include <random>

#include "logs.hpp"

namespace millpond::test {
namespace {

struct Sample {
  Bytes live = 0;
  std::uint64_t allocations = 0;
  Bytes peak = 0;
};

/// A log of `count` samples, `interval` seconds apart. The job frees everything at its end.
template <typename Describe>
json course_of(Bytes count, double interval, Describe describe) {
  std::string log = header();
  for (Bytes index = 0; index < count; ++index) {
    const Sample sample = describe(index);
    log += replaced(reading("sample", interval * static_cast<double>(index + 1), sample.live, "kv"),
                    "\"stats\":{",
                    text(R"("stats":{{"allocations":{},"peak_live_bytes":{},)", sample.allocations,
                         sample.peak));
  }
  return Folder{}
      .report_on(log + reading("summary", interval * static_cast<double>(count + 1), 0))
      .at(0);
}

std::string failure_in(std::string_view fields) {
  return reading("failure", 1, kGiB, "", text(R"(,"request_bytes":5,"cause":"limit",{})", fields));
}

}  // namespace

TEST_CASE("a leak is found in eight samples, whatever the time between them") {
  for (const double interval : {0.001, 1.0, 3600.0}) {
    const json pool =
        course_of(8, interval, [](Bytes i) { return Sample{(200 + 250 * i) * kMiB, 100 * i}; });
    CHECK(pool["keeps_rising"] == true);
    CHECK_MESSAGE(contains(pool["advice"].dump(), "its floor went from 700.00 MiB"),
                  pool["advice"]);
  }
}

TEST_CASE("a leak is found by its peaks where a few samples fall anywhere in large steps") {
  const json pool = course_of(8, 1, [](Bytes i) {
    return Sample{(200 * i + (i % 3 == 2 && i < 6 ? 3000 : 0) + (i == 3 ? 2000 : 0)) * kMiB,
                  100 * i, (3000 + 200 * i) * kMiB};
  });
  CHECK(contains(pool["advice"].dump(), "keeps rising: its peak went from"));
}

TEST_CASE("a leak is found however thirty samples fall in steps that are half its size") {
  std::minstd_rand random{1};  // NOLINT(bugprone-random-generator-seed)
  for (int job = 0; job < 20; ++job) {
    const json pool = course_of(33, 1, [&](Bytes i) {
      // The last three are of its clean-up, which halts for a while.
      if (i >= 30) return Sample{i < 32 ? 100 * kMiB : 0, 2900, 2740 * kMiB};
      const Bytes floor = (200 + 60 * i) * kMiB;
      return Sample{floor + random() % 2 * 800 * kMiB, 100 * i, floor + 800 * kMiB};
    });
    CHECK_MESSAGE(pool["keeps_rising"] == true, job);
  }
}

TEST_CASE("a few samples that end higher than they began do not pass for a healthy job's") {
  const json pool = course_of(30, 1, [](Bytes i) {
    return Sample{(i / 6 == 3 ? 1 : 1 + i / 6) * kGiB, 100 * i, 8 * kGiB};
  });
  CHECK(pool["keeps_rising"].is_null());
}

TEST_CASE("a hundred samples do not pass a leak of 30% of the peak, or fail a healthy job") {
  std::minstd_rand random{1};  // NOLINT(bugprone-random-generator-seed)
  const auto verdicts = [&](Bytes leak_per_sample) {
    std::map<json, int> counts;
    for (int job = 0; job < 100; ++job) {
      // Steps take 60% of the peak, which came early.
      ++counts[course_of(100, 1, [&](Bytes i) {
        return Sample{(1000 + leak_per_sample * i + random() % 6000) * kMiB, 100 * i,
                      10'000 * kMiB};
      })["keeps_rising"]];
    }
    MESSAGE(counts[true], " rising, ", counts[nullptr], " unknown, ", counts[false], " steady");
    return counts;
  };
  CHECK(verdicts(30)[false] <= 3);
  auto healthy = verdicts(0);
  CHECK(healthy[true] <= 2);
  CHECK(healthy[false] >= 75);
}

TEST_CASE("one step up, among samples that scatter little, is no leak") {
  const auto step = [](Bytes i) { return Sample{(i < 60 ? 1 : 2) * kGiB + i % 3 * kMiB, 100 * i}; };
  CHECK(course_of(100, 1, step)["keeps_rising"] == false);
}

TEST_CASE("a leak is found if it begins late, or lies under an early peak") {
  const auto late = [](Bytes i) { return Sample{kGiB + excess(i, 500) * 4 * kMiB, 10 * i}; };
  CHECK(course_of(1000, 1, late)["keeps_rising"] == true);
  const auto hidden = [](Bytes i) { return Sample{i * 200 * kMiB, 10 * i, 6 * kGiB}; };
  CHECK(course_of(12, 1, hidden)["keeps_rising"] == true);
}

TEST_CASE("a healthy job is not taken for a leak, however its samples fall") {
  std::minstd_rand random{1};  // NOLINT(bugprone-random-generator-seed)
  for (Bytes count = 5; count < 65; ++count) {
    const json pool = course_of(
        count, 1, [&](Bytes i) { return Sample{kGiB + random() % kGiB, 100 * i, 2 * kGiB}; });
    CHECK_MESSAGE(pool["keeps_rising"] != true, count);
  }
  // Loading takes most of its time, and few of its allocations.
  const json pool = course_of(60, 1, [](Bytes i) {
    return Sample{std::min<Bytes>(i, 50) * 50 * kMiB, i + excess(i, 50) * 10'000};
  });
  CHECK(pool["keeps_rising"] == false);
  CHECK(!contains(pool["advice"].dump(), "rising"));
}

TEST_CASE("a job that is too short to judge is said to be, however long it lasts") {
  const json pool = course_of(3, 3600, [](Bytes i) { return Sample{(1 + i) * kGiB, i}; });
  CHECK(pool["keeps_rising"].is_null());
  CHECK(contains(pool["advice"].dump(),
                 "too short to tell whether live memory keeps rising: it has 3 samples"));
}

TEST_CASE("a trace's leak is found with no times, and though it is freed at the end") {
  std::string trace = "Time,Action,Pointer,Size,Stream,Tag\n";
  std::string clean_up;
  for (int step = 1; step <= 500; ++step) {
    trace += text(
        "09:00:00,allocate,a,{},0,step\n09:00:00,allocate,b{},{},0,losses\n09:00:00,free,a,0,0\n",
        kGiB, step, 4 * kMiB);
    clean_up += text("09:00:00,free,b{},0,0\n", step);
  }
  CHECK(contains(Folder{}.report_on(trace + clean_up)[0]["advice"].dump(),
                 R"(mostly in \"losses\")"));
}

TEST_CASE("a trace of a program that makes ten buffers is too short to tell") {
  std::string trace = "Action,Pointer,Size,Stream\n";
  for (int buffer = 1; buffer <= 10; ++buffer) trace += text("allocate,{},{},0\n", buffer, kGiB);
  CHECK(contains(Folder{}.report_on(trace)[0]["advice"].dump(), "it has 10 allocations"));
}

TEST_CASE("advice on stranded memory suits the backing") {
  const auto advice = [](const char* backing) {
    const std::string log = header() + reading("sample", 1, kGiB);
    return Folder{}
        .report_on(replaced(replaced(log, "cached_bytes", "stranded_bytes"), "\"pid\"",
                            text(R"("options":"backing={}","pid")", backing)))[0]["advice"]
        .dump();
  };
  CHECK(contains(advice("vmm"), "smaller page_size"));
  CHECK(contains(advice("mempool"), "With backing=vmm"));
}

TEST_CASE("a failure under a framework's cap is not blamed on a limit that is not set") {
  const Folder folder;
  const std::string raise = R"("advice":"Raise limit to at least 2050MiB; the device has room.")";
  for (const char* cap : {R"("cap_bytes":2147483648,)",
                          R"("message":"out of memory; the limit is 2.00 GiB. The pool",)"}) {
    check_fields(folder.report_on(header() + failure_in(cap + raise)).at(0),
                 {{"cap_bytes", 2 * kGiB}, {"limit_bytes", nullptr}});
    const std::string words = folder.run("millpond report in").out;
    CHECK_MESSAGE(contains(words, "capped at 2.00 GiB by its framework"), words);
    CHECK(contains(words, "memory fraction, to at least 2050MiB"));
    for (const char* wrong : {"no limit", "Raise limit", "at its limit"})
      CHECK(!contains(words, wrong));
  }
  const std::string limited = replaced(header(), "null", std::to_string(2 * kGiB));
  const json pool =
      folder.report_on(limited + failure_in(R"("message":"; the limit is 2.00 GiB. ",)" + raise))
          .at(0);
  CHECK(pool["cap_bytes"].is_null());
  CHECK(contains(pool["advice"][0].get<std::string>(), "Raise limit"));
  const json healthy =
      folder.report_on(header() + reading("sample", 1, kGiB, "", R"(,"cap_bytes":3221225472)"));
  CHECK(contains(healthy[0]["advice"].dump(), "of the framework's cap, which leaves 1.00 GiB"));
}

TEST_CASE("advice is in the job's own language") {
  const Folder folder;
  const auto advice = [&](std::string_view fields) {
    return folder
        .report_on(replaced(header(), "\"pid\"", text("{},\"pid\"", fields)) +
                   failure_in(R"("tag":"")"))[0]["advice"]
        .dump();
  };
  for (const char* python : {R"("program":"python3.11")", R"("program":"uwsgi","python":true)"}) {
    CHECK(contains(advice(python), "millpond.tag("));
    CHECK(!contains(advice(python), "::"));
  }
  CHECK(contains(advice(R"("program":"solver")"), "millpond::Tag"));
  const json trace =
      folder.report_on("Action,Pointer,Size,Stream\nallocate,a,9,0\nallocate failure,,9,0\n");
  CHECK(!contains(trace[0]["advice"].dump(), "::"));
}

TEST_CASE("a pool that opens late has its span on the clock of its peak") {
  const Folder folder;
  folder.write("in", replaced(header(), "\"t\":0", "\"t\":40") + reading("sample", 41, 9) +
                         reading("summary", 42, 0));
  const std::string words = folder.run("millpond report in --html out").out;
  CHECK_MESSAGE(contains(words, "from 40 s to 42 s\n"), words);
  CHECK(contains(words, "9 B at 41 s"));
  CHECK(data_of(folder.read("out"))[0]["span"] == "from 40 s to 42 s");
}

TEST_CASE("--fit names a limit that holds in a fresh process, on each backing") {
  const Folder folder;
  // On mempool, the order of its segments' addresses decides what fits.
  folder.write("in", data_file("equal_sizes.csv"));
  for (const char* backing : {"vmm", "mempool", "direct"}) {
    INFO(std::string{backing});
    const std::string replay =
        text("millpond replay in --device sim --json --conf backing={} ", backing);
    const json fitted = json::parse(folder.run(replay + "--fit").out);
    const Bytes limit = fitted.at("smallest_limit_bytes");
    CHECK(fitted["unlimited_peak_held_bytes"] ==
          json::parse(folder.run(replay).out).at("peak_held_bytes"));
    CHECK(fitted["unlimited_peak_held_bytes"] >= limit);
    CHECK(folder.run(replay + text("--conf limit={}", limit)).status == 0);
    CHECK(folder.run(replay + text("--conf limit={}", limit - 2 * kMiB)).status == 1);
  }
}

TEST_CASE("--fit goes above what an unlimited replay held only if that fails, and says so") {
  const Folder folder;
  folder.write("in", data_file("mixed_sizes.csv"));
  const Finished fitted = folder.run("millpond replay in --device sim --json --fit");
  const Bytes held = json::parse(fitted.out).at("unlimited_peak_held_bytes");
  const bool is_above = json::parse(fitted.out).at("smallest_limit_bytes") > held;
  CHECK(contains(fitted.err, "with no limit the trace held only") == is_above);
  if (is_above)
    CHECK(folder.run(text("millpond replay in --device sim --conf limit={}", held)).status == 1);
}

TEST_CASE("the limit that is advised after several failures is that of the greatest") {
  const Folder folder;
  folder.write(
      "in", text("Action,Pointer,Size,Stream\nallocate,a,{},0\nallocate,b,{},0\nallocate,c,{},0\n",
                 60 * kMiB, 900 * kMiB, 50 * kMiB));
  CHECK(folder.run("millpond replay in --device sim --conf limit=100MiB,log=log").status != 0);
  const std::string advice = folder.pools("millpond report log --json").at(0)["advice"].dump();
  CHECK_MESSAGE(contains(advice, "at least 960MiB"), advice);
}

}  // namespace millpond::test
