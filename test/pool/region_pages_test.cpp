// Regions at the edge of the room: pages that are shared, moved, or no longer wanted.
#include <future>

#include "pool/loan.hpp"
#include "pool/pools.hpp"
#include "support/hooks.hpp"
#include "support/regions.hpp"

namespace millpond::test {
namespace {

/// One thread's random use of two regions, and of the rest of a pool that is too small for it.
class CrowdedWalk {
 public:
  CrowdedWalk(const Rig& rig, const Pool& pool, std::uint32_t seed)
      : rig_{rig}, pool_{pool}, random_{seed}, word_{seed << 20U} {}

  /// Returns how many steps found no room.
  unsigned run(int steps) {
    unsigned refusals = 0;
    for (; steps != 0; --steps) {
      try {
        step();
      } catch (const OutOfMemory&) {
        ++refusals;
      }
      if (steps % 8 == 0) validate(pool_);
    }
    while (!live_.empty()) free();
    return refusals;
  }

 private:
  struct Live {
    Block block;
    const NamedRegion* region;
    std::uint32_t word;
  };

  void step() {
    const NamedRegion& region = regions_.at(random_.one_in(2) ? 0 : 1);
    if (random_.one_in(8)) return region.is_paused() ? region.resume() : region.pause();
    if (random_.one_in(40)) return static_cast<void>(pool_.trim());
    if (!live_.empty() && random_.one_in(live_.size() > 12 ? 2 : 3)) return free();
    allocate(region.is_paused() || random_.one_in(3) ? nullptr : &region);
  }

  void allocate(const NamedRegion* region) {
    Bytes size = 3 * kMiB + 4;
    while (size > 4 && random_.one_in(2)) size = align_up(size / 3, 4);
    const Stream& stream = any_stream();
    const auto stay = region != nullptr ? region->enter() : NamedRegion::outside();
    const Block block =
        (region == regions_.data() && random_.one_in(4) ? private_ : pool_).allocate(size, stream);
    live_.push_back({block, region, ++word_});
    rig_.fill(block, word_, stream);
    Rig::synchronize(stream);
    if (random_.one_in(30)) private_ = pool_.make_private();
  }

  void free() {
    const Live one = random_.take_from(live_);
    const Stream& stream = any_stream();
    if (one.region == nullptr || !one.region->is_paused()) rig_.expect(one.block, one.word, stream);
    pool_.deallocate(one.block, stream);
  }

  const Stream& any_stream() { return streams_.at(random_.one_in(2) ? 0 : 1); }

