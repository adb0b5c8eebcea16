// Limits, trimming, and the stages of recovery.
#include <algorithm>
#include <deque>
#include <future>

#include "python/bridge.hpp"
#include "streams/access.hpp"
#include "streams/registry.hpp"
#include "support/hooks.hpp"

namespace millpond::test {

CONTRACT_TEST("held never passes the limit, and a failure explains itself and loses nothing") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool(each_backing() + ",limit=100MiB");
  const Block kept = pool.allocate(64 * kMiB, stream);
  rig.fill(kept, 1, stream);
  const auto too_much = [&] { return pool.allocate(37 * kMiB, stream); };
  check_error(ErrorCode::out_of_memory, "cannot allocate 37.00 MiB; the limit is 100.00", too_much);
  check_error(ErrorCode::out_of_memory, "64.00 MiB live", too_much);
  CHECK(pool.stats().failed_allocations == 2);
  rig.fill(pool.allocate(36 * kMiB, stream), 2, stream);
  rig.expect(kept, 1, stream);
  CHECK(pool.stats().peak_held_bytes == 100 * kMiB);
}

CONTRACT_TEST("at the limit, cached blocks of every size and stream make room") {
  const Rig rig;
  const std::array streams{Stream{rig.gpu}, Stream{rig.gpu}};
  const Pool pool = rig.pool(each_backing() + ",limit=128MiB");
  std::vector<Block> blocks;
  for (const Stream& stream : streams) {
    for (Bytes size = 100; size < 16 * kMiB; size *= 2) {
      rig.fill(blocks.emplace_back(pool.allocate(size, stream)), 1, stream);
    }
  }
  for (const Block& block : blocks) pool.deallocate(block);
  rig.fill(pool.allocate(128 * kMiB, streams[0]), 2, streams[0]);
  CHECK(pool.stats().peak_held_bytes == 128 * kMiB);
  validate(pool);
}

CONTRACT_TEST("a slow stream holds up no other stream's pending blocks") {
  Rig rig;
  const Stream owner{rig.gpu};
  const Stream slow{rig.gpu};
  const Stream running{rig.gpu};
  const Pool pool = rig.pool(each_backing());
  const Gate gate = rig.gate(slow);
  pool.deallocate(pool.allocate(kMiB, owner), slow);
  for (int i = 0; i < 1000; ++i) {
    pool.deallocate(pool.allocate(64 * kMiB, owner), running);
    running.synchronize();
  }
  CHECK(pool.stats().pending_bytes == 65 * kMiB);
  CHECK(pool.stats().peak_held_bytes <= 96 * kMiB);
  CHECK(Rig::is_busy(slow));
}

CONTRACT_TEST("at the limit, an allocation waits for pending frees before it fails") {
  Rig rig;
  const Stream owner{rig.gpu};
  const Stream user{rig.gpu};
  const Pool pool = rig.pool(each_backing() + ",limit=64MiB");
  const Block block = pool.allocate(64 * kMiB, owner);
  Gate gate = rig.gate(user);
  rig.fill(block, 1, user);
  pool.deallocate(block, user);
  gate.open_soon();
  rig.fill(pool.allocate(64 * kMiB, owner), 2, owner);
  CHECK(gate.is_open());
}

CONTRACT_TEST("a wait for a stream that is itself waiting for us ends, and leaves it its memory") {
  Rig rig;
  const Stream stuck{rig.gpu};
  const Stream other{rig.gpu};
  const Pool pool = rig.pool(each_backing() + ",limit=64MiB,max_wait=50ms");
  const Block block = pool.allocate(64 * kMiB, stuck);
  pool.deallocate(block, stuck);
  const Gate collective = rig.gate(stuck);  // After the free, but the lazy fence covers it.
  CHECK_THROWS_AS(static_cast<void>(pool.allocate(64 * kMiB, other)), OutOfMemory);
  other.synchronize();  // It was not made to wait on the GPU.
  CHECK(pool.allocate(64 * kMiB, stuck).data() == block.data());
  CHECK(Rig::is_busy(stuck));
}

