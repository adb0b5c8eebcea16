// Optional: lets the fmt library format millpond's types, as to_string does.
#pragma once

#include <fmt/format.h>

#include "millpond/millpond.hpp"

namespace millpond::impl {

struct Formatter : fmt::formatter<fmt::string_view> {
  template <typename T, typename FormatContext>
  auto format(const T& value, FormatContext& context) const {
    return fmt::formatter<fmt::string_view>::format(millpond::to_string(value), context);
  }
};

}  // namespace millpond::impl

template <>
struct fmt::formatter<millpond::Context> : millpond::impl::Formatter {};
template <>
struct fmt::formatter<millpond::DeviceBytes> : millpond::impl::Formatter {};
template <>
struct fmt::formatter<millpond::Options> : millpond::impl::Formatter {};
template <>
struct fmt::formatter<millpond::Snapshot> : millpond::impl::Formatter {};
template <>
struct fmt::formatter<millpond::Stats> : millpond::impl::Formatter {};
