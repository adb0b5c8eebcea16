// The courier's thread, and those who wait for it.
#include "output/courier.hpp"

#include <limits>
#include <utility>

#include "base/process.hpp"
#include "streams/wait.hpp"

namespace millpond::detail {
namespace {

constexpr auto kMoment = std::chrono::milliseconds{100};
constexpr auto kLongestSilence = std::chrono::seconds{10};
// Not for ever, since the log handler may be waiting for the caller.
constexpr auto kLongestSaying = std::chrono::seconds{2};

thread_local bool t_is_saying = false;

}  // namespace

void Courier::start(std::chrono::milliseconds pause, std::function<bool()> deliver) {
  start_background("millpond-pipe",
                   [this, pause, deliver = std::move(deliver)] { work(pause, deliver); });
}

void Courier::work(std::chrono::milliseconds pause, const std::function<bool()>& deliver) {
  for (bool goes_on = true; goes_on;) {
    std::unique_lock lock{mutex_};
    is_held_up_ = false;
    changed_.wait_for(lock, pause, [this] { return hurried_; });
    hurried_ = false;
    ++begun_;
    lock.unlock();
    Messages messages;
    {
      const HeldMessages held{messages};
      goes_on = deliver();
    }
    lock.lock();
    ended_ = goes_on ? begun_ : std::numeric_limits<std::uint64_t>::max();
    was_given_up_ = was_given_up_ && is_held_up_;
    is_held_up_ = false;
    if (!messages.empty()) unsaid_ = std::move(messages);
    changed_.notify_all();
    // One who is waiting may be about to end the process, and so says them itself.
    if (askers_ != 0 || unsaid_.empty()) continue;
    is_held_up_ = true;
    say_unsaid(lock);
  }
}

void Courier::note_wait() {
  const std::lock_guard lock{mutex_};
  is_held_up_ = true;
  ++waits_;
  changed_.notify_all();
}

void Courier::hurry() noexcept {
  const std::lock_guard lock{mutex_};
  hurried_ = true;
  changed_.notify_all();
}

/// Returns the number of the delivery to wait for.
std::uint64_t Courier::ask() {
  ++askers_;
  hurried_ = true;
  changed_.notify_all();
  return begun_ + 1;
}

void Courier::say_unsaid(std::unique_lock<std::mutex>& lock) {
  if (unsaid_.empty()) return;
  const Messages messages = std::exchange(unsaid_, {});
  ++sayers_;
  lock.unlock();
  const bool was_saying = std::exchange(t_is_saying, true);
  say_all(messages);
  t_is_saying = was_saying;
  lock.lock();
  --sayers_;
  changed_.notify_all();
}

/// Returns, with the lock let go, once this thread or another has said all that there is.
void Courier::end_asking(std::unique_lock<std::mutex>& lock) {
  --askers_;
  say_unsaid(lock);
  const bool must_wait = sayers_ != 0 && !t_is_saying;
  lock.unlock();
  if (!must_wait) return;
  const WithoutHostLock unlocked;
  lock.lock();
  changed_.wait_for(lock, kLongestSaying, [this] { return sayers_ == 0; });
  lock.unlock();
}

void Courier::catch_up() {
  std::unique_lock lock{mutex_};
  const auto is_done = [this, wanted = ask()] { return ended_ >= wanted; };
  changed_.wait(lock, [&] { return is_done() || is_held_up_; });
  if (!was_given_up_) was_given_up_ = !changed_.wait_for(lock, kMoment, is_done);
  end_asking(lock);
}

bool Courier::finish() {
  std::unique_lock lock{mutex_};
  const auto is_done = [this, wanted = ask()] { return ended_ >= wanted; };
  for (bool is_reading = true; is_reading && !is_done();) {
    is_reading = changed_.wait_for(lock, kLongestSilence,
                                   [&, before = waits_] { return is_done() || waits_ != before; });
  }
  const bool done = is_done();
  end_asking(lock);
  return done;
}

}  // namespace millpond::detail
