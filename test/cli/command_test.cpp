// The command, the examples and the benchmark, run as a user would.
#include <span>

#include <nlohmann/json.hpp>

#include "logs.hpp"
#include "support/files.hpp"
#include "support/rig.hpp"

namespace millpond::test {
namespace {

using nlohmann::json;

constexpr std::string_view kSmallTrace =
    "Thread,Time,Action,Pointer,Size,Stream\n"
    "1,0,allocate,0x100,6291456,0\n"
    "1,0,allocate,0x200,6291457,0xa\n"
    "1,0,free,0x200,6291457,0\n"
    "1,0,allocate,0x300,7,0xa\n"
    "1,0,free,0x100,6291456,0\n";

std::string command() { return built("src/cli/millpond"); }
std::string device() { return g_simulator != nullptr ? " --device sim" : " --device 0"; }

Finished replay(const std::string& path, const std::string& flags) {
  return run_shell(command() + " replay '" + path + "' " + flags);
}

struct RealTrace {
  const char* name;
  std::uint64_t allocations;
  Bytes peak_live;
  double most_held;
};

constexpr auto kTraces = std::to_array<RealTrace>({
    {"gpt2_fixed", 29'108, 13'594'206'920, 1.03},
    {"llama_lora_varlen", 78'645, 7'476'842'016, 1.03},
    {"llama_generate", 96'557, 6'010'092'952, 1.03},
    {"resnet_multiscale", 31'810, 9'214'826'512, 1.03},
    {"bert_four_streams", 58'250, 1'942'953'752, 1.15},
});

}  // namespace

CONTRACT_TEST("replay reports exact figures, from a file or standard input") {
  const TempFile trace{kSmallTrace};
  const std::string flags = " --json --verify --conf " + each_backing() + device();
  const Finished finished = replay(trace.path(), flags);
  REQUIRE_MESSAGE(finished.status == 0, finished.err);
  const json result = json::parse(finished.out);
  CHECK(result["allocations"] == 3);
  CHECK(result["failed_allocations"] == 0);
  CHECK(result["streams"] == 2);
  CHECK(result["peak_live_bytes"] == 12'582'913);
  CHECK(result["peak_held_bytes"] > 12'582'913);
  CHECK(result["pages_created"] > 0);
  CHECK(result["verify"] == "clean");
  CHECK(result["device"] == 0);
  CHECK(result["device_name"].is_string());
  CHECK(result["simulated"] == (g_simulator != nullptr));
  const Finished piped = replay("-", flags + " < " + trace.path());
  CHECK(json::parse(piped.out)["peak_live_bytes"] == 12'582'913);
}

TEST_CASE("replay carries on past a failed allocation, skips its free, and exits with 1") {
  const TempFile trace{kSmallTrace};
  for (const char* flags : {"--conf limit=8MiB", "--sim-memory 8MiB"}) {
    const Finished finished = replay(trace.path(), flags + device() + " --json");
    CHECK(finished.status == 1);
    CHECK(contains(finished.err, "line 3: out of memory"));
    const json result = json::parse(finished.out);
    CHECK(result["allocations"] == 2);
    CHECK(result["failed_allocations"] == 1);
    CHECK(result["frees"] == 1);
    CHECK(result["peak_live_bytes"] == 6'291'463);
  }
}

TEST_CASE("each --conf comes after MILLPOND_CONF") {
  const TempFile trace{kSmallTrace};
  const Finished finished =
      run_shell("MILLPOND_CONF=limit=2MiB,backing=direct " + command() +
                " replay --json --conf limit=none,debug=fill --conf headroom=1MiB " + trace.path() +
                device());
  CHECK(finished.status == 0);
  for (const char* option : {"limit=none,headroom=1MiB", "backing=direct", "debug=fill"})
    CHECK(contains(finished.out, option));
}

TEST_CASE("bad input exits with 2, a message, and no output") {
  const TempFile good{kSmallTrace};
  const TempFile bad{std::string{kSmallTrace} + "1,0,allocate,0x400,many,0\n"};
  const auto refused = [](const Finished& finished, std::string_view words) {
    CHECK(finished.status == 2);
    CHECK_MESSAGE(contains(finished.err, words), finished.err);
    CHECK(finished.out.empty());
  };
  refused(replay(bad.path(), "--device sim --json"), bad.path() + ": line 7: Size 'many'");
  refused(replay("/nonexistent", "--device sim"), "No such file");
  refused(replay(good.path(), "--device sim --conf limt=1"), "nearest known one is 'limit'");
  refused(replay(good.path(), "--device gpu"), "a device's number or sim");
  refused(replay(good.path(), "--device sim --sim-memory lots"), "--sim-memory is 'lots'");
  refused(replay(good.path(), "--sim-memory 1GiB"), "needs --device sim");
  refused(replay(good.path(), "--fast"), "--fast");
  refused(replay(good.path(), "--limit=1G"), "write --conf limit=VALUE");
  refused(run_shell(command() + " run --summary --log x -- true"), "write --conf log=VALUE");
  refused(run_shell(command()), "Say where the memory went");
  refused(run_shell(command() + " repot x"), "'repot' is no command");
  // No driver, or no device: it never falls back to the simulated one.
  refused(run_shell("CUDA_VISIBLE_DEVICES=-1 " + command() + " replay " + good.path()),
          "NVIDIA driver");
}

TEST_CASE("help lists the options, and a program's own flags are not taken for them") {
  for (const char* name : {" run", " replay"})
    CHECK(contains(run_shell(command() + name + " --help").out, "lease_limit"));
  CHECK(run_shell(command() + " run /bin/echo --limit").out == "--limit\n");
}

CONTRACT_TEST("info lists a device and its backings") {
  const Finished finished = run_shell(command() + " info" + device());
  CHECK(finished.status == 0);
  CHECK(contains(finished.out, "device 0: "));
  CHECK(contains(finished.out, "simulated") == (g_simulator != nullptr));
  const json result = json::parse(run_shell(command() + " info --json" + device()).out);
  CHECK(result["devices"][0]["backings"].back() == "direct");
  if (g_simulator != nullptr) CHECK(result["devices"][0]["device_bytes"] == 80 * kGiB);
}

CONTRACT_TEST("real traces hold little more than they use") {
  for (const RealTrace& trace : kTraces) {
    INFO(std::string{trace.name});
    const json result = json::parse(replay(trace_path(trace.name), "--json" + device()).out);
    CHECK(result["allocations"] == trace.allocations);
    CHECK(result["peak_live_bytes"] == trace.peak_live);
    CHECK(result["peak_held_bytes"] <= trace.most_held * static_cast<double>(trace.peak_live));
  }
}

CONTRACT_TEST("real traces complete and verify under a limit of 1.03 times their peak") {
  for (const RealTrace& trace : std::span{kTraces}.last(kSanitized ? 1 : kTraces.size())) {
    const std::string limit = std::to_string(trace.peak_live + trace.peak_live * 3 / 100);
    const Finished finished =
        replay(trace_path(trace.name), "--verify --conf limit=" + limit + device());
    CHECK_MESSAGE(finished.status == 0, std::string{trace.name}, finished.err);
    CHECK(contains(finished.out, "verify: clean"));
  }
}

CONTRACT_TEST("the manual's examples run") {
  // An unmodified program gets the simulated driver by finding it under the real one's name.
  const std::string driver = g_simulator != nullptr ? "LD_LIBRARY_PATH=" + built("src/sim") : "";
  const Finished basics = run_shell(driver + " " + built("docs/examples/basics"));
  CHECK_MESSAGE(basics.status == 0, basics.err);
  CHECK(contains(basics.out, "allocations: 2 served"));
  const Finished limits = run_shell(driver + " " + built("docs/examples/limits"));
  CHECK_MESSAGE(limits.status == 0, limits.err);
  CHECK(contains(limits.out, "the limit is 64.00 MiB"));
  const Finished regions = run_shell(driver + " " + built("docs/examples/regions"));
  CHECK_MESSAGE(regions.status == 0, regions.err);
  CHECK(contains(regions.out, "paused"));
}

TEST_CASE("the benchmark prints tables and JSON, and names the peers that it lacks") {
  const TempFile trace{kSmallTrace};
  const TempFile output;
  const Finished finished =
      run_shell(built("bench/millpond-bench") + " --quick --device sim --json " + output.path() +
                " " + trace.path());
  REQUIRE_MESSAGE(finished.status == 1, finished.err);
  CHECK(contains(finished.out, "On the simulated driver"));
  CHECK(contains(finished.out, "RMM pool: missing"));
  for (const std::string& said : {finished.out, finished.err})
    CHECK(contains(said, "INCOMPLETE: these results lack cudaMalloc; cudaMallocAsync; "));
  const json results = json::parse(read_file(output.path()));
  CHECK(contains(results["lacking"].dump(), "RMM arena"));
  CHECK(results["allocators"]["millpond"]["pair/4 KiB"] > 0);
}

TEST_CASE("the benchmark reports held-out traces apart, and does not lack a peer that is skipped") {
  const Folder folder;
  std::filesystem::create_directory(folder.path("held-out"));
  folder.write("tuned.csv", kSmallTrace);
  folder.write("held-out/fresh.csv", kSmallTrace);
  const Finished finished =
      folder.run(built("bench/millpond-bench") + " --quick --device sim --json out --part replay" +
                 " --only attached,arena --skip arena . held-out");
  REQUIRE_MESSAGE(finished.status == 0, finished.err);
  const std::size_t heading = finished.out.find("held out of tuning");
  REQUIRE(heading != std::string::npos);
  CHECK(finished.out.rfind("tuned |") < heading);
  CHECK(finished.out.find("fresh |") > heading);
  CHECK(json::parse(folder.read("out"))["allocators"]["millpond"]["held/held-out/fresh"] >= 1);
}

TEST_CASE("the benchmark runs only the parts and the allocators that are asked for") {
  const TempFile output;
  const Finished finished =
      run_shell(built("bench/millpond-bench") + " --quick --device sim --json " + output.path() +
                " --part cross-free,no-stream,pipeline --only attached,bare");
  REQUIRE_MESSAGE(finished.status == 0, finished.err);
  const json allocators = json::parse(read_file(output.path()))["allocators"];
  REQUIRE(allocators.size() == 1);
  const json& figures = allocators.at("millpond");
  for (const char* name : {"cross-free/p99", "no-stream/p99", "pipeline/8 MiB"})
    CHECK(figures.at(name) > 0);
  CHECK(figures.at("pipeline held/8 MiB") >= 8);
  CHECK(!figures.contains("pair/4 KiB"));
}

TEST_CASE("a refusal names its cause, and a file's name in it stays text") {
  const Folder folder;
  folder.write("in",
               "Action,Pointer,Size,Stream\nallocate,a,1,0\nAction,Pointer,Size,Stream,Tag\n"
               "allocate,b,1,0,x\n");
  folder.refuses("millpond report in", "a second trace, with other columns");
  folder.write("in", "\3757zXZ and so on");
  folder.refuses("millpond report in", "this is xz data");
  folder.refuses("millpond report 'a\x1b[31m'", R"(a\x1b[31m)");
  folder.write("in", "Action,Pointer,Size,Stream\nallocate,a,1,0\n");
  folder.refuses("millpond replay - --device sim --conf trace=in < in", "would replace it");
}

}  // namespace millpond::test
