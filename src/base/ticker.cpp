// The tickers' threads.
#include "base/ticker.hpp"

#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "base/messages.hpp"
#include "base/process.hpp"

namespace millpond::detail {
namespace {

struct Tickers {
  std::mutex mutex;  // Held over each tick, and so before any pool's.
  std::condition_variable wake;
  bool exiting = false;
};

void stop_ticking(bool& flag) {
  if (in_forked_child()) return;
  auto& tickers = immortal<Tickers>();
  const std::lock_guard lock{tickers.mutex};
  flag = true;
  tickers.wake.notify_all();
}

}  // namespace

Ticker::Ticker(std::chrono::microseconds interval, std::function<void()> tick) {
  // Registered after the driver's own, and so run before that shuts down.
  [[maybe_unused]] static const int registered =
      std::atexit([] { stop_ticking(immortal<Tickers>().exiting); });
  start_background("millpond-tick", [stopped = stopped_, interval, tick = std::move(tick)] {
    auto& tickers = immortal<Tickers>();
    for (bool warned = false;;) {
      const HeldMessages messages;  // A handler may close the pool.
      std::unique_lock lock{tickers.mutex};
      if (tickers.wake.wait_for(lock, interval, [&] { return *stopped || tickers.exiting; }))
        return;
      try {
        tick();
      } catch (const std::exception& error) {
        if (!std::exchange(warned, true)) warn_noexcept("background work failed", error);
      }
    }
  });
}

Ticker::~Ticker() { stop_ticking(*stopped_); }

}  // namespace millpond::detail
