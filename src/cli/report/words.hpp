// How a report words names, times and numbers.
#pragma once

#include <string>
#include <string_view>

#include "cli/report/digest.hpp"

namespace millpond::cli {

/// Safe for a terminal: control characters, direction overrides and bytes that are not UTF-8
/// become \xNN. It is cut to `most` characters.
std::string printable(std::string_view input, std::size_t most = 400);

/// Quoted and printable, so that no tag can pass for "untagged".
std::string tag_label(const TagShare& share);

/// "train.py:12 in step", or as much of that as is known.
std::string frame_label(const detail::StackFrame& frame);
/// A share by site. Its frame's label, marked if it is in a backward pass.
std::string site_label(const StackShare& share, const StackTable& table);

/// "250 ms", "12.5 s", "3 min 20 s", "2 h 05 min".
std::string duration(double seconds);
/// A duration, or "line 12".
std::string when(const Digest& digest, double t);

/// What the digest covers, on the clock that its other times are on: "8 s", or "from 5 s to 8 s".
std::string span_of(const Digest& digest);
/// The limit and the cap, or "no limit".
std::string bounds_of(const Digest& digest);

std::string percent(double part, double whole);
std::string percent(std::uint64_t part, std::uint64_t whole);
/// "1 block", "2 blocks".
std::string counted(std::uint64_t count, std::string_view noun);

}  // namespace millpond::cli
