// Finds the libraries that belong with the command.
#pragma once

#include <string>

namespace millpond::cli {

/// The whole path of `name`, in the build folder or where it is installed. Throws if it is missing.
std::string own_file(const std::string& name);

}  // namespace millpond::cli
