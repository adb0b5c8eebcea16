// A program that says nothing about logs, and ends in the way that its argument names.
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <thread>

#include "millpond/millpond.hpp"

namespace {

millpond::DeviceBox
    g_freed_last;  // Made before any pool, and so destroyed after all exit handlers.

void churn(const millpond::Pool& pool, std::chrono::milliseconds time) {
  const millpond::Stream stream{pool.context()};
  const auto end = std::chrono::steady_clock::now() + time;
  for (std::size_t i = 1; std::chrono::steady_clock::now() < end; ++i) {
    const millpond::DeviceBytes lease{i % 50 * 100'000, stream, pool};
    std::this_thread::sleep_for(std::chrono::microseconds{100});
  }
}

/// The log must grow twice, since the first sample may have been taken before this call.
void die_once_sampled(const millpond::Pool& pool, const char* log) {
  for (int sample = 0; sample < 2; ++sample) {
    const auto size = std::filesystem::file_size(log);
    for (int tries = 0; tries < 2000 && std::filesystem::file_size(log) == size; ++tries)
      churn(pool, std::chrono::milliseconds{5});
  }
  static_cast<void>(std::raise(SIGKILL));
}

[[gnu::noinline]] void hoard(const millpond::Pool& pool) {
  for (;;) millpond::DeviceBox{1 << 30, pool}.leak();  // The guilty line.
}

/// Once the driver has shut down, calls fail; an exception that left the thread would abort.
void churn_through_exit(const millpond::Pool& pool) try {
  churn(pool, std::chrono::seconds{100});
} catch (const millpond::Error& error) {
  std::cerr << "the thread stopped: " << error.what() << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  using namespace std::chrono_literals;
  const std::string_view ending = argc > 1 ? argv[1] : "";
  const millpond::Pool pool{millpond::Context{0}};
  g_freed_last = millpond::DeviceBox{1000, pool};
  {
    const millpond::Tag tag{"lost"};
    millpond::DeviceBox{3000, pool}.leak();
  }
  churn(pool, 50ms);
  for (int i = 0; ending == "burst" && i < 140'000; ++i) pool.deallocate(pool.allocate(777));
  if (ending == "hoard") hoard(pool);
  if (ending == "fail") static_cast<void>(pool.allocate(std::size_t{1} << 40));
  if (ending == "kill") die_once_sampled(pool, argv[2]);
  if (ending == "thread") std::thread{churn_through_exit, pool}.detach();
  if (ending == "untidy") {
    static const millpond::Pool kept = pool;
    static const millpond::Block block = kept.allocate(1000);
    if (std::atexit([] { kept.deallocate(block); }) != 0) return 1;
    thread_local const millpond::DeviceBox own{1000, pool};
    std::thread{churn_through_exit, pool}.detach();
    std::this_thread::sleep_for(5ms);
  }
  if (ending == "fork" && fork() != 0) wait(nullptr);
  if (ending == "child") return std::system(argv[2]);  // NOLINT(*-mt-unsafe, *-command-processor)
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  std::_Exit(1);
}
