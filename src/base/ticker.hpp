// Work that is done at intervals, in the background.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

namespace millpond::detail {

/// Calls a function at intervals, from a thread of its own, until it is destroyed or the process
/// exits. Both wait for a call that is under way, so hold no pool's lock.
class Ticker {
 public:
  Ticker(std::chrono::microseconds interval, std::function<void()> tick);
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;
  ~Ticker();

 private:
  std::shared_ptr<bool> stopped_ = std::make_shared<bool>(false);
};

}  // namespace millpond::detail
