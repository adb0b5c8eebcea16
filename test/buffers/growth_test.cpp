// Large buffers, which grow by mapping pages.
#include "support/hooks.hpp"

namespace millpond::test {
namespace {

using Words = DeviceBuffer<std::uint32_t>;

constexpr std::size_t words(Bytes bytes) { return bytes / 4; }

}  // namespace

CONTRACT_TEST("a buffer grows from 4 GiB to 5 in place, holding at most 5.1") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool();
  const Bytes used = Rig::used_memory();
  Words buffer{words(4 * kGiB), stream, pool};
  buffer.fill(1);
  const std::uint32_t* address = buffer.data();
  const AlignedBuffer<char> neighbour{10 * kMiB, stream, pool};
  buffer.resize(words(5 * kGiB));
  CHECK(buffer.data() == address);
  rig.expect(buffer.view(0, words(4 * kGiB)), 1, stream);
  rig.expect(buffer.view(words(4 * kGiB)), 0, stream);
  const Bytes most = 5 * kGiB + kGiB / 10;
  MESSAGE("peak held: ", pool.stats().peak_held_bytes / kMiB, " MiB");
  CHECK(pool.stats().peak_held_bytes <= most);
  CHECK(Rig::used_memory() - used <= most);
  CHECK(pool.stats().pages_moved == 0);

  buffer.resize(words(kGiB));
  buffer.shrink_to_fit();
  CHECK(buffer.capacity() == words(kGiB));
  CHECK(buffer.data() == address);
  pool.trim();
  CHECK(pool.stats().held_bytes <= kGiB + 64 * kMiB);
  rig.expect(buffer, 1, stream);
  validate(pool);
}

CONTRACT_TEST("a buffer that outgrows its addresses takes its pages along, under running work") {
  Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool();
  Words buffer{words(64 * kMiB), stream, pool};
  const Words next{words(64 * kMiB), stream, pool};
  const Region old = buffer;
  const Gate gate = rig.gate(stream);
  buffer.fill(1);
  buffer.resize(words(2 * kGiB), 2);
  CHECK(!overlap(old, buffer));
  CHECK(pool.stats().peak_held_bytes == 2 * kGiB + 64 * kMiB);
  const Stream other{rig.gpu};
  rig.fill(AlignedBuffer<char>{64 * kMiB, other, pool}, 3, other);
  rig.expect(buffer.view(0, words(64 * kMiB)), 1, stream);
  rig.expect(buffer.view(words(64 * kMiB)), 2, stream);
  validate(pool);
}

CONTRACT_TEST("a buffer that another stream uses keeps its pages where they are") {
  Rig rig;
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  const Pool pool = rig.pool();
  Words buffer{words(128 * kMiB), stream, pool};
  const Words next{words(64 * kMiB), stream, pool};
  buffer.fill(1);
  Rig::order(stream, other);
  const Gate gate = rig.gate(other);
  rig.expect(buffer, 1, other);
  buffer.record_stream(other);
  SUBCASE("growing") { buffer.resize(words(3 * kGiB)); }
  SUBCASE("shrinking") {
    buffer.resize(words(64 * kMiB));
    buffer.shrink_to_fit();
  }
  stream.synchronize();
  rig.fill(AlignedBuffer<char>{64 * kMiB, stream, pool}, 2, stream);
  rig.expect(buffer.view(0, words(64 * kMiB)), 1, stream);
  stream.synchronize();
  CHECK(pool.stats().pending_bytes == 128 * kMiB);
}

CONTRACT_TEST("a buffer that cannot have another large page is copied to the rest of one") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool("limit=320MiB,page_size=256MiB");
  Words buffer{stream, pool};
  buffer.resize(words(64 * kMiB), 1);
  const AlignedBuffer<char> small{4096, stream, pool};
  buffer.resize(words(100 * kMiB));
  rig.expect(buffer.view(0, words(64 * kMiB)), 1, stream);
  CHECK(buffer.size() == words(100 * kMiB));
}

CONTRACT_TEST("at the limit a buffer grows on idle pages, and beyond it stays as it was") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool("limit=256MiB");
  Words buffer{words(128 * kMiB), stream, pool};
  buffer.fill(1);
  const AlignedBuffer<char> ballast{32 * kMiB, stream, pool};
  const Stream other{rig.gpu};
  rig.fill(AlignedBuffer<char>{96 * kMiB, other, pool}, 2, other);
  buffer.resize(words(224 * kMiB), 1);
  CHECK_THROWS_AS(buffer.resize(words(226 * kMiB)), OutOfMemory);
  CHECK(buffer.size() == words(224 * kMiB));
  rig.expect(buffer, 1, stream);
  validate(pool);
}

