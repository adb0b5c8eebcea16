// The figures of one run, and how they are shown.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace millpond::bench {

inline constexpr const char* kSkipped = "skipped";

struct Column {
  std::string allocator;
  bool is_peer = false;
  std::string problem;                    ///< Why it is missing or incomplete.
  std::map<std::string, double> figures;  ///< By "group/case".

  /// It was asked for, and was missing or failed.
  [[nodiscard]] bool is_lacking() const { return !problem.empty() && problem != kSkipped; }

  [[nodiscard]] std::optional<double> find(const std::string& measure) const {
    const auto found = figures.find(measure);
    return found != figures.end() ? std::optional{found->second} : std::nullopt;
  }
};

struct Results {
  std::string device;
  bool simulated = false;
  std::vector<Column> columns;  ///< millpond's variants, and then the peers.
};

/// The allocators that are lacking, and a line that names them, which is empty if there is none.
std::vector<std::string> lacking(const Results& results);
std::string warning_of_lack(const Results& results);

/// Markdown tables.
std::string to_tables(const Results& results);

/// How many times smaller millpond's figure is than the best peer's, by "allocator: measure".
std::map<std::string, double> leads(const Results& results);

}  // namespace millpond::bench
