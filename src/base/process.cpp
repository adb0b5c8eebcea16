// Notices forks, and starts threads.
#include "base/process.hpp"

#include <pthread.h>

#include <csignal>
#include <memory>
#include <thread>

#include "base/text.hpp"

namespace millpond::detail {

std::atomic<bool> g_forked{false};

void watch_for_forks() {
  if (pthread_atfork(nullptr, nullptr, [] { g_forked = true; }) != 0) throw std::bad_alloc{};
}

void start_background(const char* name, std::function<void()> body) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore{
      &before, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); }};
  std::thread{[name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  }}.detach();
}

QuietWrites::QuietWrites() noexcept {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGPIPE, SIGXFSZ}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, &before_);
}

QuietWrites::~QuietWrites() {
  sigset_t ours;
  sigemptyset(&ours);
  for (const int signal : {SIGPIPE, SIGXFSZ}) {
    if (sigismember(&before_, signal) == 0) sigaddset(&ours, signal);
  }
  const timespec at_once{};
  while (sigtimedwait(&ours, nullptr, &at_once) > 0) {
  }
  pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

void fail_in_forked_child() {
  fail(ErrorCode::not_supported,
       "CUDA cannot be used in the child of a fork; exec, or start the process with spawn");
}

}  // namespace millpond::detail
