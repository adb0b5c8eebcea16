// What the Python package asks of the library.
#include "python/bridge.hpp"

#include <future>
#include <random>

#include "support/hooks.hpp"

namespace millpond::test {
namespace {

namespace bridge = detail::bridge;

void check_tiling(const Pool& pool) {
  Bytes held = 0;
  Bytes live = 0;
  Address end = 0;
  for (const bridge::Segment& segment : bridge::segments(pool)) {
    CHECK(segment.address >= end);
    end = segment.address;
    for (const bridge::Piece& piece : segment.pieces) {
      CHECK(piece.address == end);
      end += piece.bytes;
      live += piece.is_live ? piece.requested : 0;
    }
    CHECK(end == segment.address + segment.bytes);
    held += segment.bytes;
  }
  CHECK(held == pool.stats().held_bytes);
  CHECK(live == pool.stats().live_bytes);
}

/// Captures a fill of a block of a new private pool, and releases the pool.
void capture_and_release(Rig& rig, const Pool& parent, Graph& graph, const Stream& stream,
                         Bytes size) {
  const Pool pool = bridge::make_restorable(parent);
  const Block block = pool.allocate(size, stream);
  rig.fill(block, 1, stream);
  pool.deallocate(block);
  REQUIRE(graph.end());
  graph.launch(stream);  // The first launch may wait for the device, so not at a gate.
  bridge::note_released(pool);
}

}  // namespace

CONTRACT_TEST("a restorable pool gives any earlier set of blocks their addresses again") {
  const Rig rig;
  const Pool parent = rig.pool(each_backing());
  const Pool pool = bridge::make_restorable(parent);
  const std::array streams{Stream{rig.gpu}, Stream{rig.gpu}};
  std::mt19937 random{1};  // NOLINT(*-random-generator-seed)
  std::vector<std::vector<Block>> checkpoints{{}};
  std::vector<Block> live;
  for (int round = 0; round < 40; ++round) {
    for (int step = 0; step < 12; ++step) {
      const Bytes size = 1 + random() % (Bytes{512} << random() % 15);
      live.push_back(pool.allocate(size, streams.at(random() % 2), bridge::usual_alignment(pool)));
      if (step % 2 == 0) continue;
      std::swap(live[random() % live.size()], live.back());
      pool.deallocate(live.back());
      live.pop_back();
    }
    checkpoints.push_back(live);
    for (const Block& block : std::exchange(live, {})) pool.deallocate(block);
    parent.trim();
    for (const Block& earlier : checkpoints[random() % checkpoints.size()]) {
      live.push_back(bridge::restore(pool, earlier));
      REQUIRE(live.back().data() == earlier.data());
    }
    validate(parent);
  }
  check_tiling(parent);
}

CONTRACT_TEST("a block is not restored over a live one, or into another pool") {
  const Rig rig;
  const Pool parent = rig.pool(each_backing());
  const Pool pool = bridge::make_restorable(parent);
  const Stream stream{rig.gpu};
  const Block earlier = pool.allocate(4 * kMiB, stream);
  pool.deallocate(earlier);
  const Block later = pool.allocate(4 * kMiB - 1000, stream);
  REQUIRE(overlap(earlier, later));
  CHECK_THROWS_AS(static_cast<void>(bridge::restore(pool, earlier)), Error);
  pool.deallocate(later);
  for (const Pool& other : {parent, parent.make_private(), bridge::make_restorable(parent)}) {
    CHECK_THROWS_AS(static_cast<void>(bridge::restore(other, earlier)), Error);
  }
  CHECK(parent.stats().live_bytes == 0);
}

CONTRACT_TEST("restoring waits for another stream that was using the bytes") {
  Rig rig;
  const Pool pool = bridge::make_restorable(rig.pool());
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  const Block earlier = pool.allocate(kMiB, stream);
  Gate gate = rig.gate(other);
  rig.fill(earlier, 1, other);
  pool.record_stream(earlier, other);
  pool.deallocate(earlier);
  gate.open_soon();
  const Block again = bridge::restore(pool, earlier);
  CHECK(gate.is_open());
  rig.fill(again, 2, stream);
  rig.expect(again, 2, stream);
}

CONTRACT_TEST("what a capture used on two streams serves the next one, but not its own") {
  const Rig rig;
  const Pool pool = bridge::make_restorable(rig.pool());
  const Stream stream{rig.gpu};
  const Stream side{rig.gpu};
  Graph graph{stream};
  const Block shared = pool.allocate(4 * kMiB, stream);
  Rig::order(stream, side);
  rig.fill(shared, 1, side);
  pool.record_stream(shared, side);
  pool.deallocate(shared);
  CHECK(!overlap(shared, pool.allocate(4 * kMiB, stream)));
  Rig::order(side, stream);
  REQUIRE(graph.end());
  bridge::end_captures(pool);
  CHECK(bridge::restore(pool, shared).data() == shared.data());
  validate(pool);
}

CONTRACT_TEST("a released pool ends although its graph lives, but not while that runs") {
  Rig rig;
  const Pool parent = rig.pool(each_backing() + ",max_wait=0ms");
  const Stream stream{rig.gpu};
  Graph graph{stream};
  capture_and_release(rig, parent, graph, stream, 40 * kMiB);

  const Gate gate = rig.gate(stream);
  graph.launch(stream);
  parent.trim();
  CHECK(parent.stats().pinned_bytes >= 40 * kMiB);
  gate.open();
  stream.synchronize();
  CHECK(eventually([&] { return parent.trim(), parent.stats().pinned_bytes == 0; }));
  parent.trim();
  CHECK(parent.stats().held_bytes == 0);
  validate(parent);
}

TEST_CASE("a released pool serves every thread before any block fails or overflows") {
  Rig rig;
  const Pool parent = rig.pool("limit=256MiB,overflow=1GiB");
  const Stream stream{rig.gpu};
  for (int round = 0; round < 100; ++round) {
    Graph graph{stream};
    capture_and_release(rig, parent, graph, stream, 200 * kMiB);
    std::array<std::future<Block>, 3> blocks;
    for (auto& block : blocks)
      block = std::async(std::launch::async, [&] { return parent.allocate(64 * kMiB); });
    for (const auto& block : blocks) block.wait();
    for (auto& block : blocks) parent.deallocate(block.get());
  }
  CHECK(parent.stats().overflows == 0);
  CHECK(parent.stats().failed_allocations == 0);
  validate(parent);
}

CONTRACT_TEST("at the limit, a small block of a pool with no slabs needs only its own bytes") {
  const Rig rig;
  const Pool parent = rig.pool("limit=64MiB");
  const Pool pool = bridge::make_restorable(parent);
  const Stream stream{rig.gpu};
  CHECK(pool.allocate(4 * kMiB, stream));
  CHECK(parent.allocate(59 * kMiB, stream));
  CHECK(pool.allocate(8, stream));
  validate(parent);
}

CONTRACT_TEST("in a group, freed bytes serve their stream at once and leave it after all others") {
  Rig rig;
  const Pool pool = rig.pool();
  const std::array handles{Rig::make_bare(), Rig::make_bare(), Rig::make_bare()};
  {
    const auto member = [&](std::size_t index) {
      return bridge::attach_in_group(rig.gpu, handles.at(index).native_handle());
    };
    const Stream owner = member(0);
    const Stream third = member(1);
    std::optional<Stream> reader = member(2);
    const Block first = pool.allocate(32 * kMiB, owner);
    const Block after_it = pool.allocate(32 * kMiB, owner);
    rig.fill(first, 1, owner);
    Rig::order(owner, *reader);
    Rig::synchronize(owner);
    const Gate gate = rig.gate(*reader);
    rig.expect(first, 1, *reader);
    pool.deallocate(first);

    SUBCASE("its own stream") { CHECK(overlap(first, pool.allocate(32 * kMiB, owner))); }
    SUBCASE("a third stream") { rig.fill(pool.allocate(32 * kMiB, third), 2, third); }
    SUBCASE("a third stream, once the reader is detached") {
      reader.reset();
      rig.fill(pool.allocate(32 * kMiB, member(1)), 2, third);
    }
    SUBCASE("a trim") {
      bridge::release_without_waiting(pool, kGiB);
      CHECK(pool.stats().held_bytes >= 64 * kMiB);
    }
    SUBCASE("a move") {
      CHECK(pool.allocate(64 * kMiB, owner));
      CHECK(pool.stats().pages_moved != 0);
    }
    gate.open();
    CHECK(rig.mismatch() == 0);
    pool.deallocate(after_it);
    const Stats before = pool.stats();
    CHECK(pool.allocate(32 * kMiB, third));
    CHECK(pool.stats().pages_created == before.pages_created);
    validate(pool);
  }
  for (const BareStream handle : handles) Rig::destroy(handle);
}

TEST_CASE("a miss fences each stream of a group once") {
  const Rig rig;
  const Pool pool = rig.pool();
  std::vector<Stream> owners;
  std::vector<Stream> members;
  std::vector<Block> blocks;
  while (members.size() < 20) {
    members.push_back(
        bridge::attach_in_group(rig.gpu, owners.emplace_back(rig.gpu).native_handle()));
    blocks.push_back(pool.allocate(4 * kMiB, members.back()));
  }
  for (const Block& block : blocks) pool.deallocate(block);
  const std::string calls = calls_made_by([&] { return pool.allocate(80 * kMiB, members[0]); });
  std::size_t records = 0;
  for (auto at = calls.find("cuEventRecord"); at != std::string::npos; ++records) {
    at = calls.find("cuEventRecord", at + 1);
  }
  CHECK(records == members.size());
  CHECK(pool.stats().held_bytes == 80 * kMiB);
  members.clear();
}

TEST_CASE("looking for a green context adds no driver call to an allocation") {
  const Rig rig;
  const Pool pool = rig.pool();
  const Stream legacy = bridge::attach_in_group(rig.gpu, nullptr);
  pool.deallocate(pool.allocate(kMiB, legacy));
  const std::string usual = calls_made_by([&] { pool.deallocate(pool.allocate(kMiB, legacy)); });
  Block block;
  CHECK(calls_made_by([&] { block = bridge::allocate_unless_replaced(pool, kMiB, legacy, {}); }) ==
        usual);
  CHECK(block.size() == kMiB);
}

CONTRACT_TEST("a cap lowers the limit at once, and never raises it past the options") {
  const Rig rig;
  const Pool pool = rig.pool("limit=256MiB");
  const Stream stream{rig.gpu};
  pool.deallocate(pool.allocate(200 * kMiB, stream));
  bridge::set_cap(pool, 64 * kMiB);
  CHECK(pool.stats().held_bytes <= 64 * kMiB);
  CHECK_THROWS_AS(static_cast<void>(pool.allocate(66 * kMiB, stream)), OutOfMemory);
  bridge::set_cap(pool, kGiB);
  CHECK(bridge::most_held(pool) == 256 * kMiB);
  CHECK(pool.allocate(200 * kMiB, stream));
  CHECK_THROWS_AS(static_cast<void>(pool.allocate(100 * kMiB, stream)), OutOfMemory);
}

CONTRACT_TEST("a recorded bare stream holds a block back, and may then be destroyed") {
  Rig rig;
  const Pool pool = rig.pool("limit=64MiB");
  const Stream stream{rig.gpu};
  const BareStream bare = Rig::make_bare();
  const Block first = pool.allocate(48 * kMiB, stream);
  Gate gate = rig.gate(bare);
  rig.fill(first, 1, bare);
  bridge::record_stream(pool, first, bare);
  Rig::destroy(bare);
  pool.deallocate(first);
  CHECK(bridge::settled_stats(pool).pending_bytes == 48 * kMiB);
  gate.open_soon();
  const Block second = pool.allocate(48 * kMiB, stream);
  CHECK(gate.is_open());
  rig.fill(second, 2, stream);
  rig.expect(second, 2, stream);
}

CONTRACT_TEST("a loop that records a bare stream gets its blocks back without a wait") {
  const Rig rig;
  const Pool pool = rig.pool();
  const Stream stream{rig.gpu};
  const BareStream bare = Rig::make_bare();
  for (int round = 0; round < 50; ++round) {
    const Block block = pool.allocate(8 * kMiB, stream);
    bridge::record_stream(pool, block, bare);
    pool.deallocate(block);
    Rig::synchronize(bare);
  }
  CHECK(pool.stats().peak_held_bytes <= 32 * kMiB);
  CHECK(pool.stats().waits == 0);
  Rig::destroy(bare);
}

CONTRACT_TEST("a block with no stream is reused only after every stream, and in batches") {
  Rig rig;
  const Pool pool = rig.pool(each_backing());
  const Stream unknown{rig.gpu};
  const auto first = bridge::allocate_streamless(pool, 4 * kMiB, false);
  const Gate gate = rig.gate(unknown);
  rig.fill(first.block, 1, unknown);
  bridge::deallocate(pool, first);
  const auto second = bridge::allocate_streamless(pool, 4 * kMiB, false);
  CHECK(!overlap(first.block, second.block));
  gate.open();
  bridge::deallocate(pool, second);
  for (int round = 0; round < 160; ++round) {
    const auto block = bridge::allocate_streamless(pool, 4 * kMiB, true);
    rig.fill(block.block, 2, unknown);
    bridge::deallocate(pool, block);
  }
  CHECK(pool.stats().peak_held_bytes <= 80 * kMiB);
  CHECK(pool.stats().waits <= 11);
}

TEST_CASE("segments tile all that is held, through moves, small blocks and pending frees") {
  Rig rig;
  const std::string backing = each_backing();
  const Pool pool = rig.pool(backing);
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  std::vector<Block> blocks;
  for (Bytes size = 1; size < 64 * kMiB; size = size * 3 / 2 + 1) {
    blocks.push_back(pool.allocate(size, size % 3 == 0 ? other : stream));
  }
  const Gate gate = rig.gate(other);
  pool.record_stream(blocks[20], other);
  for (std::size_t index = 0; index < blocks.size(); index += 2) pool.deallocate(blocks[index]);
  const std::uint64_t changes = bridge::page_changes(pool);
  if (backing == "backing=vmm") bridge::set_cap(pool, pool.stats().held_bytes + 90 * kMiB);
  CHECK(pool.allocate(100 * kMiB, stream));
  CHECK((pool.stats().pages_moved != 0) == (backing == "backing=vmm"));
  CHECK(pool.stats().pending_bytes != 0);
  CHECK(bridge::page_changes(pool) != changes);
  check_tiling(pool);
}

}  // namespace millpond::test
