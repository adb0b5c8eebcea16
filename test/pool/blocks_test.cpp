// What an allocation gives, and what bad input gets.
#include "support/occupancy.hpp"
#include "support/rig.hpp"

namespace millpond::test {

CONTRACT_TEST("blocks of every tier are apart, aligned, and keep their bytes") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool(each_backing());
  std::vector<Block> blocks;
  Occupancy model;
  Bytes live = 0;
  Bytes wasted = 0;
  for (int round = 0; round < 3; ++round) {
    for (const Bytes size : {1UL, 17UL, 255UL, 257UL, 32 * kKiB, 32 * kKiB + 1, 700 * kKiB, kMiB,
                             kMiB + 1, 37 * kMiB + 5}) {
      const Block& block = blocks.emplace_back(pool.allocate(size, stream));
      CHECK(block.size() == size);
      CHECK(block.device_ptr() % 256 == 0);
      CHECK(block.alignment().bytes() == 256);
      CHECK(block.wasted_bytes() < 4 * kKiB);
      CHECK(model.take(block.device_ptr() - block.offset(), size + block.wasted_bytes()));
      rig.fill(block, static_cast<std::uint32_t>(blocks.size()), stream);
      live += size;
      wasted += block.wasted_bytes();
    }
  }
  CHECK(pool.stats().live_bytes == live);
  CHECK(pool.stats().wasted_bytes == wasted);
  for (std::uint32_t word = 0; const Block& block : blocks) {
    rig.expect(block, ++word, stream);
    pool.deallocate(block, stream);
  }
  validate(pool);
  const Bytes held = pool.stats().held_bytes;
  CHECK(pool.trim() == held);
  CHECK(pool.stats().held_bytes == 0);
}

CONTRACT_TEST("every alignment up to 256 MiB is met") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const std::string backing = each_backing();
  const Pool pool = rig.pool(backing);
  for (Bytes alignment = 1; alignment <= 256 * kMiB; alignment *= 2) {
    for (const Bytes size : {300UL, 3 * kMiB}) {
      const Block block = pool.allocate(size, stream, Alignment{alignment});
      CHECK(block.alignment().bytes() == std::max<Bytes>(alignment, 256));
      CHECK(block.device_ptr() % block.alignment().bytes() == 0);
      if (backing == "backing=direct") {
        CHECK(block.offset() <= block.wasted_bytes());
        CHECK(block.pool_offset() == block.offset());
      } else {
        CHECK(block.offset() == 0);
        CHECK(block.wasted_bytes() < 4 * kKiB);
      }
      rig.fill(block, 1, stream);
    }
  }
  validate(pool);
  // Alignment costs addresses, not memory.
  if (backing == "backing=vmm") CHECK(pool.stats().held_bytes < 128 * kMiB);
}

CONTRACT_TEST("pool offsets are distances in one range") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool();
  const Block first = pool.allocate(5 * kMiB, stream);
  CHECK(first.pool_offset() == 0);
  for (const Bytes size : {100UL, 100 * kKiB, 9 * kMiB}) {
    const Block block = pool.allocate(size, stream);
    CHECK(block.pool_offset() == block.device_ptr() - first.device_ptr());
  }
}

TEST_CASE("an alignment that is no power of two, or too large, is refused") {
  for (const Bytes bytes : {0UL, 3UL, 384UL, 512 * kMiB, kUnlimited}) {
    check_error(ErrorCode::invalid_value, "not a power of two", [&] { return Alignment{bytes}; });
  }
}

CONTRACT_TEST("zero bytes give null, and freeing null does nothing") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const BareStream bare{stream.native_handle()};
  const Pool pool = rig.pool(each_backing());
  const std::string before = to_string(pool.stats());
  const Block first = pool.allocate(0, stream);
  const Block second = pool.allocate(0, bare);
  CHECK((!first && !second && first.data() == nullptr));
  pool.record_stream(first, stream);
  pool.deallocate(first, stream);
  pool.deallocate(second, bare);
  pool.deallocate(nullptr);
  pool.deallocate(nullptr, stream);
  CHECK(to_string(pool.stats()) == before);
}

