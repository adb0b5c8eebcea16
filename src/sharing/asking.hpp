// Asking this user's other processes.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "sharing/message.hpp"

namespace millpond::detail {

struct Reply {
  int pid = 0;     ///< 0 if it is in another pid namespace, or takes no more calls.
  Message answer;  ///< Whole. Silence, like any other failure, is a refusal that says so.
};

/// Asks every process at once, or only `pid`. One that gives no sign of life, as a stopped one does
/// not, is left after a moment; the others get `patience`. Sockets of dead processes are removed.
/// Throws if the directory cannot be used.
MILLPOND_PRIVATE std::vector<Reply> ask_processes(const Message& question,
                                                  std::chrono::milliseconds patience,
                                                  std::optional<int> pid = std::nullopt);

/// For g_ask_neighbours.
bool ask_for_idle_memory(const std::string& uuid) noexcept;

}  // namespace millpond::detail
