// Notices forks.
#include "base/process.hpp"

#include <pthread.h>

#include "base/text.hpp"

namespace millpond::detail {

std::atomic<bool> g_forked{false};

void watch_for_forks() {
  if (pthread_atfork(nullptr, nullptr, [] { g_forked = true; }) != 0) throw std::bad_alloc{};
}

void fail_in_forked_child() {
  fail(ErrorCode::not_supported,
       "CUDA cannot be used in the child of a fork; exec, or start the process with spawn");
}

}  // namespace millpond::detail
