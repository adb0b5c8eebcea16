// Workspace leases.
#include <sstream>

#include "millpond/fmt.hpp"
#include "support/hooks.hpp"

namespace millpond::test {

CONTRACT_TEST("a lease lends its pointer, and has its own line in the statistics") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool(each_backing());
  const AlignedBuffer<char> other{500, stream, pool};
  {
    const DeviceBytes lease{1000, Alignment::bytes_512, stream, pool};
    int kept = 0;
    CHECK(&lease.with_ptr([&](void*) -> int& { return kept; }) == &kept);
    CHECK(*lease.with_ptr([](void* pointer) { return std::make_unique<void*>(pointer); }) !=
          nullptr);
    lease.with_ptr([](void*) {});
    CHECK(Region{lease}.address % 512 == 0);
    CHECK(!lease.empty());
    const std::string printed =
        fmt::format("DeviceBytes{{size=1000, offset={}, wasted_bytes={}, alignment=512}}",
                    lease.offset(), lease.wasted_bytes());
    CHECK(fmt::format("{}", lease) == printed);
    std::ostringstream out;
    out << lease;
    CHECK(out.str() == printed);
    CHECK(pool.stats().leased_bytes == 1000);
    CHECK(pool.stats().live_bytes == 1500);
    CHECK(contains(to_string(pool.stats()), "leased"));
    validate(pool);
  }
  CHECK(pool.stats().leased_bytes == 0);
  CHECK(pool.stats().peak_leased_bytes == 1000);
}

TEST_CASE("a lease of zero bytes is empty, lends null and needs no driver") {
  const Rig rig;
  CHECK(calls_made_by([] {
          const DeviceBytes lease{0, Alignment::bytes_1024};
          CHECK(lease.empty());
          CHECK(lease.alignment() == Alignment::bytes_1024);
          CHECK(lease.with_ptr([](void* pointer) { return pointer; }) == nullptr);
        }).empty());
}

CONTRACT_TEST("leases between blocks of odd sizes are aligned") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool(each_backing());
  std::vector<DeviceBytes> leases;
  for (const Bytes size : {Bytes{1}, Bytes{17}, Bytes{255}, Bytes{257}, kMiB + 1}) {
    CHECK(pool.allocate(size, stream).device_ptr() % 256 == 0);
    CHECK(Region{leases.emplace_back(size, stream, pool)}.address % 256 == 0);
  }
}

CONTRACT_TEST("a lease may end while its work waits, and no other stream gets its bytes") {
  Rig rig;
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  const Pool pool = rig.pool(each_backing());
  const Gate gate = rig.gate(stream);
  const Region first = DeviceBytes{8 * kMiB, stream, pool};
  rig.fill(first, 1, stream);
  CHECK(overlap(first, DeviceBytes{8 * kMiB, stream, pool}));
  CHECK(!overlap(first, DeviceBytes{8 * kMiB, other, pool}));
}

TEST_CASE("what a lease leaves for the next one is there for whoever needs it") {
  const Rig rig{{.lag = 20}};
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  const Pool pool = rig.pool();
  const Region first = DeviceBytes{64 * kMiB, stream, pool};
  rig.fill(first, 1, stream);
  const DeviceBytes small{300, stream, pool};
  CHECK(Region{small}.address == first.address);
  CHECK(small.wasted_bytes() == 212);
  validate(pool);
  const std::uint64_t misses = pool.stats().misses;
  SUBCASE("its own stream") {
    const AlignedBuffer<char> rest{63 * kMiB, stream, pool};
    CHECK(!overlap(rest, small));
    CHECK(pool.stats().misses == misses);
  }
  SUBCASE("another") {
    stream.synchronize();
    rig.fill(AlignedBuffer<char>{63 * kMiB, other, pool}, 2, other);
  }
  CHECK(pool.stats().held_bytes == 64 * kMiB);
  validate(pool);
}

