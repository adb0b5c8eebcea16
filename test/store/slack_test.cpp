// How far a pool grows past its peak live.
#include "support/rig.hpp"

namespace millpond::test {
namespace {

/// Blocks of random sizes up to `largest`, with random victims, within `most_live`.
void churn(const Pool& pool, const Stream& stream, int allocations, Bytes largest,
           Bytes most_live) {
  Random random{1};
  std::vector<Block> live;
  Bytes bytes = 0;
  for (int i = 0; i < allocations; ++i) {
    const Bytes size = 1 + random.below(largest);
    for (bytes += size; bytes > most_live;) {
      const Block victim = random.take_from(live);
      bytes -= victim.size();
      pool.deallocate(victim, stream);
    }
    live.push_back(pool.allocate(size, stream));
  }
  for (const Block& block : live) pool.deallocate(block, stream);
}

/// Two holes of 64 MiB, and then a block that needs both. Returns how many bytes that created.
Bytes growth_for_scattered_block(const Pool& pool, const Stream& stream) {
  const std::array holes{pool.allocate(64 * kMiB, stream), pool.allocate(64 * kMiB, stream),
                         pool.allocate(64 * kMiB, stream), pool.allocate(64 * kMiB, stream)};
  pool.deallocate(holes[0], stream);
  pool.deallocate(holes[2], stream);
  const Bytes held = pool.stats().held_bytes;
  static_cast<void>(pool.allocate(128 * kMiB, stream));
  return pool.stats().held_bytes - held;
}

}  // namespace

TEST_CASE("under random churn a pool grows as far as its slack, and moves less the more it has") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const auto run = [&](const std::string& slack) {
    const Pool pool = rig.pool("page_size=4MiB,slack=" + slack);
    churn(pool, stream, 3000, 256 * kMiB, 16'000 * kMiB);
    return pool.stats();
  };
  const Stats tight = run("0");
  const Stats usual = run("10%");
  const Stats loose = run("none");
  // The ceiling leaves out stranded bytes, which come to under two pages for each gap.
  CHECK(tight.peak_held_bytes <= tight.peak_live_bytes + 400 * kMiB);
  CHECK(usual.peak_held_bytes <= usual.peak_live_bytes / 10 * 11);
  CHECK(usual.peak_held_bytes > usual.peak_live_bytes / 100 * 109);
  CHECK(usual.pages_moved < tight.pages_moved / 2);
  CHECK(loose.pages_moved == 0);
  CHECK(loose.peak_held_bytes > usual.peak_held_bytes);
}

TEST_CASE("slack well over the default need not be earned, and is still a ceiling") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const auto growth = [&](const std::string& slack) {
    const Pool pool = rig.pool("page_size=2MiB,slack=" + slack);
    static_cast<void>(pool.allocate(256 * kMiB, stream));
    return growth_for_scattered_block(pool, stream);  // Not moving costs a quarter of the peak.
  };
  CHECK(growth("10%") <= 16 * kMiB);
  CHECK(growth("20%") <= 512 * kMiB / 5);
  CHECK(growth("30%") == 128 * kMiB);
}

TEST_CASE("with no slack, pages are small, so that gaps strand little") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const auto stranded = [&](const std::string& slack) {
    const Pool pool = rig.pool("slack=" + slack);
    pool.deallocate(pool.allocate(4 * kGiB, stream), stream);
    std::vector<Block> blocks(100);
    for (Block& block : blocks) block = pool.allocate(37 * kMiB, stream);
    for (std::size_t i = 0; i < blocks.size(); i += 2) pool.deallocate(blocks[i], stream);
    pool.trim();
    return pool.stats().held_bytes - pool.stats().live_bytes;
  };
  CHECK(stranded("0") <= 50 * (2 * kMiB));
  CHECK(stranded("10%") > 50 * (8 * kMiB));
}

TEST_CASE("a small loop of large and small temporaries settles, as a sort and a sum do") {
  const Rig rig;
  const Stream stream{rig.gpu};
  for (const Bytes size : {4 * kMiB, 5 * kMiB, 16 * kMiB, 33 * kMiB}) {
    const Pool pool = rig.pool();
    const auto pages_after = [&](int rounds) {
      for (; rounds != 0; --rounds) {
        const AlignedBuffer<char> data{size, stream, pool};
        for (const Bytes temporary : {size + 20'000, Bytes{16'000}})
          const AlignedBuffer<char> scratch{temporary, stream, pool};
      }
      return pool.stats().pages_created + pool.stats().pages_moved;
    };
    const std::uint64_t settled = pages_after(3);
    CHECK_MESSAGE(pages_after(20) == settled, size);
  }
}