TEST_CASE("a loop of large buffers maps nothing once it is warm") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool();
  const auto round = [&] {
    const Words first{words(100 * kMiB), stream, pool};
    const AlignedBuffer<char> between{30 * kMiB, stream, pool};
    const Words second{words(300 * kMiB) + 5, stream, pool};
  };
  for (int i = 0; i < 4; ++i) round();
  CHECK(!contains(calls_made_by(round), "cuMemMap"));
}

TEST_CASE("a buffer with no addresses to spare, or on another backing, grows by copying") {
  const Rig rig{{.largest_reservation = 512 * kMiB}};
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool(each_backing());
  Words buffer{words(100 * kMiB), stream, pool};
  buffer.fill(1);
  const Region old = buffer;
  CHECK(contains(calls_made_by([&] { buffer.resize(words(200 * kMiB), 2); }), "cuMemcpyDtoDAsync"));
  CHECK(!overlap(old, buffer));
  CHECK(pool.stats().live_bytes == 200 * kMiB);
  rig.expect(buffer.view(0, words(100 * kMiB)), 1, stream);
  rig.expect(buffer.view(words(100 * kMiB)), 2, stream);
  validate(pool);
}

TEST_CASE("a driver call that fails while a buffer grows leaves it whole") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool("page_size=64MiB");
  Bytes size = 0;
  SUBCASE("in place") { size = 256 * kMiB; }
  SUBCASE("elsewhere") { size = 1280 * kMiB; }
  Words buffer{words(64 * kMiB), stream, pool};
  const Words next{words(64 * kMiB), stream, pool};
  buffer.fill(1);
  int failures = 0;
  int thrown = 0;
  const std::uint32_t* before = nullptr;
  while (buffer.capacity() != words(size)) {
    before = buffer.data();
    try {
      const ScopedHook hook{[calls = 0, failures](std::string_view) mutable {
        return calls++ == failures ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
      }};
      buffer.reserve(words(size));
    } catch (const Error&) {
      ++thrown;
      REQUIRE(buffer.capacity() == words(64 * kMiB));
      REQUIRE(buffer.data() == before);
    }
    ++failures;
    rig.expect(buffer, 1, stream);
    REQUIRE(pool.stats().held_bytes == g_simulator->tally(0).memory);
    validate(pool);
    if (failures < 60 && buffer.capacity() == words(size)) {
      buffer = Words{stream, pool};
      pool.trim();
      buffer.resize(words(64 * kMiB), 1);
    }
  }
  CHECK(thrown != 0);
  CHECK((buffer.data() == before) == (size == 256 * kMiB));
}

TEST_CASE("large buffers of several streams grow, shrink and go at random") {
  for (std::uint64_t seed = 1; seed <= (kSanitized ? 2 : 6); ++seed) {
    const Rig rig{{.lag = 40}};
    const std::array streams{Stream{rig.gpu}, Stream{rig.gpu}};
    const Pool pool = rig.pool(seed % 2 == 0 ? "limit=2GiB" : "");
    std::array<Words, 4> buffers;
    std::array<AlignedBuffer<char>, 6> others;
    Random random{seed};
    for (int step = 0; step < 300; ++step) {
      const auto which = static_cast<std::uint32_t>(random.below(buffers.size()));
      const Stream& stream = streams.at(which % 2);
      Words& buffer = buffers.at(which);
      if (buffer.capacity() == 0 || random.one_in(6)) buffer = Words{stream, pool};
      try {
        buffer.resize(words(random.below(random.one_in(5) ? 1500 * kMiB : 200 * kMiB)), which + 1);
        if (random.one_in(3)) buffer.shrink_to_fit();
        rig.fill(others.at(random.below(6)) = {random.size(26), Origin{stream, pool}}, 9, stream);
      } catch (const OutOfMemory&) {
        REQUIRE(seed % 2 == 0);
      }
      if (!buffer.empty()) rig.expect(buffer, which + 1, stream);
      if (random.one_in(30)) pool.trim();
      validate(pool);
      REQUIRE(pool.stats().held_bytes == g_simulator->tally(0).memory);
    }
  }
}

}  // namespace millpond::test
