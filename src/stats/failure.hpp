// Why an allocation failed, and what would help.
#pragma once

#include <string>

#include "stats/reading.hpp"

namespace millpond::detail {

enum class Cause : std::uint8_t { limit, device, addresses, lease_limit };

struct Failure {
  Cause cause = Cause::device;
  Bytes request = 0;
  std::string_view tag;
  int device = 0;
  Bytes device_memory = 0;
  Bytes limit = kUnlimited;
  Bytes headroom = 0;
  Bytes lease_limit = kUnlimited;
  bool pages_move = true;

  /// What other processes, libraries and pools hold on the device.
  [[nodiscard]] Bytes others(const Reading& reading) const {
    return excess(device_memory, reading.device_free + reading.stats.held_bytes);
  }
};

/// One sentence: the thing most likely to help.
std::string advise(const Failure& failure, const Reading& reading);

/// The whole message, advice included.
std::string explain(const Failure& failure, const Reading& reading);

}  // namespace millpond::detail