TEST_CASE("an allocation waits for as many fences as it takes, within max_wait") {
  Rig rig;
  const Stream producer{rig.gpu};
  std::deque<Stream> consumers;
  for (int i = 0; i < 8; ++i) consumers.emplace_back(rig.gpu);
  const Pool pool = rig.pool("limit=6400MiB,max_wait=1min");
  std::vector<Block> blocks(400);
  for (Block& block : blocks) block = pool.allocate(16 * kMiB, producer);
  std::vector<std::unique_ptr<Gate>> gates;
  for (const Block& block : blocks) {
    const Stream& consumer = consumers[gates.size() % consumers.size()];
    gates.emplace_back(new Gate{rig.gate(consumer)});  // NOLINT(*-make-unique): a gate cannot move.
    pool.deallocate(block, consumer);
  }
  const std::jthread device{[&] {
    for (const auto& gate : gates) {
      std::this_thread::sleep_for(std::chrono::milliseconds{4});
      gate->open();
    }
  }};
  CHECK(pool.allocate(6000 * kMiB, producer));
}

TEST_CASE("a lasting block remembers few of its streams, and is reused after them all") {
  Rig rig;
  const Stream own{rig.gpu};
  const Pool pool = rig.pool("limit=16MiB,max_wait=50ms");
  const Block block = pool.allocate(16 * kMiB, own);
  std::vector<BareStream> first;
  while (first.size() < 256)
    detail::bridge::record_stream(pool, block, first.emplace_back(Rig::make_bare()));
  const auto use_on_new_streams = [&] {
    for (int request = 0; request < 300; ++request) {
      const BareStream stream = Rig::make_bare();
      detail::bridge::record_stream(pool, block, stream);
      Rig::destroy(stream);
    }
    return timelines_in(*Access::inside(rig.gpu)).size();
  };
  const std::size_t remembered = use_on_new_streams();
  CHECK(use_on_new_streams() <= remembered);

  const BareStream last = Rig::make_bare();
  const Gate gate = rig.gate(last);
  detail::bridge::record_stream(pool, block, last);
  pool.deallocate(block, own);
  SUBCASE("the first are fenced, so only the last holds it back") {
    const Pool other = rig.pool();
    for (const BareStream stream : first) {
      other.deallocate(other.allocate(256, stream), stream);
      Rig::synchronize(stream);
    }
  }
  SUBCASE("none is, and one wait covers them all") {}
  CHECK_THROWS_AS(static_cast<void>(pool.allocate(16 * kMiB, own)), OutOfMemory);
  gate.open();
  const std::uint64_t waits = pool.stats().waits;
  CHECK(eventually([&] { return pool.trim() == 16 * kMiB; }));
  CHECK(pool.stats().waits < waits + 100);
  Rig::destroy(last);
  std::ranges::for_each(first, Rig::destroy);
}

TEST_CASE("a wait for the whole context is not held up by another pool's stream") {
  const Rig rig;
  const Stream own{rig.gpu};
  const Pool pool = rig.pool("limit=16MiB");
  const Pool other = rig.pool();
  const BareStream gone = Rig::make_bare();
  pool.deallocate(pool.allocate(16 * kMiB, gone), own);
  Rig::destroy(gone);
  const BareStream stuck = Rig::make_bare();
  const Block block = other.allocate(256, stuck);
  {
    const Stall stall{"cuEventRecord"};
    const std::jthread freer{[&] { other.deallocate(block, stuck); }};
    CHECK(stall.wait_until_reached());
    const auto served =
        std::async(std::launch::async, [&] { return pool.allocate(16 * kMiB, own); });
    CHECK(served.wait_for(std::chrono::seconds{20}) == std::future_status::ready);
    stall.release();
  }
  Rig::destroy(stuck);
}

