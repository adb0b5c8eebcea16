// The lock that hits take.
#include "base/biased_lock.hpp"

#include <mutex>
#include <thread>

#include "support/rig.hpp"

namespace millpond::test {

TEST_CASE("a lock is biased by a run of hits, until another thread takes it") {
  // The kernel is asked for its barrier in the background.
  REQUIRE(eventually([] {
    BiasedLock first;
    for (unsigned i = 0; i < BiasedLock::kHitsForBias; ++i) const BiasedLock::Hit hit{first};
    return first.is_biased();
  }));
  BiasedLock lock;
  for (unsigned i = 1; i < BiasedLock::kHitsForBias; ++i) const BiasedLock::Hit hit{lock};
  CHECK(!lock.is_biased());
  {
    const BiasedLock::Hit hit{lock};
  }
  CHECK(lock.is_biased());
  {
    const std::lock_guard own{lock};
  }
  CHECK(lock.is_biased());
  std::jthread{[&] { const std::lock_guard other{lock}; }}.join();
  CHECK(!lock.is_biased());
}

CONTRACT_TEST("a biased lock excludes threads that keep withdrawing its bias") {
  BiasedLock lock;
  // Written as a load and a store, so that two threads inside at once lose an increment.
  volatile std::uint64_t total = 0;
  std::atomic<bool> done{false};
  std::uint64_t hits = 0;
  std::jthread owner{[&] {
    for (; !done; ++hits) {
      const BiasedLock::Hit hit{lock};
      total = total + 1;
    }
  }};
  constexpr std::uint64_t kWithdrawals = 500;
  constexpr std::uint64_t kEach = 100;
  for (std::uint64_t i = 0; i < kWithdrawals; ++i) {
    while (!lock.is_biased()) std::this_thread::yield();
    const std::lock_guard other{lock};
    for (std::uint64_t k = 0; k < kEach; ++k) total = total + 1;
  }
  done = true;
  owner.join();
  CHECK(total + 0 == hits + kWithdrawals * kEach);
}

}  // namespace millpond::test
