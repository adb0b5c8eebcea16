// The figures that millpond run --summary prints for each process.
#pragma once

namespace millpond::detail {

/// Names a folder. A process leaves a file there at its first allocation, and fills it at its exit.
inline constexpr const char* kSummaryVariable = "MILLPOND_PRIVATE_SUMMARY";

void note_interception() noexcept;

}  // namespace millpond::detail
