// A thread that writes to a pipe, so that no other thread has to wait for the pipe's reader.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "base/messages.hpp"

namespace millpond::detail {

/// Never destroy one that has started. Its mutex is a leaf.
class Courier {
 public:
  /// Calls `deliver` after each pause, until that returns false.
  void start(std::chrono::milliseconds pause, std::function<bool()> deliver);

  /// For `deliver`, each time before it waits for the reader.
  void note_wait();
  /// Cuts the present pause short.
  void hurry() noexcept;

  // These wait for a delivery that begins after the call, and for the messages so far. Hold no
  // lock.

  /// Gives a reader that is behind a moment, and none again until it has caught up.
  void catch_up();
  /// Waits as long as the reader goes on reading. False if it stopped.
  bool finish();

 private:
  void work(std::chrono::milliseconds pause, const std::function<bool()>& deliver);
  std::uint64_t ask();
  void say_unsaid(std::unique_lock<std::mutex>& lock);
  void end_asking(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable changed_;
  bool hurried_ = false;
  bool is_held_up_ = false;  // By the reader in this delivery, or by the log handler.
  bool was_given_up_ = false;
  std::uint64_t begun_ = 0;
  std::uint64_t ended_ = 0;  // The largest number once there will be no more.
  std::uint64_t waits_ = 0;
  unsigned askers_ = 0;
  unsigned sayers_ = 0;
  Messages unsaid_;
};

}  // namespace millpond::detail
