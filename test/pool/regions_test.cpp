// Regions: what belongs to one, and what a pause and a resume do.
#include <future>

#include "pool/loan.hpp"
#include "pool/pools.hpp"
#include "support/hooks.hpp"
#include "support/regions.hpp"

namespace millpond::test {
namespace {

Bytes live_of_tag(const Pool& pool, std::string_view name) {
  const Snapshot snapshot = pool.snapshot();
  for (const Share& tag : snapshot.tags()) {
    if (tag.name == name) return tag.live_bytes;
  }
  return 0;
}

}  // namespace

CONTRACT_TEST(
    "a pause gives a region's pages back, and a resume brings its contents to the same addresses") {
  Rig rig;
  const Pool pool = rig.pool();
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  const NamedRegion weights{pool, "weights"};
  std::vector<Block> inside;
  std::vector<Block> outside;
  Bytes total = 0;
  for (const Bytes size : {Bytes{100}, 40 * kKiB, kMiB, 3 * kMiB + 4, 50 * kMiB}) {
    inside.push_back(allocate_in(weights, pool, size, stream));
    inside.push_back(allocate_in(weights, pool, size, BareStream{other.native_handle()}));
    inside.push_back(allocate_in(weights, pool, size));
    outside.push_back(pool.allocate(size, stream));
    total += size;
  }
  for (const Block& block : outside) rig.fill(block, 1, stream);
  Rig::synchronize(stream);

  for (std::uint32_t round = 100; round <= 300; round += 100) {
    Gate gate = rig.gate(other);
    for (std::uint32_t word = round; const Block& block : inside) rig.fill(block, ++word, other);
    const Bytes held = pool.stats().held_bytes;
    const Bytes used = Rig::used_memory();
    gate.open_soon();
    weights.pause();
    weights.pause();
    CHECK(gate.is_open());
    CHECK(weights.is_paused());
    const Stats paused = pool.stats();
    CHECK(paused.live_bytes == total);
    CHECK(paused.paused_bytes == 3 * total);
    CHECK(paused.peak_pinned_bytes == 0);
    CHECK(paused.held_bytes <= held - 3 * total);
    CHECK(Rig::used_memory() <= used - 3 * total);
    CHECK(contains(to_string(paused), "paused"));
    validate(pool);
    for (const Block& block : outside) rig.expect(block, 1, stream);

    weights.resume();
    weights.resume();
    CHECK(!weights.is_paused());
    CHECK(pool.stats().live_bytes == 4 * total);
    CHECK(pool.stats().paused_bytes == 0);
    CHECK(pool.stats().peak_paused_bytes == 3 * total);
    CHECK(pool.stats().peak_live_bytes == 4 * total);
    validate(pool);
    for (std::uint32_t word = round; const Block& block : inside) rig.expect(block, ++word, stream);
    CHECK(rig.mismatch() == 0);
  }
  pool.trim();
}

CONTRACT_TEST(
    "only live bytes are copied, and their host memory serves the next pause until a trim") {
  const Rig rig;
  const Pool pool = rig.pool();
  const NamedRegion region{pool, "cache", Contents::discard};
  const Block first = allocate_in(region, pool, 8 * kMiB);
  const Block gap = allocate_in(region, pool, 100 * kMiB);
  const Block last = allocate_in(region, pool, 8 * kMiB);
  pool.deallocate(gap);
  const HostPool& host = default_host_pool();
  host.trim();
  const HostStats before = host.stats();

  region.pause();
  CHECK(host.stats().allocations == before.allocations);
  CHECK(pool.stats().held_bytes == 0);
  region.resume();
  CHECK(pool.stats().held_bytes < 50 * kMiB);
  for (int round = 0; round < 3; ++round) {
    region.pause(Contents::keep);
    CHECK(host.stats().live_bytes - before.live_bytes == first.size() + last.size());
    region.resume();
    CHECK(host.stats().live_bytes == before.live_bytes);
    CHECK(host.stats().segments_created == before.segments_created + 1);
  }
  pool.trim();
  CHECK(host.stats().held_bytes == before.held_bytes);
}

CONTRACT_TEST(
    "two regions that do not fit together take turns, and a resume with no room changes nothing") {
  Rig rig;
  const Pool pool = rig.pool("limit=128MiB");
  const Stream stream{rig.gpu};
  const NamedRegion weights{pool, "weights"};
  const Block block = allocate_in(weights, pool, 96 * kMiB, stream);
  rig.fill(block, 1, stream);
  weights.pause();
  const Block work = pool.allocate(96 * kMiB, stream);
  check_error(ErrorCode::out_of_memory, "region 'weights' stays paused", [&] { weights.resume(); });
  CHECK(weights.is_paused());
  CHECK(pool.stats().paused_bytes == 96 * kMiB);
  CHECK(pool.stats().held_bytes == 96 * kMiB);
  validate(pool);

  // The freed pages are moved, once their stream has finished with them.
  Gate gate = rig.gate(stream);
  rig.fill(work, 2, stream);
  rig.expect(work, 2, stream);
  pool.deallocate(work, stream);
  const std::uint64_t created = pool.stats().pages_created;
  gate.open_soon();
  weights.resume();
  CHECK(pool.stats().pages_created == created);
  CHECK(pool.stats().peak_held_bytes <= 128 * kMiB);
  rig.expect(block, 1, stream);
  CHECK(rig.mismatch() == 0);
  validate(pool);
  pool.trim();
}

CONTRACT_TEST(
    "a paused region takes frees and refuses allocations, and resumes only what is left") {
  const Rig rig;
  const Pool pool = rig.pool("sites=on");
  const Stream stream{rig.gpu};
  const NamedRegion region{pool, "cache"};
  const Tag tag{"kept"};
  const Block kept = allocate_in(region, pool, 4 * kMiB, stream);
  const Block small = allocate_in(region, pool, 512, stream);
  const Block large = allocate_in(region, pool, 64 * kMiB, stream);
  rig.fill(kept, 1, stream);
  region.pause();
  CHECK(live_of_tag(pool, "kept") == 0);
  pool.deallocate(small, stream);
  pool.deallocate(large.data());
  CHECK(pool.stats().paused_bytes == 4 * kMiB);
  for (const Bytes size : {Bytes{512}, kGiB}) {
    check_error(ErrorCode::invalid_value, "region 'cache': it is paused",
                [&] { return allocate_in(region, pool, size, stream); });
  }
  check_error(ErrorCode::invalid_value, "paused", [&] { return pool.lend(kept); });
  {
    const auto inside = region.enter();
    const auto outside = NamedRegion::outside();
    pool.deallocate(pool.allocate(512, stream), stream);
  }
  pool.trim();
  validate(pool);
  region.resume();
  CHECK(live_of_tag(pool, "kept") == 4 * kMiB);
  CHECK(pool.stats().held_bytes <= 20 * kMiB);
  rig.expect(kept, 1, stream);
  CHECK(rig.mismatch() == 0);
  pool.deallocate(kept, stream);
  pool.trim();
  CHECK(pool.stats().held_bytes == 0);
  validate(pool);
}

CONTRACT_TEST("a region's idle pages serve the rest of the pool") {
  const Rig rig;
  const Pool pool = rig.pool("limit=64MiB");
  const Stream stream{rig.gpu};
  const NamedRegion region{pool, "scratch"};
  for (int round = 0; round < 3; ++round) {
    pool.deallocate(allocate_in(region, pool, 64 * kMiB, stream), stream);
    CHECK(pool.stats().cached_bytes == 64 * kMiB);
    pool.deallocate(pool.allocate(64 * kMiB, stream), stream);
    validate(pool);
  }
}

CONTRACT_TEST("a block that had to share a page keeps that page, and its contents, over a pause") {
  const Rig rig;
  const Pool pool = rig.pool("limit=2MiB");
  const Stream stream{rig.gpu};
  const NamedRegion region{pool, "late"};
  const Block outside = pool.allocate(512 * kKiB, stream);
  const Block inside = allocate_in(region, pool, 256 * kKiB, stream);
  rig.fill(outside, 1, stream);
  rig.fill(inside, 2, stream);
  region.pause();
  CHECK(pool.stats().paused_bytes == inside.size());
  CHECK(pool.stats().pinned_bytes >= inside.size());
  Bytes by_stream = 0;
  const Snapshot snapshot = pool.snapshot();
  for (const Share& share : snapshot.streams()) by_stream += share.held_bytes();
  CHECK(by_stream == 2 * kMiB);
  validate(pool);
  rig.expect(outside, 1, stream);
  region.resume();
  rig.expect(inside, 2, stream);
  CHECK(rig.mismatch() == 0);
}

CONTRACT_TEST("a graph captured in a region is paused with it, and replays after the resume") {
  const Rig rig;
  const Pool pool = rig.pool();
  const Stream stream{rig.gpu};
  const NamedRegion region{pool, "graphs", Contents::discard};
  Pool source = pool;
  SUBCASE("its own scope") {}
  SUBCASE("a private pool") { source = pool.make_private(); }
  Graph graph{stream};
  const Block scratch = allocate_in(region, source, 24 * kMiB, stream);
  rig.fill(scratch, 1, stream);
  rig.expect(scratch, 1, stream);
  source.deallocate(scratch, stream);
  check_error(ErrorCode::invalid_value, "being captured", [&] { region.pause(); });
  CHECK(!region.is_paused());
  REQUIRE(graph.end());

  graph.launch(stream);
  region.pause();
  pool.trim();
  CHECK(pool.stats().held_bytes == 0);
  validate(pool);
  region.resume();
  CHECK(pool.stats().pinned_bytes >= 24 * kMiB);
  graph.launch(stream);
  CHECK(rig.mismatch() == 0);

  // One that ends during a pause needs nothing back.
  region.pause();
  graph.destroy();
  source = pool;
  CHECK(eventually([&] {
    return region.resume(), region.pause(), region.resume(), pool.stats().held_bytes == 0;
  }));
  validate(pool);
}

TEST_CASE("a private pool that is also used outside its region is not paused with it") {
  const Rig rig;
  const Warnings warnings;
  const Pool pool = rig.pool();
  const Pool own = pool.make_private();
  const Stream stream{rig.gpu};
  const NamedRegion region{pool, "cache", Contents::discard};
  own.deallocate(allocate_in(region, own, kMiB, stream), stream);
  region.pause();
  check_error(ErrorCode::invalid_value, "paused", [&] { return own.allocate(kMiB, stream); });
  region.resume();

  const Block block = own.allocate(kMiB, stream);
  rig.fill(block, 1, stream);
  region.pause();
  CHECK(pool.stats().paused_bytes == 0);
  rig.expect(block, 1, stream);
  CHECK(rig.mismatch() == 0);
  REQUIRE(warnings.lines.size() == 1);
  CHECK(contains(warnings.lines[0], "inside and outside region 'cache'"));
}

TEST_CASE("another thread of a capture is in its region only while the capturing one is") {
  const Rig rig;
  const Warnings warnings;
  const Pool pool = rig.pool();
  const Pool own = pool.make_private();
  const Stream stream{rig.gpu};
  const NamedRegion region{pool, "graph", Contents::discard};
  const auto allocate = [&] { static_cast<void>(own.allocate(kMiB, stream)); };
  Graph graph{stream, CU_STREAM_CAPTURE_MODE_RELAXED};
  {
    const auto inside = region.enter();
    static_cast<void>(allocate_in(region, own, kMiB, stream));  // A stay inside that stay.
    std::thread{allocate}.join();
  }
  Bytes paused = 0;
  SUBCASE("nothing afterwards") { paused = 2 * kMiB; }
  SUBCASE("the same thread afterwards") { allocate(); }
  SUBCASE("another afterwards") { std::thread{allocate}.join(); }
  REQUIRE(graph.end());
  region.pause();
  CHECK(pool.stats().paused_bytes == paused);
  region.resume();
}

TEST_CASE("a stay is one thread's, concerns one pool, and the innermost wins") {
  const Rig rig;
  const Pool pool = rig.pool();
  const Pool another = rig.pool();
  const NamedRegion outer{pool, "outer", Contents::discard};
  const NamedRegion inner{pool, "inner", Contents::discard};
  const NamedRegion foreign{another, "foreign", Contents::discard};
  {
    const auto in_outer = outer.enter();
    static_cast<void>(allocate_in(inner, pool, 1));
    static_cast<void>(allocate_in(foreign, pool, 10));
    static_cast<void>(another.allocate(100));
    static_cast<void>(pool.allocate_shareable(1024));
    std::async(std::launch::async, [&] { return pool.allocate(10000); }).get();
  }
  outer.pause();
  CHECK(pool.stats().paused_bytes == 10);
  inner.pause();
  CHECK(pool.stats().paused_bytes == 11);
  foreign.pause();
  CHECK(another.stats().paused_bytes == 0);
}

CONTRACT_TEST("buffers grow inside a region, and one that grows across its border is copied") {
  const Rig rig;
  const Pool pool = rig.pool();
  const Stream stream{rig.gpu};
  const NamedRegion region{pool, "buffers"};
  DeviceBuffer<std::uint32_t> stays{stream, pool};
  DeviceBuffer<std::uint32_t> leaves{stream, pool};
  {
    const auto inside = region.enter();
    for (const Bytes size : {16 * kMiB, 17 * kMiB}) stays.resize(size, 7);
    leaves.resize(16 * kMiB, 8);
  }
  leaves.resize(20 * kMiB, 8);
  region.pause();
  CHECK(pool.stats().paused_bytes == stays.capacity() * 4);
  rig.expect(leaves, 8, stream);
  check_error(ErrorCode::invalid_value, "paused", [&] { stays.reserve(30 * kMiB); });
  validate(pool);
  region.resume();
  rig.expect(stays, 7, stream);
  CHECK(rig.mismatch() == 0);
  pool.trim();
}

TEST_CASE("a pause that cannot be done says why, and changes nothing") {
  const Rig rig;
  const Stream stream{rig.gpu};
  Pool pool = rig.pool();
  SUBCASE("no pages") { pool = rig.pool("backing=mempool"); }
  SUBCASE("the others") {}
  const NamedRegion region{pool, "weights"};
  const Block block = allocate_in(region, pool, 8 * kMiB, stream);
  rig.fill(block, 1, stream);
  const auto check_refused = [&](ErrorCode code, const char* why) {
    check_error(code, why, [&] { region.pause(); });
    CHECK(!region.is_paused());
    CHECK(pool.stats().live_bytes == 8 * kMiB);
    pool.deallocate(allocate_in(region, pool, kMiB, stream));
    rig.expect(block, 1, stream);
    CHECK(rig.mismatch() == 0);
    validate(pool);
  };
  if (contains(to_string(pool.options()), "mempool"))
    return check_refused(ErrorCode::not_supported, "backing=vmm");
  {
    const Loan loan{*Access::inside(pool).core, Access::ref(block)};
    check_refused(ErrorCode::invalid_value, "borrowed");
    loan.mark_returned();
  }
  {
    const ScopedHook hook{[](std::string_view call) {
      return contains(call, "HostRegister") ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
    }};
    default_host_pool().trim();
    check_refused(ErrorCode::out_of_memory, "with its contents");
  }
  region.pause();
  region.resume();
  pool.trim();
}

TEST_CASE("the blocks of a region that ends while it is paused can be freed, and leave nothing") {
  const Rig rig;
  const Pool pool = rig.pool();
  std::optional<NamedRegion> region{std::in_place, pool, "gone"};
  const Block block = allocate_in(*region, pool, 8 * kMiB);
  region->pause();
  region.reset();
  CHECK(default_host_pool().stats().live_bytes == 0);
  const Block other = pool.allocate(8 * kMiB);
  CHECK(!overlap(block, other));
  pool.deallocate(block);
  pool.deallocate(other);
  pool.trim();
  CHECK(pool.stats().paused_bytes == 0);
  CHECK(validate(pool) <= 1);
}

TEST_CASE("the rest of the pool goes on while a pause or a resume is in the driver") {
  const Rig rig;
  const Pool pool = rig.pool();
  const NamedRegion region{pool, "slow", Contents::discard};
  const Block early = allocate_in(region, pool, 8 * kMiB);
  const Block late = allocate_in(region, pool, 8 * kMiB);
  static_cast<void>(allocate_in(region, pool, 8 * kMiB));
  const auto meanwhile = [&](const char* call, const std::function<void()>& change,
                             const Block& block) {
    const Stall stall{call};
    auto changing = std::async(std::launch::async, change);
    REQUIRE(stall.wait_until_reached());
    pool.deallocate(block);
    static_cast<void>(pool.allocate(30 * kMiB));
    const Stats stats = pool.stats();
    CHECK(stats.live_bytes + stats.wasted_bytes <= stats.held_bytes);
    CHECK_THROWS_AS(static_cast<void>(allocate_in(region, pool, 8 * kMiB)), Error);
    stall.release();
    changing.get();
    validate(pool);
  };
  meanwhile("cuMemUnmap", [&] { region.pause(); }, early);
  meanwhile("cuMemMap", [&] { region.resume(); }, late);
  CHECK(pool.stats().live_bytes == 68 * kMiB);
}

TWO_DEVICE_TEST("a pause waits for a peer's work, and the peer reaches the new pages") {
  Rig rig{{.devices = 2}};
  const Stream remote{rig.gpu};
  const Pool pool{Context{1}};
  pool.enable_peer_access(rig.gpu);
  const NamedRegion region{pool, "shared"};
  const Block block = allocate_in(region, pool, 4 * kMiB);
  Gate gate = rig.gate(remote);
  rig.fill(block, 1, remote);
  gate.open_soon();
  region.pause();
  region.resume();
  rig.expect(block, 1, remote);
  CHECK(rig.mismatch() == 0);
  pool.trim();
}

}  // namespace millpond::test
