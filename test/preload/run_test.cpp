// Unmodified programs under millpond run, and the C interface.
#include <future>

#include "../cli/logs.hpp"
#include "driver/device.hpp"
#include "support/green.hpp"
#include "support/rig.hpp"

namespace millpond::test {
namespace {

/// The start of a command line; the program follows.
std::string under_millpond(const std::string& flags = "") {
  const char* environment = kSanitized ? "ASAN_OPTIONS=detect_leaks=0" : "";
  return text("{} {} run {} {} -- ", environment, built("src/cli/millpond"),
              g_simulator != nullptr ? "--device sim" : "", flags);
}

Finished client(const std::string& scenario, const std::string& flags = "") {
  const Finished finished =
      run_shell(under_millpond(flags) + built("test/preload/client") + " " + scenario);
  CHECK_MESSAGE(finished.status == 0, scenario, " ", flags, ": ", finished.err);
  return finished;
}

std::string summary_of(const std::string& command) {
  const Finished finished =
      run_shell("CUDA_MODULE_LOADING=LAZY " + under_millpond("--summary") + command);
  CHECK_MESSAGE(finished.status == 0, command, finished.err);
  return finished.err;
}

/// Checks that it prints the same with and without, and returns its pool in the log.
json same_either_way(const std::string& command, const std::string& filter = "cat") {
  const Folder folder;
  const std::string tail = command + " > out && " + filter + " out";
  auto plain = std::async([&] { return Folder{}.run("export CUDA_MODULE_LOADING=LAZY; " + tail); });
  const Finished served = folder.run("export CUDA_MODULE_LOADING=LAZY; " +
                                     under_millpond("--preload-only --conf log=%p.jsonl") + tail);
  REQUIRE_MESSAGE(served.status == 0, command, served.err);
  CHECK(!served.out.empty());
  CHECK(served.out == plain.get().out);
  const json pool = folder.pools("millpond report --json *.jsonl").at(0);
  CHECK(pool["finished"] == true);
  MESSAGE(command, ": ", pool["allocations"], " allocations, peak ", pool["peak_live_bytes"]);
  return pool;
}

}  // namespace

CONTRACT_TEST("every way to the driver's functions is served, and nothing else changes") {
  CHECK(contains(client("routes", "--summary").err, "allocations: 9 served"));
}

CONTRACT_TEST("every name that has no hook resolves to the driver's own") {
  const auto names_from = [](const std::string& command) {
    return run_shell(command + R"( | grep -oE '\bcu[A-Z]\w*')").out;
  };
  const TempFile all{names_from("nm -D --defined-only " + built("src/sim/libcuda.so.1"))};
  const TempFile hooked{names_from("strings " + built("src/libmillpond_preload.so"))};
  const TempFile rest{run_shell(text("grep -vxFf {} {}", hooked.path(), all.path())).out};
  client("names < " + rest.path());
}

CONTRACT_TEST("a program that links millpond gets a summary too") {
  const Finished finished =
      run_shell(under_millpond("--summary --conf limit=64MiB") + built("test/c-program"));
  CHECK_MESSAGE(finished.status == 0, finished.err);
  CHECK_MESSAGE(contains(finished.err, "c-program (pid "), finished.err);
  CHECK(contains(finished.err, " served"));
}

CONTRACT_TEST("cuMemFree waits for the device, or with free=deferred takes a fence") {
  client("wait");
  client("deferred", "--conf free=deferred");
}

CONTRACT_TEST("a capture can begin while a free waits") { client("capture"); }

CONTRACT_TEST("stream-ordered memory stays its stream's, also after that is destroyed") {
  client("streams");
}

CONTRACT_TEST("a free on the legacy stream comes after the blocking streams' work") {
  client("legacy");
}

CONTRACT_TEST("queries answer for the program's own blocks, and errors are the driver's") {
  client("queries", "--conf " + each_backing());
}

CONTRACT_TEST(
    "managed memory, unknown pointers, graph nodes and pools for export are the driver's") {
  CHECK(contains(client("untouched", "--summary").err, "allocations: 3 served"));
}

CONTRACT_TEST("a limit is a hard cap, and cached bytes count as free") {
  client("limit", "--conf limit=100MiB");
}

CONTRACT_TEST("the card has one size, which is the limit if there is one") {
  CHECK(client("size", "--conf limit=100MiB").out == "100\n");
  const int whole = std::stoi(client("size").out);
  CHECK(std::stoi(client("size", "--conf limit=50%").out) == whole / 2);
}

CONTRACT_TEST("a driver pool has its own figures, and peaks that can be reset") {
  client("pool-figures");
}

CONTRACT_TEST("a driver pool releases at its threshold, its trim and its end") {
  client("pool-release");
}

CONTRACT_TEST("a driver pool that is made current serves, or is stood in for") {
  CHECK(contains(client("pool-choice", "--summary").err, "allocations: 4 served"));
}

TWO_DEVICE_TEST("a driver pool opens to a peer without starting a context there") {
  for (const char* backing : {"vmm", "mempool"})
    client("pool-access", text("--conf backing={}", backing));
}

CONTRACT_TEST("a full cache starves neither the driver nor a foreign allocation") {
  client("full");
}

CONTRACT_TEST("legacy IPC works on pages and on the direct backing, and on mempool says so") {
  for (const char* backing : {"vmm", "direct"}) {
    client("export", text("--conf backing={} {}", backing,
                          g_simulator != nullptr ? "--sim-card legacy-ipc" : ""));
  }
  const Finished refused = run_shell(under_millpond("--conf backing=mempool") +
                                     built("test/preload/client") + " export");
  CHECK(refused.status == 4);
  CHECK(contains(refused.err, "use vmm or direct"));
}

CONTRACT_TEST("frees from destructors and exit handlers, and a thread at work, leave a whole log") {
  const Folder folder;
  const int runs = g_simulator != nullptr && !kSanitized ? 200 : 8;
  const Finished finished = folder.run_many(
      runs, under_millpond("--conf log=$N.jsonl") + built("test/preload/client") + " exit");
  CHECK_MESSAGE(finished.status == 0, finished.err);
  CHECK(folder.run("tail -qn 1 *.jsonl | grep -c summary").out == text("{}\n", runs));
}

CONTRACT_TEST("a forked child's frees do nothing, and its allocations fail") {
  client(kHeapSurvivesFork ? "busy-fork" : "fork");
}

CONTRACT_TEST("a reset frees the context's blocks, and a late free of one harms nothing") {
  CHECK(client("reset").out.empty());
  client("paused-reset");
  if (g_simulator != nullptr) client("reset", "--conf backing=mempool");
}

CONTRACT_TEST("a block says that it can be exported unless it overflowed") {
  client("overflow", "--conf limit=8MiB,overflow=64MiB");
}

CONTRACT_TEST("SYNC_MEMOPS on a pooled block sets its context's flag, and keeps the others") {
  CHECK(client("sync-memops").err.empty());
}

CONTRACT_TEST("a context's blocks end with it, and the pool makes no context of its own") {
  client("contexts");
}

TEST_CASE("the end of a context waits for a thread that is polling one of its streams") {
  for (const std::string ending : {"destroy", "reset"}) {
    client(ending + "-in-miss");
    client(ending + "-in-release", "--conf release_after=10ms");
  }
}

CONTRACT_TEST("contexts end while another's thread misses and trims, and release_after runs") {
  client("busy-endings", "--conf release_after=10ms");
}

CONTRACT_TEST("the exit waits for a thread of ours that is in cuMemFree") {
  client("exit-in-release", "--conf backing=direct,release_after=10ms");
}

GREEN_TEST("the end of a green context frees no live block") {
  CHECK(contains(client("green-end", "--summary").err, "allocations: 8 served"));
  if (g_simulator == nullptr) return;
  for (const char* backing : {"mempool", "direct"})
    client("green-end", text("--conf backing={}", backing));
}

GREEN_TEST("what a green stream freed is not reused while its work runs, even after its end") {
  client("green-stream");
  client("green-default");
}

GREEN_TEST("cuMemFree waits for a green context and its primary one, from either") {
  client("green-wait");
}

CONTRACT_TEST("threads allocate, capture and destroy streams at once") {
  client("threads");
  client("threads", "--conf free=deferred");
}

TWO_DEVICE_TEST("peer access reaches pooled memory, and a free waits for the peer") {
  client("peer", "--conf " + each_backing());
}

TWO_DEVICE_TEST("a copy between two devices needs no peer access") {
  for (const char* backing : {"vmm", "mempool"})
    client("linked-devices", text("--conf backing={}", backing));
}

TEST_CASE("devices that can have no peer access copy too, and a 2D copy says that it cannot") {
  CHECK(contains(client("unlinked-devices").err, "device 0 has no peer access to device 1"));
}

TEST_CASE("cuCtxDisablePeerAccess says once that pooled memory stays open") {
  CHECK(client("disable-peer").err ==
        "millpond: warning: cuCtxDisablePeerAccess leaves pooled memory open to the peer\n");
  CHECK(client("disable-peer", "--conf backing=direct").err.empty());
}

CONTRACT_TEST("with guards, a copy or a fill outside a live block fails") {
  CHECK(client("bounds", "--conf debug=guard").err.empty());
}

CONTRACT_TEST("cuCtxDetach does to blocks what it does to the driver's memory") {
  client("detach");
}

TEST_CASE("a free leaves a recapture valid") { client("recapture"); }

TEST_CASE("pages are made for the decompressor where the device has one") {
  CHECK(capable_memory_of(0, {}).allocFlags.usage == 0);
#ifdef CU_MEM_CREATE_USAGE_HW_DECOMPRESS
  CHECK(capable_memory_of(0, {.decompresses = true}).allocFlags.usage ==
        CU_MEM_CREATE_USAGE_HW_DECOMPRESS);
#endif
}

TEST_CASE("the preload does nothing to a process that does not use CUDA") {
  const std::string preload = "LD_PRELOAD=libmillpond_preload.so LD_LIBRARY_PATH=" + built("src");
  for (const char* command : {"/bin/true", "sh -c 'ls / > /dev/null'",
                              "python3 -c 'import ctypes; ctypes.CDLL(None).getpid()'"}) {
    const Finished finished = run_shell(text("MILLPOND_CONF=nonsense {} {}", preload, command));
    CHECK(finished.status == 0);
    CHECK((finished.out + finished.err).empty());
  }
  const std::string loaded = run_shell(preload + " cat /proc/self/maps").out;
  CHECK(contains(loaded, "libmillpond_preload.so"));
  for (const char* name : {"libmillpond.so", "libcuda", "libstdc++"})
    CHECK(!contains(loaded, name));
  CHECK(
      run_shell("nm -Dj --defined-only " + built("src/libmillpond_preload.so") + " | LC_ALL=C sort")
          .out ==
      "__asan_default_options\n__gmon_start__\ndlsym\nmillpondRealDlsym\nmillpondTakeDriver\n");
}

TEST_CASE("millpond run passes on arguments, the exit status and signals") {
  const Folder folder;
  for (const std::string flags : {"", "--summary"}) {
    const std::string run = under_millpond(flags);
    const Finished echo =
        folder.run(run + R"(sh -c 'printf "%s|" "$@"; exit 7' - --conf '[a,b]' '' --)");
    CHECK(echo.status == 7);
    CHECK(echo.out == "--conf|[a,b]||--|");
    CHECK(contains(echo.err, "nothing was intercepted") == !flags.empty());
    CHECK(folder.run(run + "sh -c 'kill -USR1 $$'; echo $?").out == "138\n");
    CHECK(folder
              .run("rm -f up; " + run +
                   "sh -c 'trap \"exit 9\" TERM; touch up; while :; do sleep .01; done' & "
                   "while [ ! -e up ]; do sleep .01; done; kill $!; wait $!")
              .status == 9);
    CHECK(folder.run(run + "./missing").status == 127);
    CHECK(folder.run(run + "./up").status == 126);
  }
  folder.refuses("millpond run --conf limmit=1 -- echo ran", "nearest known one is 'limit'");
  folder.refuses("millpond run --device 1 -- echo ran", "can only be sim");
  folder.refuses("millpond run", "name a program");
  CHECK(folder.run("millpond run echo --summary -- x").out == "--summary -- x\n");
}

CONTRACT_TEST("a C99 program uses the whole C interface") {
  const std::string driver = g_simulator != nullptr ? "LD_LIBRARY_PATH=" + built("src/sim") : "";
  const Finished finished =
      run_shell(driver + " MILLPOND_CONF=limit=64MiB " + built("test/c-program"));
  CHECK_MESSAGE(finished.status == 0, finished.err);
}

TOOLKIT_TEST("programs on Thrust, cuBLAS and cuFFT give the same results under millpond run") {
  CHECK(same_either_way(built("bench/bench-unmodified") + " quick",
                        "grep checksum")["peak_live_bytes"] >= 8 * kMiB);
  for (const char* kind : {"shared", "static", "per-thread"}) {
    const std::string program = built(text("test/preload/runtime-{}", kind).c_str());
    // Two are its own, and the rest the libraries'.
    CHECK(same_either_way(program)["allocations"] > 2);
    CHECK(contains(summary_of(program + " alone"), "allocations: 2 served"));
  }
  CHECK(contains(summary_of(built("test/preload/runtime-static") + " crowd"), " served"));
}

TOOLKIT_TEST("cuDNN starts and gives right results with the preload in an odd place") {
  const Folder folder;
  const Finished finished =
      folder.run(text(R"(mkdir 'an odd place'; cp {} {} 'an odd place'
              CUDA_MODULE_LOADING=LAZY LD_PRELOAD=libmillpond_preload.so \
              LD_LIBRARY_PATH="$PWD/an odd place:$LD_LIBRARY_PATH" {} -tc='on one stream*forward*')",
                      built("src/libmillpond_preload.so"), built("src/libmillpond.so.0"),
                      built("test/toolkit/millpond-toolkit-tests")));
  CHECK_MESSAGE(finished.status == 0, finished.out, finished.err);
  CHECK(!contains(finished.out, " 0 passed"));
  CHECK_MESSAGE(finished.err.empty(), finished.err);
}