  const Rig& rig_;
  const Pool pool_;
  Pool private_ = pool_.make_private();
  Random random_;
  std::uint32_t word_;
  const std::array<Stream, 2> streams_{Stream{rig_.gpu}, Stream{rig_.gpu}};
  const std::array<NamedRegion, 2> regions_{NamedRegion{pool_, "a"}, NamedRegion{pool_, "b"}};
  std::vector<Live> live_;
};

}  // namespace

TEST_CASE("regions in a crowded pool keep their contents, and leave nothing behind") {
  const Rig rig{{.lag = 8}};
  const Warnings quiet;
  std::uint32_t seed = 0;
  for (const std::string options : {"", ",overflow=8MiB", ",cache=off", ",page_size=4MiB",
                                    ",debug=guard", ",release_after=10ms", ",sites=on"}) {
    INFO(options);
    const Pool pool = rig.pool("limit=32MiB" + options);
    const auto walk = [&](std::uint32_t own_seed) {
      const ContextScope scope{rig.gpu.native_handle()};
      return CrowdedWalk{rig, pool, own_seed}.run(300);
    };
    auto other = std::async(std::launch::async, walk, ++seed);
    CHECK(walk(++seed) + other.get() != 0);
    CHECK(rig.mismatch() == 0);
    pool.trim();
    const Stats stats = pool.stats();
    CHECK(stats.held_bytes + stats.paused_bytes + stats.overflowed_bytes == 0);
    CHECK(stats.peak_held_bytes <= 32 * kMiB);
  }
}

CONTRACT_TEST("a resume needs no room for a block that was freed on another stream") {
  Rig rig;
  const Pool pool = rig.pool("limit=64MiB");
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  const NamedRegion region{pool, "cache"};
  const Block kept = allocate_in(region, pool, 4 * kMiB, stream);
  const Block freed = allocate_in(region, pool, 48 * kMiB, stream);
  rig.fill(kept, 1, stream);
  region.pause();
  static_cast<void>(pool.allocate(56 * kMiB, stream));
  Gate gate = rig.gate(other);
  pool.deallocate(freed, other);
  gate.open_soon();
  region.resume();
  CHECK(pool.stats().held_bytes == 60 * kMiB);
  CHECK(pool.stats().peak_pending_bytes == 0);
  rig.expect(kept, 1, stream);
  CHECK(rig.mismatch() == 0);
  validate(pool);
  pool.trim();
}

CONTRACT_TEST("a region gives back its part of a shared page") {
  const Rig rig;
  const Pool pool = rig.pool("limit=2MiB");
  const Stream stream{rig.gpu};
  std::optional<NamedRegion> region{std::in_place, pool, "late"};
  const Block outside = pool.allocate(512 * kKiB, stream);
  const Block inside = allocate_in(*region, pool, 256 * kKiB, stream);
  SUBCASE("open") {}
  SUBCASE("paused") { region->pause(); }
  SUBCASE("paused for good") {
    region->pause();
    region.reset();
  }
  pool.deallocate(outside, stream);
  pool.deallocate(inside, stream);
  pool.deallocate(pool.allocate(2 * kMiB, stream), stream);
  validate(pool);
  pool.trim();
  CHECK(pool.stats().held_bytes == 0);
}

CONTRACT_TEST("the gaps between a region's blocks serve a block that would otherwise fail") {
  Rig rig;
  const Pool pool = rig.pool("limit=12MiB");
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  const NamedRegion region{pool, "gaps"};
  std::vector<Block> blocks;
  for (std::uint32_t i = 1; i <= 8; ++i)
    rig.fill(blocks.emplace_back(allocate_in(region, pool, 1536 * kKiB, stream)), i, stream);
  Gate gate = rig.gate(stream);
  rig.expect(blocks[1], 2, stream);
  pool.deallocate(blocks[1], stream);
  REQUIRE(pool.snapshot().largest_request_bytes() == 1536 * kKiB);
  gate.open_soon();
  const Block outside = pool.allocate(1536 * kKiB, other);
  CHECK(gate.is_open());
  rig.fill(outside, 9, other);

  region.pause();
  CHECK(pool.stats().held_bytes == 4 * kMiB);
  rig.expect(outside, 9, other);
  pool.reset_peaks();
  const Snapshot snapshot = pool.snapshot();
  for (const Share& share : snapshot.streams()) CHECK(share.peak_live_bytes == share.live_bytes);
  validate(pool);
  region.resume();
  for (const std::uint32_t i : {1U, 3U, 4U, 8U}) rig.expect(blocks[i - 1], i, stream);
  CHECK(rig.mismatch() == 0);
  pool.trim();
}

TEST_CASE("a region's block whose borrower hung up is released once it is freed") {
  const Rig rig;
  const Pool pool = rig.pool("limit=16MiB");
  const NamedRegion region{pool, "lent"};
  for (const Bytes size : {Bytes{512}, 11 * kMiB, 12 * kMiB}) {
    const Block block = allocate_in(region, pool, size);
    static_cast<void>(Loan{*Access::inside(pool).core, Access::ref(block)});
    pool.deallocate(block);
    pool.trim();
    CHECK(pool.stats().held_bytes == 0);
    validate(pool);
  }
}

CONTRACT_TEST("leases of one capture share their bytes inside a region too") {
  const Rig rig;
  const Pool pool = rig.pool();
  const Stream stream{rig.gpu};
  const auto inside = NamedRegion{pool, "graphs"}.enter();
  Graph graph{stream};
  for (int i = 0; i < 8; ++i)
    DeviceBytes{8 * kMiB, stream, pool}.with_ptr(
        [&](void* data) { rig.fill({data, 8 * kMiB}, 1, stream); });
  REQUIRE(graph.end());
  CHECK(pool.stats().held_bytes < 16 * kMiB);
}

CONTRACT_TEST("the rest of the pool does not grow into what a pause gave back") {
  const Rig rig;
  const Pool pool = rig.pool();
  const Stream stream{rig.gpu};
  const NamedRegion region{pool, "weights", Contents::discard};
  static_cast<void>(allocate_in(region, pool, 512 * kMiB, stream));
  region.pause();
  for (Bytes size = 20 * kMiB; size <= 50 * kMiB; size += 6 * kMiB) {
    const Block block = pool.allocate(size, stream);
    static_cast<void>(pool.allocate(size - 16 * kMiB, stream));
    pool.deallocate(block, stream);
  }
  const Block largest = pool.allocate(100 * kMiB, stream);
  const Stats stats = pool.stats();
  CHECK(stats.held_bytes <= stats.live_bytes + largest.size() / 5);
}

TEST_CASE("a pause releases pages that have just moved, even if allocations may not wait") {
  const Rig rig;
  const Pool pool = rig.pool("limit=12MiB,max_wait=0ms");
  const Stream stream{rig.gpu};
  const NamedRegion region{pool, "moved", Contents::discard};
  const Block first = allocate_in(region, pool, 4 * kMiB, stream);
  static_cast<void>(allocate_in(region, pool, 2 * kMiB, stream));
  // A fence takes a while to pass, even on an idle device.
  std::atomic<int> unready{0};
  const ScopedHook hook{[&](std::string_view call) {
    return call == "cuEventQuery" && unready-- > 0 ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
  }};
  pool.deallocate(first, stream);
  unready = 20;
  static_cast<void>(allocate_in(region, pool, 10 * kMiB, stream));
  REQUIRE(pool.stats().pages_moved != 0);
  region.pause();
  CHECK(pool.stats().held_bytes == 0);
}

TWO_DEVICE_TEST("a pause does not wait for a peer that has been reset") {
  const Rig rig{{.devices = 2}};
  const Pool pool = rig.pool();
  const NamedRegion region{pool, "shared", Contents::discard};
  static_cast<void>(allocate_in(region, pool, 4 * kMiB));
  const Context peer{1};
  pool.enable_peer_access(peer);
  const ContextScope scope{peer.native_handle()};
  ok(cu().cuDevicePrimaryCtxReset(1));
  region.pause();
  CHECK(pool.stats().held_bytes == 0);
}

TEST_CASE("a trim releases the host's copy of a region that ended while it was paused") {
  const Rig rig;
  const Pool pool = rig.pool();
  pool.trim();
  default_host_pool().trim();
  const Bytes before = default_host_pool().stats().held_bytes;
  {
    const NamedRegion region{pool, "gone"};
    static_cast<void>(allocate_in(region, pool, 8 * kMiB));
    region.pause();
  }
  pool.trim();
  CHECK(default_host_pool().stats().held_bytes == before);
}

TEST_CASE("a resume that releases nothing looks at the device once") {
  const Rig rig;
  const Pool pool = rig.pool();
  const NamedRegion region{pool, "cache", Contents::discard};
  static_cast<void>(allocate_in(region, pool, 8 * kMiB));
  region.pause();
  const std::string calls = calls_made_by([&] { region.resume(); });
  CHECK(contains(calls, "cuMemGetInfo"));
  CHECK(calls.find("cuMemGetInfo") == calls.rfind("cuMemGetInfo"));
}

}  // namespace millpond::test
