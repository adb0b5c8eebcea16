// An unmodified program's page-locked memory, under millpond run.
#include <algorithm>

#include "base/text.hpp"
#include "support/files.hpp"
#include "support/rig.hpp"

namespace millpond::test {
namespace {

/// With no flags for the command, it runs without millpond.
Finished host_client(const char* scenario, std::optional<std::string> flags = "") {
  const bool simulated = g_simulator != nullptr;
  std::string start = simulated ? "LD_LIBRARY_PATH=" + built("src/sim") : "";
  if (flags) {
    start =
        text("{} run {} {} --", built("src/cli/millpond"), simulated ? "--device sim" : "", *flags);
  }
  const Finished finished =
      run_shell(text("{} {} {} {}", kSanitized ? "ASAN_OPTIONS=detect_leaks=0" : "", start,
                     built("test/preload/host-client"), scenario));
  CHECK_MESSAGE(finished.status == 0, scenario, ": ", finished.err);
  return finished;
}

}  // namespace

CONTRACT_TEST("page-locked memory is served and reused, unless it is to be write-combined") {
  const std::string summary = host_client("reuse", "--summary").err;
  CHECK_MESSAGE(contains(summary, "host memory: 101 served, 0 refused, 0 left"), summary);
  CHECK(contains(summary, "peak held 10.00 MiB"));
}

CONTRACT_TEST("whoever looks for a memory bug gets the driver's own page-locked memory") {
  for (const std::string option : {"debug=guard", "cache=off"})
    CHECK(!contains(host_client("reuse", "--summary --conf " + option).err, "host memory"));
}

CONTRACT_TEST("questions about page-locked memory, and captures, go as without millpond") {
  for (const char* scenario : {"answers", "captures"}) {
    const Finished served = host_client(scenario, "--summary");
    CHECK(served.out == host_client(scenario, std::nullopt).out);
    CHECK_MESSAGE(contains(served.err, "page-locked host memory"), served.err);
  }
}

CONTRACT_TEST("cuMemFreeHost waits for the device, even with free=deferred") {
  host_client("wait");
  host_client("wait", "--conf free=deferred");
}

TWO_DEVICE_TEST("a freed page-locked block waits for another device, and the free does not") {
  host_client("other-device");
}

CONTRACT_TEST("host_limit refuses a program's page-locked memory, and says so once") {
  const std::string said = host_client("limit", "--conf host_limit=16MiB").err;
  CHECK(contains(said, "raise host_limit to 18MiB"));
  CHECK(std::ranges::count(said, '\n') == 1);
}

TEST_CASE("past the default limit the driver serves, and the pool gives way to it") {
  CHECK(contains(host_client("default-limit", "--summary").err, "1 left to the driver"));
  host_client("room");
}

CONTRACT_TEST("a program's page-locked memory ends with its context") { host_client("contexts"); }

CONTRACT_TEST("the child of a fork can read a program's page-locked memory") {
  host_client("fork");
}

TEST_CASE("whichever driver call fails, a program's page-locked memory is safe") {
  host_client("no-memory");
  host_client("faults");
}

}  // namespace millpond::test