TEST_CASE("four frameworks give the same results under millpond run" *
          doctest::test_suite("frameworks")) {
  const std::string script = "python3 '" + source_path("test/preload/frameworks.py") + "' ";
  std::vector<std::future<json>> jobs;
  for (const char* name : {"torch", "cupy", "numba", "jax"}) {
    jobs.push_back(std::async([&, name] { return same_either_way(script + name); }));
  }
  for (std::future<json>& job : jobs) CHECK(job.get()["peak_live_bytes"] > 4096);
}

TEST_CASE("PyTorch, CuPy and JAX hand each other arrays in one process" *
          doctest::test_suite("frameworks")) {
  const Folder folder;
  const Finished finished = folder.run(text("CUDA_MODULE_LOADING=LAZY {}python3 '{}' together",
                                            under_millpond("--conf log=%p.jsonl"),
                                            source_path("test/preload/frameworks.py")));
  REQUIRE_MESSAGE(finished.out == "3773\n", finished.err);
  CHECK_MESSAGE(!contains(finished.err, "keeps its own allocator"), finished.err);
  // Each of the three allocates at each of 48 turns.
  CHECK(folder.pools("millpond report --json *.jsonl").at(0)["allocations"] >= 3 * 48);
}

TEST_CASE("PyTorch, CuPy and JAX take turns at 60% of the card" *
          doctest::test_suite("frameworks")) {
  const Folder folder;
  const Finished finished = folder.run(text("CUDA_MODULE_LOADING=LAZY {}python3 '{}' turns",
                                            under_millpond("--preload-only --conf log=%p.jsonl"),
                                            source_path("test/preload/frameworks.py")));
  // Each of six turns adds up 0 to 63.
  REQUIRE_MESSAGE(finished.out == "12096\n", finished.err);
  const json pool = folder.pools("millpond report --json *.jsonl").at(0);
  const auto share = [&](const char* field) {
    return pool[field].get<double>() / pool["device_bytes"].get<double>();
  };
  MESSAGE("peak live ", share("peak_live_bytes"), ", peak held ", share("peak_held_bytes"));
  CHECK(share("peak_live_bytes") > 0.59);
  CHECK(pool["failed_allocations"] == 0);
}

}  // namespace millpond::test
