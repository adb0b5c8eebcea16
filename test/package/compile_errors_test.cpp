// What the compiler tells a user who makes a likely mistake.
#include "base/text.hpp"
#include "support/check.hpp"
#include "support/files.hpp"

namespace millpond::test {
namespace {

Finished compile_body(const std::string& body, const char* flags = "") {
  const TempFile source{
      text("#include <millpond/millpond.hpp>\nusing namespace millpond;\n"
           "void f(CUstream_st* raw, Pool pool, DeviceBox& box) {{ {}; }}",
           body)};
  return run_shell(text("LC_ALL=C c++ -std=c++17 -fsyntax-only {} -I'{}' -x c++ {}", flags,
                        source_path("include"), source.path()));
}

std::size_t times_in(std::string_view whole, std::string_view part) {
  std::size_t count = 0;
  for (auto at = whole.find(part); at != std::string_view::npos; at = whole.find(part, at + 1))
    ++count;
  return count;
}

}  // namespace

TEST_SUITE_BEGIN("package");

TEST_CASE("a raw stream gets one error, which names the two choices") {
  for (const char* body : {"DeviceBytes lease(8, raw)", "AlignedBuffer<int> array(8, raw, pool)",
                           "DeviceBuffer<bool> flags(8, raw)", "box.memset_d8(0, raw)",
                           "pool.allocate(8, raw)", "pool.allocate_shareable(8, raw)"}) {
    const std::string errors = compile_body(body).err;
    CHECK_MESSAGE(times_in(errors, "error:") == 1, errors);
    CHECK(contains(errors, "BareStream{handle} or millpond::Stream::attach"));
  }
}

TEST_CASE("where a bare stream would not do, the error names the one choice") {
  const std::string errors = compile_body("pool.record_stream(Block{}, raw)").err;
  CHECK_MESSAGE(times_in(errors, "error:") == 1, errors);
  CHECK(contains(errors, "pass millpond::Stream::attach"));
}

TEST_CASE("an element that is not safe to copy as bytes gets an error that names the trait") {
  CHECK(contains(compile_body("DeviceBuffer<std::string> strings").err, "IsDeviceCopyable"));
}

TEST_CASE("load and store are deprecated only for those who ask") {
  const std::string body = "char text[4]; box.load(text); box.store(text)";
  CHECK(compile_body(body, "-Werror").status == 0);
  const Finished asked = compile_body(body, "-DMILLPOND_DEPRECATE_LOAD_STORE");
  CHECK(asked.status == 0);
  CHECK(contains(asked.err, "call it upload"));
  CHECK(contains(asked.err, "call it download"));
}

TEST_SUITE_END();

}  // namespace millpond::test
