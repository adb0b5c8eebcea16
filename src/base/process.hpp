// What a fork and an exit mean for process-wide state.
#pragma once

#include <atomic>
#include <csignal>
#include <functional>

namespace millpond::detail {

extern std::atomic<bool> g_forked;

/// True in the child of a process that had loaded the driver. The child has no usable context and
/// its locks may belong to threads that are gone, so this is checked before any lock.
inline bool in_forked_child() noexcept { return g_forked.load(std::memory_order_relaxed); }

void watch_for_forks();

[[noreturn]] void fail_in_forked_child();

inline void require_original_process() {
  if (in_forked_child()) [[unlikely]]
    fail_in_forked_child();
}

/// Runs `body` on a detached thread that takes none of the program's signals.
void start_background(const char* name, std::function<void()> body);

/// While it lives, this thread's writes to a closed pipe or past a size limit fail, where they
/// would end the process.
class QuietWrites {
 public:
  QuietWrites() noexcept;
  QuietWrites(const QuietWrites&) = delete;
  QuietWrites& operator=(const QuietWrites&) = delete;
  ~QuietWrites();

 private:
  sigset_t before_{};
};

/// The one T of the process. Never destroyed, since static destructors may still need it.
template <typename T>
T& immortal() {
  static T* const instance = new T;
  return *instance;
}

}  // namespace millpond::detail