TEST_CASE("slack bounds the direct backing too, which releases since it cannot move") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const auto run = [&](const std::string& slack) {
    const Pool pool = rig.pool("backing=direct,slack=" + slack);
    churn(pool, stream, 1000, 256 * kMiB, 4000 * kMiB);
    return pool.stats();
  };
  const Stats usual = run("10%");
  CHECK(usual.peak_held_bytes <=
        (usual.peak_live_bytes + usual.peak_wasted_bytes) / 10 * 11 + (64 + 256) * kMiB);
  CHECK(run("none").peak_held_bytes > usual.peak_live_bytes * 3 / 2);
}

CONTRACT_TEST("the direct backing releases nothing for its slack while a stream stays busy") {
  Rig rig;
  const Stream stream{rig.gpu};
  const Stream busy{rig.gpu};
  const Pool pool = rig.pool("backing=direct");
  const DeviceBytes known{1, busy, pool};
  const auto use = [&](Bytes size) { const DeviceBytes lease{size, stream, pool}; };
  const Gate gate = rig.gate(busy);
  for (const Bytes size : {100 * kMiB, 150 * kMiB, 200 * kMiB}) use(size);
  CHECK(Rig::is_busy(busy));
  CHECK(pool.stats().held_bytes > 450 * kMiB);
  gate.open();
  use(250 * kMiB);
  CHECK(pool.stats().held_bytes < 280 * kMiB);
}

TEST_CASE("with no ceiling on slack, pages still move at the limit") {
  const Rig rig;
  const Stream stream{rig.gpu};
  CHECK(growth_for_scattered_block(rig.pool("slack=none"), stream) >= 128 * kMiB);
  CHECK(growth_for_scattered_block(rig.pool("slack=none,limit=256MiB"), stream) == 0);
}

TEST_CASE("a trim forgets the peak, and the overdraft that churn has earned") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool("page_size=2MiB");
  churn(pool, stream, 500, 256 * kMiB, 8 * kGiB);
  pool.trim();
  CHECK(growth_for_scattered_block(pool, stream) <= 8 * kMiB);
}

TEST_CASE("the peak fades with allocations and not with readings, and fading releases nothing") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const auto moves_after = [&](int allocations) {
    const Pool pool = rig.pool("page_size=2MiB");
    // The peak is all that is held, so the usual few percent above it may still be created.
    std::vector<Block> blocks(400);
    for (Block& block : blocks) block = pool.allocate(20 * kMiB, stream);
    for (std::size_t i = 0; i < blocks.size(); i += 2) pool.deallocate(blocks[i], stream);
    for (int i = 0; i < allocations; ++i) pool.deallocate(pool.allocate(kMiB * 3, stream), stream);
    for (int i = 0; i < 100; ++i) CHECK(pool.stats().held_bytes == 8000 * kMiB);
    static_cast<void>(pool.allocate(100 * kMiB, stream));
    return pool.stats().pages_moved;
  };
  CHECK(moves_after(1000) == 0);
  CHECK(moves_after(300'000) == 50);
}

TEST_CASE("what a smaller job's churn earned does not loosen a later job") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const auto held_after = [&](int allocations) {
    const Pool pool = rig.pool();
    churn(pool, stream, allocations, 64 * kMiB, 1000 * kMiB);
    churn(pool, stream, 150, 256 * kMiB, 8 * kGiB);
    return pool.stats().peak_held_bytes;
  };
  CHECK(held_after(5000) <= held_after(0) / 100 * 101);
}

TEST_CASE("idle pages of the wrong size are traded, so that slack holds when sizes change") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool();
  pool.deallocate(pool.allocate(2 * kGiB, stream), stream);
  std::vector<Block> small(2048);
  for (Block& block : small) block = pool.allocate(kMiB, stream);
  for (const Block& block : small) pool.deallocate(block, stream);
  static_cast<void>(pool.allocate(2 * kGiB, stream));
  CHECK(pool.stats().peak_held_bytes <= 2 * kGiB / 10 * 11);
  validate(pool);
}

TEST_CASE("slack never makes a stream wait, and leaves out pending bytes") {
  Rig rig;
  const Stream stream{rig.gpu};
  const Stream stuck{rig.gpu};
  const Pool pool = rig.pool("slack=0,page_size=2MiB");
  const Gate gate = rig.gate(stuck);
  for (int i = 0; i < 10; ++i) pool.deallocate(pool.allocate(64 * kMiB, stream), stuck);
  CHECK(pool.stats().held_bytes == 640 * kMiB);
  CHECK(pool.stats().waits == 0);
}

TEST_CASE("slack is a percentage, zero or none") {
  for (const std::string value : {"0%", "2.5%", "10%", "1000%", "none"})
    CHECK(contains(to_string(Options::parse("slack=" + value)), ",slack=" + value + ","));
  CHECK(contains(to_string(Options::parse("slack=0")), "slack=0%"));
  for (const std::string value : {"10", "0.1", "-1%", "1001%", "1GiB", "%", ""}) {
    check_error(ErrorCode::invalid_value, "a share of peak live",
                [&] { return Options::parse("slack=" + value); });
  }
}

}  // namespace millpond::test
