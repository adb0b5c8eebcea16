// Blocks that are each one cuMemAlloc, on any backing.
#include <dlfcn.h>

#include "support/hooks.hpp"

namespace millpond::test {
namespace {

void check_is_one_allocation(const Block& block) {
  const auto range = reinterpret_cast<decltype(&cuMemGetAddressRange)>(
      dlsym(cu().library, "cuMemGetAddressRange_v2"));
  CUdeviceptr base = 0;
  std::size_t size = 0;
  ok(range(&base, &size, block.device_ptr() + block.size() - 1));
  CHECK(std::pair{base, size} == std::pair{block.device_ptr(), block.size()});
}

}  // namespace

CONTRACT_TEST("a shareable block is one whole allocation, which legacy IPC can export") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool(each_backing());
  const auto exported =
      reinterpret_cast<decltype(&cuIpcGetMemHandle)>(dlsym(cu().library, "cuIpcGetMemHandle"));
  pool.deallocate(pool.allocate(kGiB, stream), stream);
  for (const Block& block :
       {pool.allocate_shareable(256 * kMiB, stream), pool.allocate_shareable(1024),
        pool.allocate_shareable(kMiB, BareStream{stream.native_handle()})}) {
    CUipcMemHandle handle{};
    check_is_one_allocation(block);
    CHECK(exported(&handle, block.device_ptr()) == CUDA_SUCCESS);
  }
  CHECK(!pool.allocate_shareable(0));
  CHECK(pool.stats().live_bytes == 257 * kMiB + 1024);
  CHECK(pool.snapshot().stranded_bytes() == 0);
  validate(pool);

  Graph graph{stream};
  check_error(ErrorCode::invalid_value, "in a capture",
              [&] { return pool.allocate_shareable(1, stream); });
  CHECK(graph.end());
}

CONTRACT_TEST("shareable blocks share the limit, and go back only after their stream") {
  Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool(each_backing() + ",limit=64MiB");
  for (int round = 0; round < 2; ++round) {
    pool.deallocate(pool.allocate(64 * kMiB, stream), stream);
    const Block block = pool.allocate_shareable(48 * kMiB, stream);
    CHECK_THROWS_AS(static_cast<void>(pool.allocate_shareable(32 * kMiB, stream)), OutOfMemory);
    Gate gate = rig.gate(stream);
    rig.fill(block, 1, stream);
    rig.expect(block, 1, stream);
    pool.deallocate(block.data(), stream);
    CHECK(pool.stats().pending_bytes == 48 * kMiB);
    gate.open_soon();
    pool.deallocate(pool.allocate_shareable(32 * kMiB));
    CHECK(gate.is_open());
    validate(pool);
  }
  CHECK(pool.stats().peak_held_bytes == 64 * kMiB);
}

TEST_CASE("a reset takes the shareable blocks, and leaves the rest") {
  const Machine machine;
  const Context gpu{0};
  const Pool pool{gpu};
  const Stream stream{gpu};
  const Block lost = pool.allocate_shareable(8 * kMiB, stream);
  pool.deallocate(pool.allocate_shareable(8 * kMiB, stream));
  static_cast<void>(pool.allocate(2 * kMiB, stream));
  ok(cu().cuDevicePrimaryCtxReset(0));
  static_cast<void>(pool.allocate_shareable(4 * kMiB));
  pool.deallocate(lost);
  CHECK(pool.stats().live_bytes == 6 * kMiB);
  CHECK(pool.stats().held_bytes == g_simulator->tally(0).memory);
  validate(pool);
}

TWO_DEVICE_TEST("a peer reaches shareable blocks from before and after it was given access") {
  const Rig rig{{.devices = 2}};
  const Stream remote{rig.gpu};
  const Pool pool{Context{1}};
  SUBCASE("before") {
    const Block block = pool.allocate_shareable(kMiB);
    pool.enable_peer_access(rig.gpu);
    rig.fill(block, 1, remote);
  }
  SUBCASE("after") {
    pool.enable_peer_access(rig.gpu);
    rig.fill(pool.allocate_shareable(kMiB), 1, remote);
  }
  CHECK(rig.mismatch() == 0);
}

CONTRACT_TEST("a shareable block stays whole and in place while pages move and are trimmed") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool("limit=384MiB,page_size=2MiB");
  const Block shared = pool.allocate_shareable(256 * kMiB, stream);
  rig.fill(shared, 1, stream);
  const Block gap = pool.allocate(64 * kMiB, stream);
  static_cast<void>(pool.allocate(32 * kMiB, stream));
  pool.deallocate(gap, stream);
  const Block moved = pool.allocate(96 * kMiB, stream);
  REQUIRE(pool.stats().pages_moved > 0);
  rig.fill(moved, 2, stream);
  pool.deallocate(moved, stream);
  pool.trim();
  check_is_one_allocation(shared);
  rig.expect(shared, 1, stream);
  CHECK(rig.mismatch() == 0);
}

}  // namespace millpond::test
