// Several threads in one pool.
#include <future>

#include "support/hooks.hpp"

namespace millpond::test {
namespace {

void on_eight_threads(const std::function<void(std::uint32_t index)>& work) {
  std::array<std::jthread, 8> threads;
  for (std::uint32_t index = 0; std::jthread& thread : threads)
    thread = std::jthread{work, index++};
}

}  // namespace

TEST_CASE("a block is not handed on while its fence is still being recorded") {
  Rig rig;
  const BareStream bare = Rig::make_bare();
  const Stream other{rig.gpu};
  const Pool pool = rig.pool();
  pool.deallocate(pool.allocate(8 * kMiB, bare), bare);  // Leaves an event that has passed.
  const Block block = pool.allocate(8 * kMiB, bare);
  const Gate gate = rig.gate(bare);
  rig.fill(block, 1, bare);

  const Stall stall{"cuEventRecord"};
  std::jthread freer{[&] { pool.deallocate(block, bare); }};
  CHECK(stall.wait_until_reached());
  CHECK(!overlap(pool.allocate(8 * kMiB, other), block));
  stall.release();
  freer.join();
  Rig::destroy(bare);
}

TEST_CASE("hits go on while the driver is stuck in a release or in growth") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  for (const std::string_view call : {"cuMemRelease", "cuMemCreate"}) {
    const Pool pool = rig.pool();
    static_cast<void>(pool.allocate(kKiB, stream));  // Keeps its slab through the trim.
    pool.deallocate(pool.allocate(64 * kMiB, other), other);
    const Stall stall{call};
    const std::jthread stuck{[&] {
      pool.trim();
      static_cast<void>(pool.allocate(kGiB, stream));
    }};
    CHECK(stall.wait_until_reached());
    auto hits = std::async(std::launch::async, [&] {
      for (int i = 0; i < 100; ++i) pool.deallocate(pool.allocate(kKiB, stream), stream);
    });
    CHECK(hits.wait_for(std::chrono::seconds{10}) == std::future_status::ready);
    stall.release();
  }
}

TEST_CASE("handlers may use the pool, and take a lock that an allocating thread holds") {
  const Rig rig{{.flags_break_set_access = true}};
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  const Pool pool = rig.pool("limit=64MiB");
  std::mutex interpreter;
  std::atomic<int> entered{0};
  std::atomic<int> finished{0};
  Block spill;
  const auto callback = [&] {
    ++entered;
    const std::lock_guard lock{interpreter};
    pool.deallocate(std::exchange(spill, {}), stream);
    static_cast<void>(pool.stats());
    ++finished;
    return true;
  };
  set_log_handler([&](LogLevel, std::string_view) { callback(); });
  pool.set_out_of_memory_handler([&](std::size_t) { return callback(); });

  // The first allocation warns, and the second runs out.
  for (int round = 1; round <= 2; ++round) {
    std::unique_lock lock{interpreter};
    const std::jthread caller{[&] { spill = pool.allocate(40 * kMiB, stream); }};
    CHECK(eventually([&] { return entered == round; }));
    pool.deallocate(pool.allocate(4 * kMiB, other), other);
    pool.trim();
    lock.unlock();
  }
  CHECK(finished == 2);
  set_log_handler({});
}

CONTRACT_TEST("eight threads pass blocks round with no overlap, and the counters return to zero") {
  const Rig rig{{.lag = 20}};
  const Pool pool = rig.pool();
  const int operations = kSanitized ? 10'000 : 100'000;
  struct Parcel {
    Block block;
    std::uint32_t word = 0;
    CUstream stream = nullptr;
  };
  std::mutex mutex;
  std::vector<Parcel> mailbox;
  std::vector<Stream> streams;
  while (streams.size() < 8) streams.emplace_back(rig.gpu);

  const auto work = [&](std::uint32_t index) {
    const ContextScope scope{rig.gpu.native_handle()};
    const Stream& stream = streams[index];
    Random random{index};
    std::vector<Parcel> own;
    for (int i = 0; i < operations; ++i) {
      if (own.size() < 1 + random.below(50)) {
        // A sample is written and checked; the simulated driver sees any two that lack an order.
        const auto word = random.one_in(8) ? index << 24U | static_cast<std::uint32_t>(i + 1) : 0;
        const Block block = pool.allocate(100 + random.below(9901), stream);
        if (word != 0) rig.fill(block, word, stream);
        own.push_back({block, word, stream.native_handle()});
        continue;
      }
      Parcel parcel = random.take_from(own);
      if (random.one_in(4)) {
        const std::lock_guard lock{mutex};
        mailbox.push_back(parcel);
        if (mailbox.size() < 16) continue;
        parcel = random.take_from(mailbox);
      }
      if (parcel.word != 0) rig.expect(parcel.block, parcel.word, parcel.stream);
      random.one_in(2) ? pool.deallocate(parcel.block, stream)
                       : pool.deallocate(parcel.block.data());
    }
    for (const Parcel& parcel : own) pool.deallocate(parcel.block, stream);
  };
  on_eight_threads(work);
  for (const Parcel& parcel : mailbox) pool.deallocate(parcel.block);
  validate(pool);
  pool.trim();
  const Stats stats = pool.stats();
  CHECK(stats.live_bytes + stats.wasted_bytes + stats.pending_bytes + stats.held_bytes == 0);
}

CONTRACT_TEST("threads that share a tight limit never run out falsely") {
  const Rig rig{{.lag = 50}};
  const Pool pool = rig.pool(each_backing() + ",limit=320MiB");
  std::atomic<int> failures{0};
  const auto work = [&](std::uint32_t index) {
    const ContextScope scope{rig.gpu.native_handle()};
    const Stream attached{rig.gpu};
    const BareStream bare = Rig::make_bare();
    Random random{index};
    const auto use = [&](const auto& stream, std::uint32_t word) {
      const Block block = pool.allocate(1 + random.below(32 * kMiB), stream);
      rig.fill(block, word, stream);
      rig.expect(block, word, stream);
      pool.deallocate(block, stream);
    };
    for (std::uint32_t i = 1; i <= 300; ++i) {
      try {
        random.one_in(2) ? use(attached, index << 24U | i) : use(bare, index << 24U | i);
        if (random.one_in(100)) pool.trim();
      } catch (const OutOfMemory&) {
        ++failures;
      }
    }
    Rig::destroy(bare);
  };
  on_eight_threads(work);
  CHECK(failures == 0);
  CHECK(pool.stats().peak_held_bytes <= 320 * kMiB);
  validate(pool);
}

}  // namespace millpond::test
