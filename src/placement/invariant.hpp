// The check that validators are written with.
#pragma once

#include <stdexcept>

namespace millpond::detail {

inline void invariant(bool holds, const char* statement) {
  if (!holds) throw std::logic_error{statement};
}

}  // namespace millpond::detail