CONTRACT_TEST("a graph keeps the leases that it used, wherever they began") {
  const Rig rig;
  const Stream stream{rig.gpu};
  std::size_t survivor = 0;
  std::string backing;
  SUBCASE("the first outlives the second") { backing = each_backing(); }
  SUBCASE("the second outlives the first") { backing = each_backing(), survivor = 1; }
  const Pool pool = rig.pool(backing);
  std::array<std::optional<Graph>, 2> graphs;
  std::jthread{[&] {
    const ContextScope scope{rig.gpu.native_handle()};
    const DeviceBytes before{8 * kMiB, stream, pool};
    std::optional<DeviceBytes> in_first;
    for (std::optional<Graph>& graph : graphs) {
      graph.emplace(stream);
      if (!in_first) in_first.emplace(8 * kMiB, stream, pool);
      const DeviceBytes inside{8 * kMiB, stream, pool};
      for (const DeviceBytes* lease : {&before, &std::as_const(*in_first), &inside}) {
        rig.fill(*lease, 1, stream);
        rig.expect(*lease, 1, stream);
      }
      CHECK(graph->end());
    }
  }}.join();
  CHECK(pool.stats().pinned_bytes >= 32 * kMiB);
  CHECK(pool.stats().pending_bytes == 0);

  graphs.at(1 - survivor).reset();
  CHECK(eventually([&] { return pool.trim(), pool.stats().pinned_bytes < 32 * kMiB; }));
  {
    std::vector<AlignedBuffer<char>> canaries;
    while (canaries.size() < 8) rig.fill(canaries.emplace_back(8 * kMiB, stream, pool), 2, stream);
    graphs.at(survivor)->launch(stream);  // NOLINT(bugprone-unchecked-optional-access)
    for (const auto& canary : canaries) rig.expect(canary, 2, stream);
    CHECK(rig.mismatch() == 0);
  }
  graphs.at(survivor).reset();
  CHECK(eventually([&] { return pool.trim(), pool.stats().held_bytes == 0; }));
  validate(pool);
}

CONTRACT_TEST("a graph keeps a private pool whose earlier lease it used") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool();
  std::optional<DeviceBytes> lease{std::in_place, 8 * kMiB, stream, pool.make_private()};
  SUBCASE("whose Pool is gone") {}
  std::optional<Pool> kept = pool.make_private();
  SUBCASE("whose Pool goes later") { lease.emplace(8 * kMiB, stream, *kept); }
  Graph graph{stream};
  const Region used = *lease;
  rig.fill(used, 1, stream);
  REQUIRE(graph.end());
  lease.reset();
  kept.reset();
  pool.trim();
  graph.launch(stream);
  CHECK(!overlap(used, DeviceBytes{8 * kMiB, stream, pool}));
  CHECK(rig.mismatch() == 0);
  graph.destroy();
  CHECK(eventually([&] { return pool.trim(), pool.stats().held_bytes == 0; }));
}

CONTRACT_TEST("a range gets the most that there is, and is no failure above its least") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool(each_backing() + ",limit=64MiB");
  int handled = 0;
  pool.set_out_of_memory_handler([&](std::size_t) { return ++handled, false; });
  const auto lease = [&](Bytes least, Bytes most) {
    const DeviceBytes got{SizeRange{least, most}, stream, pool};
    if (!got.empty()) rig.fill(got, 1, stream);
    stream.synchronize();
    return got.size();
  };
  CHECK(lease(100, 12345) == 12345);
  CHECK(lease(0, SIZE_MAX) == 64 * kMiB);
  pool.trim();
  {
    const AlignedBuffer<char> ballast{40 * kMiB, stream, pool};
    for (int i = 0; i < 3; ++i) CHECK(lease(kMiB, kGiB) == 24 * kMiB);
    const DeviceBytes rest{SizeRange{kMiB, kGiB}, stream, pool};
    CHECK(lease(0, kMiB) == 0);
    CHECK(handled == 0);
    CHECK(pool.stats().failed_allocations == 0);
    CHECK_THROWS_AS(lease(kMiB, kGiB), OutOfMemory);
    CHECK(handled == 1);
  }
  CHECK(lease(0, kGiB) == 64 * kMiB);
  check_error(ErrorCode::invalid_value, "at least 2 bytes and at most 1",
              [&] { return lease(2, 1); });
  validate(pool);
}

