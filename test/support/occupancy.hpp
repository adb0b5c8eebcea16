// The simple model that placement is checked against: which ranges are taken.
#pragma once

#include <map>

#include "base/bits.hpp"

namespace millpond::test {

class Occupancy {
 public:
  /// False if any of it is taken already.
  [[nodiscard]] bool take(detail::Address begin, detail::Bytes size) {
    if (!is_free(begin, size)) return false;
    ends_[begin] = begin + size;
    return true;
  }

  void give_back(detail::Address begin) { ends_.erase(begin); }

  [[nodiscard]] bool is_free(detail::Address begin, detail::Bytes size) const {
    const auto after = ends_.lower_bound(begin + size);
    return after == ends_.begin() || std::prev(after)->second <= begin;
  }

 private:
  std::map<detail::Address, detail::Address> ends_;
};

}  // namespace millpond::test
