// Runs the programs that need the toolkit's libraries or a kernel, and the manual's other examples.
#include "support/files.hpp"
#include "support/rig.hpp"

namespace millpond::test {
namespace {

/// Loading every kernel of cuBLAS and cuDNN up front would take most of a minute.
Finished run_built(const char* program, const std::string& arguments = "") {
  const std::string driver = g_simulator != nullptr ? " LD_LIBRARY_PATH=" + built("src/sim") : "";
  return run_shell("CUDA_MODULE_LOADING=LAZY" + driver + " " + built(program) + " " + arguments);
}

void check_output(const char* program, std::string_view expected) {
  const Finished finished = run_built(program);
  CHECK_MESSAGE(finished.status == 0, finished.err);
  CHECK_MESSAGE(contains(finished.out, expected), finished.out);
}

std::string check_suite(const std::string& suite) {
  const Finished finished = run_built("test/toolkit/millpond-toolkit-tests", "-ts=" + suite);
  CHECK_MESSAGE(finished.status == 0, finished.out, finished.err);
  CHECK(!contains(finished.out, " 0 passed"));
  return finished.out;
}

}  // namespace

CONTRACT_TEST("the examples of buffers, boxes and tags run") {
  check_output("docs/examples/tags", "at the peak, activations had 48 MiB");
  check_output("docs/examples/buffers", "1000 floats take 4096 bytes\n3 4 0 9.5");
  check_output("docs/examples/boxes", "millpond! from context");
}

TOOLKIT_TEST("the examples of a lease and of kernels run") {
  check_output("docs/examples/lease", "should be 2048; the last is 2048");
  check_output("docs/examples/kernels", "from 1 to 100000");
}

TOOLKIT_TEST("cuBLAS, cuBLASLt and cuDNN give right results on leases") {
  MESSAGE(check_suite("libraries"));
}

TOOLKIT_TEST("kernels, Thrust and CCCL give right results") { MESSAGE(check_suite("kernels")); }

TOOLKIT_TEST("an index out of range traps with its message") {
  CHECK(contains(check_suite("trap"),
                 "millpond: index 5000000000 is out of range for a viewer of size 10"));
}

}  // namespace millpond::test
