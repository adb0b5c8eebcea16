// A seeded walk through the driver's and the runtime's calls gets the same answers with millpond.
#include <algorithm>
#include <future>
#include <regex>
#include <set>
#include <sstream>

#include "base/text.hpp"
#include "support/files.hpp"
#include "support/rig.hpp"

namespace millpond::test {
namespace {

/// A row of the table in docs/process.md, and the calls of the walk that it excuses.
struct Excuse {
  const char* row;  ///< How its first cell starts.
  const char* calls;
  const char* cured_by = "";  ///< An option under which they get no excuse.
};

constexpr std::array kExcuses{
    Excuse{"a copy or fill past", "transfer [a-z-]+ (past|freed)-", "debug=guard"},
    Excuse{"legacy IPC", "ipc (async|pooled)"},
    Excuse{
        "the pointer attributes for",
        "attribute (ipc-capable|rdma-capable|decompress|sync-memops) (plain|pitched|async|pooled)"},
};

std::vector<std::string> walk_lines(const std::string& command) {
  const Finished finished = run_shell("CUDA_MODULE_LOADING=LAZY " + command);
  std::vector<std::string> lines;
  std::istringstream output{finished.out};
  for (std::string line; std::getline(output, line);) lines.push_back(line);
  if (finished.status != 0)
    lines.push_back(text("ended with {}: {}", finished.status, finished.err));
  return lines;
}

/// Returns the rows that excused something.
std::set<std::string> compare_walks(const char* program, int seed, const std::string& options) {
  constexpr std::size_t kSteps = 3000;
  const bool simulated = g_simulator != nullptr;
  const std::string walk =
      text("{} {} {} {}", built(program), seed, kSteps, simulated ? "bold" : "");
  const std::string environment = kSanitized ? "ASAN_OPTIONS=detect_leaks=0 " : "";
  auto later = std::async(
      std::launch::async, walk_lines,
      environment + (simulated ? "LD_LIBRARY_PATH=" + built("src/sim") : "") + " " + walk);
  const auto served =
      walk_lines(text("{}{} run {} --conf {} -- {}", environment, built("src/cli/millpond"),
                      simulated ? "--device sim" : "", options, walk));
  const auto plain = later.get();
  REQUIRE(!plain.empty());
  REQUIRE_MESSAGE(!plain.back().starts_with("ended"), plain.back());
  REQUIRE(plain.size() > kSteps);
  REQUIRE_MESSAGE(served.size() == plain.size(), (served.empty() ? "" : served.back()));

  std::vector<std::pair<std::regex, const char*>> excuses;
  for (const Excuse& excuse : kExcuses) {
    if (options != excuse.cured_by)
      excuses.emplace_back(std::regex{text("^(driver|runtime) ({})", excuse.calls)}, excuse.row);
  }
  std::set<std::string> used;
  const auto call_of = [](const std::string& line) { return line.substr(0, line.find(" -> ")); };
  for (std::size_t i = 0; i < plain.size(); ++i) {
    if (plain[i] == served[i]) continue;
    REQUIRE(call_of(plain[i]) == call_of(served[i]));
    const auto excuse = std::ranges::find_if(
        excuses, [&](const auto& one) { return std::regex_search(plain[i], one.first); });
    CHECK_MESSAGE(excuse != excuses.end(), text("seed {}, {}, line {}: '{}' became '{}'", seed,
                                                options, i + 1, plain[i], served[i]));
    if (excuse != excuses.end()) used.insert(excuse->second);
  }
  return used;
}

}  // namespace

CONTRACT_TEST("a walk through the driver's calls gets the same answers as without millpond") {
  // An excuse that nothing needs is out of date. It would also show that nothing was served.
  CHECK(compare_walks("test/preload/answers", 1, "backing=vmm").contains(kExcuses[0].row));
  compare_walks("test/preload/answers", 2, "debug=guard");
  // On the simulated driver this seed asks about a freed address whose cache has closed.
  compare_walks("test/preload/answers", 15, "backing=direct");
}

TOOLKIT_TEST("a walk through the runtime's calls gets the same answers as without millpond") {
  CHECK(compare_walks("test/preload/answers-runtime", 4, "backing=vmm").size() == kExcuses.size());
  compare_walks("test/preload/answers-runtime", 5, "debug=guard");
}

TEST_CASE("the manual's table has each answer that a walk excuses") {
  const std::string manual = read_file(source_path("docs/process.md"));
  for (const Excuse& excuse : kExcuses) {
    const std::size_t row = manual.find(text("\n| {}", excuse.row));
    REQUIRE_MESSAGE(row != std::string::npos, excuse.row);
    CHECK(contains(manual.substr(row, manual.find('\n', row + 1) - row), excuse.cured_by));
  }
}

}  // namespace millpond::test