CONTRACT_TEST("a thread that waits at the limit holds no lock") {
  Rig rig;
  const Stream stuck{rig.gpu};
  const Stream waiting{rig.gpu};
  const Stream other{rig.gpu};
  const Pool pool = rig.pool(each_backing() + ",limit=96MiB");
  const Gate gate = rig.gate(stuck);
  pool.deallocate(pool.allocate(64 * kMiB, stuck), stuck);
  std::atomic<bool> served{false};
  std::jthread waiter{[&] { served = static_cast<bool>(pool.allocate(64 * kMiB, waiting)); }};
  // Just before it waits, it takes the stuck stream's bytes from their cache.
  REQUIRE(eventually([&] {
    const Snapshot snapshot = pool.snapshot();
    return std::ranges::any_of(snapshot.streams(),
                               [](const Share& s) { return s.name == "shared"; });
  }));
  CHECK(pool.allocate(32 * kMiB, other));
  CHECK(pool.stats().live_bytes == 32 * kMiB);
  CHECK(!served);
  gate.open();
  waiter.join();
  CHECK(served);
}

TEST_CASE("a pending block is found whenever its fence passes during an allocation at the limit") {
  Rig rig;
  const Stream owner{rig.gpu};
  const Stream user{rig.gpu};
  const std::string backing = each_backing();
  for (int n = 1; n <= 6; ++n) {
    const Pool pool = rig.pool(backing + ",limit=64MiB");
    const Gate gate = rig.gate(user);
    pool.deallocate(pool.allocate(64 * kMiB, owner), user);
    std::atomic<int> queries{0};
    const ScopedHook hook{[&](std::string_view call) {
      if (call == "cuEventQuery" && ++queries == n) gate.open();
      return CUDA_SUCCESS;
    }};
    CHECK(pool.allocate(64 * kMiB, user));
    CHECK(gate.is_open());
  }
}

TEST_CASE("a release that waits for the whole device holds no lock, and is given up on") {
  Rig rig;
  const Stream stream{rig.gpu};
  const Stream stuck{rig.gpu};
  const Pool pool = rig.pool("backing=direct,max_wait=0");
  pool.deallocate(pool.allocate(kMiB, stream), stream);
  const Gate gate = rig.gate(stuck);
  CHECK(pool.trim() == 0);
  CHECK(pool.allocate(8 * kMiB, stream));
  CHECK(pool.stats().held_bytes == 9 * kMiB);
  gate.open();
  CHECK(pool.trim() == kMiB);
}

CONTRACT_TEST("trim never takes memory from under a running kernel") {
  Rig rig;
  const Stream stream{rig.gpu};
  const std::string backing = each_backing();
  for (const bool patient : {true, false}) {
    const Pool pool = rig.pool(backing + (patient ? "" : ",max_wait=0"));
    const Block block = pool.allocate(56 * kMiB, stream);
    const Bytes held = pool.stats().held_bytes;
    Gate gate = rig.gate(stream);
    rig.fill(block, 1, stream);
    rig.expect(block, 1, stream);
    pool.deallocate(block, stream);
    if (patient) gate.open_soon();
    CHECK(pool.trim() == (patient ? held : 0));
    CHECK(gate.is_open() == patient);
    gate.open();
    CHECK(rig.mismatch() == 0);
    pool.trim();
    CHECK(pool.stats().held_bytes == 0);
  }
}

CONTRACT_TEST("trim keeps what it is told to, and the driver gets the rest") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool(each_backing());
  std::array<Block, 8> blocks;
  for (Block& block : blocks) block = pool.allocate(64 * kMiB, stream);
  for (const Block& block : blocks) pool.deallocate(block, stream);
  const Bytes used = Rig::used_memory();
  CHECK(pool.trim(kGiB) == 0);
  const Bytes released = pool.trim(256 * kMiB);
  CHECK(pool.stats().held_bytes <= 256 * kMiB);
  CHECK(pool.stats().held_bytes > 192 * kMiB);
  CHECK(used - Rig::used_memory() >= released);
}

