// Sizes and durations as people write them.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

#include "base/bits.hpp"
#include "base/private_api.hpp"

namespace millpond::detail {

/// A non-negative decimal and whatever follows it, in lower case and without spaces.
struct Quantity {
  long double number = 0;
  std::string unit;
};

std::optional<Quantity> parse_quantity(std::string_view input);

/// "4096", "1.5 GiB", "512m". KB, MB, GB and TB are powers of 1000; the rest, of 1024.
MILLPOND_PRIVATE std::optional<Bytes> parse_size(std::string_view input);

/// "250ms", "10s", "2min", or "0".
std::optional<std::chrono::milliseconds> parse_duration(std::string_view input);

/// Rounded for reading: "1.50 GiB".
MILLPOND_PRIVATE std::string format_size(Bytes bytes);

/// Exact, in the largest unit that divides it: "1536MiB".
std::string format_exact_size(Bytes bytes);

}  // namespace millpond::detail