CONTRACT_TEST("sizes that would wrap fail and change nothing") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool(each_backing());
  pool.deallocate(pool.allocate(100, stream), stream);
  const std::string before = to_string(pool.stats());
  std::vector<Bytes> sizes{Bytes{1} << 63, kUnlimited - 8 * kMiB, kUnlimited - 256 * kMiB};
  for (Bytes k = 0; k <= 4096; ++k) sizes.push_back(kUnlimited - k);
  for (const Bytes size : sizes) {
    check_error(ErrorCode::invalid_value, "overflowed",
                [&] { return pool.allocate(size, stream); });
  }
  check_error(ErrorCode::invalid_value, "overflowed", [&] {
    return pool.allocate(kUnlimited, BareStream{stream.native_handle()}, Alignment{256 * kMiB});
  });
  CHECK(to_string(pool.stats()) == before);

  const Bytes held = pool.stats().held_bytes;
  CHECK_THROWS_AS(static_cast<void>(pool.allocate(Bytes{1} << 45, stream)), OutOfMemory);
  CHECK(pool.stats().held_bytes == held);
}

CONTRACT_TEST("double, interior and foreign frees fail and change nothing") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  const std::string backing = each_backing();
  const Pool pool = rig.pool(backing);
  const Pool stranger = rig.pool(backing);
  const auto refused = [&](std::string_view words, auto what) {
    const std::string before = to_string(pool.stats());
    const auto code = ErrorCode::invalid_value;
    check_error(code, words, [&] { pool.deallocate(what); });
    check_error(code, words, [&] { pool.deallocate(what, stream); });
    check_error(code, words, [&] { pool.deallocate(what, other); });
    check_error(code, words, [&] { pool.deallocate(what, BareStream{stream.native_handle()}); });
    check_error(code, words, [&] { pool.record_stream(what, other); });
    CHECK(to_string(pool.stats()) == before);
    validate(pool);
  };
  for (const Bytes size : {1000UL, 100 * kKiB, 3 * kMiB}) {
    const Block block = pool.allocate(size, stream);
    refused("512 bytes into the block", static_cast<char*>(block.data()) + 512);
    const Block foreign = stranger.allocate(size, stream);
    refused("not from this pool", foreign);
    refused("not from this pool", foreign.data());

    pool.deallocate(block, stream);
    refused("already freed", block);
    refused("already freed", block.data());

    // The old Block must not free the new one at its address.
    const Block again = pool.allocate(size, stream);
    REQUIRE(again.data() == block.data());
    refused("already freed", block);

    pool.deallocate(again, other);
    refused("already freed", again);  // While it is pending.
  }
  int on_the_host = 0;
  refused("not from this pool", &on_the_host);
}

CONTRACT_TEST("a pointer alone frees its block, from any thread") {
  const Rig rig;
  const std::array streams{Stream{rig.gpu}, Stream{rig.gpu}};
  const Pool pool = rig.pool(each_backing());
  std::vector<void*> pointers;
  for (Bytes size = 1; size < 64 * kMiB; size *= 3) {
    for (const Stream& stream : streams) pointers.push_back(pool.allocate(size, stream).data());
  }
  std::jthread{[&] {
    for (void* pointer : pointers) pool.deallocate(pointer);
  }}.join();
  CHECK(pool.stats().live_bytes == 0);
  CHECK(pool.stats().pending_bytes == 0);
  validate(pool);
}

CONTRACT_TEST("with the cache off, a free gives its memory back") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool(each_backing() + ",cache=off");
  const Block block = pool.allocate(kMiB, stream);
  rig.fill(block, 1, stream);
  pool.deallocate(block, stream);
  CHECK(pool.stats().held_bytes == 0);
  CHECK(pool.stats().pages_released == 1);
}

}  // namespace millpond::test