CONTRACT_TEST("an out-of-memory handler may free, read statistics and retry") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool(each_backing() + ",limit=96MiB");
  std::vector<Block> spill;
  while (spill.size() < 3) spill.push_back(pool.allocate(32 * kMiB, stream));
  std::vector<Bytes> live_seen;
  pool.set_out_of_memory_handler([&](std::size_t bytes) {
    CHECK(bytes == 64 * kMiB);
    live_seen.push_back(pool.stats().live_bytes);
    if (spill.empty()) return false;
    if (spill.size() == 3)
      CHECK_THROWS_AS(static_cast<void>(pool.allocate(kMiB, stream)), OutOfMemory);
    pool.deallocate(spill.back(), stream);
    spill.pop_back();
    return true;
  });
  CHECK(pool.allocate(64 * kMiB, stream));
  CHECK(live_seen == std::vector{96 * kMiB, 64 * kMiB});
  CHECK_THROWS_AS(static_cast<void>(pool.allocate(64 * kMiB, stream)), OutOfMemory);
  CHECK(live_seen.size() == 4);
}

TEST_CASE("a handler's exception reaches the caller, and it is asked again next time") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool("limit=2MiB");
  pool.set_out_of_memory_handler([](std::size_t) -> bool { throw std::range_error{"mine"}; });
  for (int i = 0; i < 2; ++i) {
    CHECK_THROWS_AS(static_cast<void>(pool.allocate(4 * kMiB, stream)), std::range_error);
  }
}

CONTRACT_TEST("headroom is left free on the device") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const std::string backing = each_backing();
  std::size_t free = 0;
  std::size_t total = 0;
  ok(cu().cuMemGetInfo(&free, &total));
  const Bytes headroom = free - kGiB - 64 * kMiB;
  const Pool pool = rig.pool(backing + ",headroom=" + std::to_string(headroom));
  for (int i = 0; i < 8; ++i) CHECK(pool.allocate(128 * kMiB, stream));
  check_error(ErrorCode::out_of_memory, "headroom",
              [&] { return pool.allocate(128 * kMiB, stream); });
  CHECK(total - Rig::used_memory() >= headroom);
}

CONTRACT_TEST("on a full device, a pool takes what a sibling has cached, and then fails cleanly") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const std::string backing = each_backing();
  const Pool first = rig.pool(backing);
  const Pool second = rig.pool(backing);
  std::size_t free = 0;
  std::size_t total = 0;
  ok(cu().cuMemGetInfo(&free, &total));
  CUdeviceptr ballast = 0;
  ok(cu().cuMemAlloc(&ballast, free - kGiB));

  first.deallocate(first.allocate(768 * kMiB, stream), stream);
  for (int i = 0; i < 4; ++i) rig.fill(second.allocate(192 * kMiB, stream), 1, stream);
  CHECK(first.stats().held_bytes == 0);
  CHECK(second.allocate(128 * kMiB, stream));
  const Bytes held = second.stats().held_bytes;
  check_error(ErrorCode::out_of_memory, "the device has",
              [&] { return second.allocate(192 * kMiB, stream); });
  CHECK(second.stats().held_bytes == held);
  validate(second);
  ok(cu().cuMemFree(ballast));
}

TEST_CASE("on a device with no byte free, blocks of a dead stream still come back") {
  const Rig rig{{.memory = 64 * kMiB}};
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool();
  const BareStream dead = Rig::make_bare();
  const Block block = pool.allocate(64 * kMiB, dead);
  rig.fill(block, 1, dead);
  Rig::destroy(dead);
  pool.deallocate(block, stream);
  CHECK(contains(calls_made_by([&] { rig.fill(pool.allocate(64 * kMiB, stream), 2, stream); }),
                 "cuMemFreeHost"));
}

}  // namespace millpond::test