CONTRACT_TEST("a range waits for another stream only for its least") {
  Rig rig;
  const Stream stream{rig.gpu};
  const Stream busy{rig.gpu};
  const Pool pool = rig.pool("limit=64MiB");
  Gate gate = rig.gate(busy);
  rig.fill(DeviceBytes{48 * kMiB, busy, pool}, 1, busy);
  CHECK(DeviceBytes{SizeRange{kMiB, 64 * kMiB}, stream, pool}.size() == 16 * kMiB);
  gate.open_soon();
  CHECK(DeviceBytes{SizeRange{32 * kMiB, 64 * kMiB}, stream, pool}.size() >= 32 * kMiB);
  CHECK(gate.is_open());
}

TEST_CASE("a range takes what a full device has, scattered or not") {
  const Rig rig{{.memory = 256 * kMiB}};
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool("headroom=16MiB");
  std::vector<AlignedBuffer<char>> buffers;
  while (buffers.size() < 10) buffers.emplace_back(20 * kMiB, stream, pool);
  for (std::size_t i = 0; i < 10; i += 2) buffers[i] = {};
  CHECK(DeviceBytes{SizeRange{0, kGiB}, stream, pool}.size() == 140 * kMiB);
}

CONTRACT_TEST("first_of takes the first size that fits, and grows the pool for no other") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool(each_backing() + ",limit=128MiB");
  const auto first_of = [&](const std::vector<std::size_t>& sizes) {
    return DeviceBytes::first_of(sizes, {}, {stream, pool}).size();
  };
  CHECK(first_of({SIZE_MAX, kGiB, 8 * kMiB, 100 * kMiB, 0}) == 8 * kMiB);
  CHECK(pool.stats().peak_held_bytes <= 32 * kMiB);
  CHECK(first_of({kGiB, 0, kMiB}) == 0);
  CHECK(pool.stats().failed_allocations == 0);
  CHECK_THROWS_AS(first_of({kGiB, 200 * kMiB}), OutOfMemory);
  check_error(ErrorCode::invalid_value, "no sizes", [&] { return first_of({}); });
}

CONTRACT_TEST("lease_limit caps the leases of all streams together, and nothing else") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  const Pool pool = rig.pool("lease_limit=10MiB,limit=64MiB");
  const AlignedBuffer<char> buffer{30 * kMiB, stream, pool};
  for (int round = 0; round < 2; ++round) {
    std::optional<DeviceBytes> first{std::in_place, 6 * kMiB, stream, pool};
    check_error(ErrorCode::out_of_memory, "lease_limit is 10.00 MiB, and 6.00 MiB is leased",
                [&] { return DeviceBytes{5 * kMiB, other, pool}; });
    CHECK(DeviceBytes{SizeRange{0, kGiB}, other, pool}.size() == 4 * kMiB);
    pool.set_out_of_memory_handler([&](std::size_t) { return first.reset(), true; });
    CHECK(DeviceBytes{10 * kMiB, other, pool}.size() == 10 * kMiB);
    pool.set_out_of_memory_handler({});
  }
  {
    // A lease that fails for another reason takes nothing from the cap.
    const AlignedBuffer<char> rest{30 * kMiB, stream, pool};
    CHECK_THROWS_AS((DeviceBytes{10 * kMiB, stream, pool}), OutOfMemory);
  }
  CHECK(DeviceBytes{10 * kMiB, stream, pool}.size() == 10 * kMiB);
}

TEST_CASE("threads that lease at once stay within lease_limit") {
  const Rig rig;
  const Pool pool = rig.pool("lease_limit=1MiB");
  std::atomic<Bytes> leased{0};
  std::atomic<bool> exceeded{false};
  std::vector<std::jthread> threads;
  while (threads.size() < 4) {
    threads.emplace_back([&] {
      const Stream stream{rig.gpu};
      for (int i = 0; i < 500; ++i) {
        const DeviceBytes lease{SizeRange{0, 400 * kKiB}, stream, pool};
        if (leased.fetch_add(lease.size()) + lease.size() > kMiB) exceeded = true;
        std::this_thread::yield();
        leased -= lease.size();
      }
    });
  }
  threads.clear();
  CHECK(!exceeded);
  CHECK(DeviceBytes{SizeRange{0, kGiB}, Stream{rig.gpu}, pool}.size() == kMiB);
}

}  // namespace millpond::test
