// Blocks that get host pages when the device has none.
#include "pool/overflow.hpp"

#include <future>

#include "base/text.hpp"
#include "pool/pools.hpp"
#include "support/hooks.hpp"

namespace millpond::test {

CONTRACT_TEST("a step that passes the limit overflows, and later steps are on the device again") {
  const Rig rig;
  const Warnings warnings;
  const Pool pool = rig.pool("limit=64MiB,overflow=32MiB");
  const Stream stream{rig.gpu};
  int asked = 0;
  pool.set_out_of_memory_handler([&](std::size_t) { return ++asked, false; });
  const Tag tag{"step"};
  const auto step = [&](std::uint32_t blocks) {
    std::vector<DeviceBytes> live;
    for (std::uint32_t i = 0; i < blocks; ++i)
      rig.fill(live.emplace_back(8 * kMiB, stream, pool), i, stream);
    for (std::uint32_t i = 0; i < blocks; ++i) rig.expect(live[i], i, stream);
    validate(pool);
    const Snapshot snapshot = pool.snapshot();
    CHECK(snapshot.tags().begin()->live_bytes == snapshot.stats().live_bytes);
    return pool.stats();
  };
  for (std::uint64_t round = 1; round <= 3; ++round) {
    const Stats long_step = step(11);
    CHECK(long_step.live_bytes == 64 * kMiB);
    CHECK(long_step.overflowed_bytes == 24 * kMiB);
    CHECK(long_step.overflows == 3 * round);
    const Stats usual = step(8);
    CHECK(usual.overflowed_bytes == 0);
    CHECK(usual.misses == long_step.misses);
    CHECK(usual.waits == long_step.waits);
  }
  CHECK(rig.mismatch() == 0);
  CHECK(asked == 9);
  CHECK(pool.stats().failed_allocations == 0);
  CHECK(pool.stats().peak_held_bytes == 64 * kMiB);
  CHECK(pool.stats().peak_overflowed_bytes == 24 * kMiB);
  REQUIRE(warnings.lines.size() == 1);
  CHECK(contains(warnings.lines[0], "70 times slower"));
}

CONTRACT_TEST("overflow has a limit of its own, and its pages go only after their streams") {
  Rig rig;
  const Warnings quiet;
  const Pool pool = rig.pool("limit=8MiB,overflow=32MiB");
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  const Block block = pool.allocate(24 * kMiB, stream);
  check_error(ErrorCode::out_of_memory, "what is left of overflow=32MiB",
              [&] { return pool.allocate(10 * kMiB, stream); });
  check_error(ErrorCode::not_supported, "overflowed", [&] { return pool.lend(block); });
  Gate gate = rig.gate(other);
  rig.fill(block, 1, other);
  rig.expect(block, 1, other);
  pool.deallocate(block.data(), other);
  gate.open_soon();
  rig.fill(pool.allocate(32 * kMiB, stream), 2, stream);
  CHECK(gate.is_open());
  CHECK(rig.mismatch() == 0);
  CHECK(pool.stats().peak_pending_bytes == 0);
  validate(pool);
}

CONTRACT_TEST("a buffer that cannot grow on the device moves to the host") {
  const Rig rig;
  const Warnings quiet;
  const Pool pool = rig.pool("limit=64MiB,overflow=1GiB");
  const Stream stream{rig.gpu};
  DeviceBuffer<std::uint32_t> buffer{stream, pool};
  for (const Bytes size : {10 * kMiB, 20 * kMiB}) buffer.resize(size, 5);
  CHECK(pool.stats().live_bytes == 0);
  CHECK(pool.stats().overflowed_bytes >= 80 * kMiB);
  rig.expect(buffer, 5, stream);
  CHECK(rig.mismatch() == 0);
}

TEST_CASE("graphs, private pools, regions and leases of a range of sizes do not overflow") {
  const Rig rig;
  const Pool pool = rig.pool("limit=8MiB,overflow=1GiB");
  const Stream stream{rig.gpu};
  const auto check_refused = [&](const Pool& from, const char* scope) {
    check_error(ErrorCode::out_of_memory, text("Overflow does not serve {}.", scope),
                [&] { return from.allocate(16 * kMiB, stream); });
  };
  check_refused(pool.make_private(), "a private pool");
  {
    const auto inside = millpond::Region{pool, "weights"}.enter();
    check_refused(pool, "a region");
  }
  CHECK(DeviceBytes{SizeRange{kMiB, 16 * kMiB}, stream, pool}.size() <= 8 * kMiB);
  Graph graph{stream};
  check_refused(pool, "a graph");
  CHECK(graph.end());
  CHECK(pool.stats().overflows == 0);
}

TEST_CASE("with no host pages to be had, the failure is the usual one") {
  const Rig rig;
  const Warnings warnings;
  SUBCASE("the backing has none") {
    const Pool pool = rig.pool("limit=8MiB,overflow=1GiB,backing=direct");
    check_error(ErrorCode::out_of_memory, "the limit is", [&] { return pool.allocate(16 * kMiB); });
    CHECK(contains(warnings.lines.at(0), "needs backing=vmm"));
  }
  SUBCASE("the driver is too old") {
    const Pool pool = rig.pool("limit=8MiB,overflow=1GiB");
    const ScopedHook hook{[](std::string_view call) {
      return call == "cuMemCreate" ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
    }};
    check_error(ErrorCode::out_of_memory, "the limit is", [&] { return pool.allocate(16 * kMiB); });
    CHECK(contains(warnings.lines.at(0), "no host pages"));
  }
}

TEST_CASE("with overflow off, looking for its pages takes no lock") {
  const Rig rig;
  const Pool pool = rig.pool();
  PoolCore& core = *Access::inside(pool).core;
  std::future<void> looked;
  const StoreLock lock{core.store(), Turn::none};
  looked =
      std::async(std::launch::async, [&] { release_overflow(core.store(), core.observer(), {}); });
  CHECK(looked.wait_for(std::chrono::seconds{10}) == std::future_status::ready);
}

TWO_DEVICE_TEST("a peer reaches blocks that overflowed before and after it was given access") {
  const Rig rig{{.devices = 2}};
  const Warnings quiet;
  const Stream remote{rig.gpu};
  const Pool pool{Context{1}, Options::parse("limit=2MiB,overflow=1GiB")};
  const Block before = pool.allocate(4 * kMiB);
  pool.enable_peer_access(rig.gpu);
  rig.fill(before, 1, remote);
  rig.fill(pool.allocate(4 * kMiB), 2, remote);
  CHECK(rig.mismatch() == 0);
}

}  // namespace millpond::test
