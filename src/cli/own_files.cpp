// Finds the libraries that belong with the command.
#include "cli/own_files.hpp"

#include <filesystem>

#include "base/text.hpp"

namespace millpond::cli {

std::string own_file(const std::string& name) {
  const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  for (const char* relative :
       {MILLPOND_BIN_TO_LIB "/millpond", MILLPOND_BIN_TO_LIB, "..", "../src"}) {
    if (std::error_code none; exists(folder / relative / name, none)) {
      return canonical(folder / relative / name);
    }
  }
  detail::fail(ErrorCode::invalid_value, "cannot find {}, which belongs in {}", name,
               (folder / MILLPOND_BIN_TO_LIB).lexically_normal().native());
}

}  // namespace millpond::cli
