// Writes people's text so that it stays text, and reads back the same.
#pragma once

#include <string>
#include <string_view>

#include "base/private_api.hpp"

namespace millpond::detail {

/// A field of a trace, with its quotes. docs/log-format.md has the rule.
std::string trace_field(std::string_view words);
/// The reverse, for a field whose quotes have been undone.
MILLPOND_PRIVATE std::string words_in_trace_field(std::string_view field);

/// What goes between the quotes of a label in the metrics.
std::string label_value(std::string_view words);

}  // namespace millpond::detail
