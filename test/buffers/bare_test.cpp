// Buffers and leases on the caller's own stream.
#include <future>

#include "support/hooks.hpp"

namespace millpond::test {
namespace {

const BareStream kPerThread{nullptr, NullStream::per_thread};

/// Runs the rest of the test on a created stream, and on the per-thread default one.
class EachBareStream {
 public:
  EachBareStream() {
    SUBCASE("created") { stream = Rig::make_bare(); }
    SUBCASE("per thread") {}
  }
  EachBareStream(const EachBareStream&) = delete;
  EachBareStream& operator=(const EachBareStream&) = delete;
  ~EachBareStream() {
    if (stream != kPerThread) cu().cuStreamDestroy(stream.native_handle());
  }

  BareStream stream = kPerThread;
};

}  // namespace

CONTRACT_TEST("every kind of buffer works on a bare stream") {
  const Rig rig{{.lag = 20}};
  const EachBareStream each;
  const BareStream stream = each.stream;
  const Pool pool = rig.pool();
  AlignedBuffer<int> array{3, stream, pool};
  const DeviceBytes lease{12, stream, pool};
  const DeviceBox box{std::vector{1, 2, 3}, stream, pool};
  DeviceBuffer<int> vector{1, 9, stream, pool};
  lease.view<int>().copy_from(box.view<int>());
  array.view().copy_from(lease.view<int>());
  vector.append(array);
  box.subslice(0, 4).memset_d32(4, stream);
  vector.append(box.view<int>().subview(0, 1));
  CHECK(vector.download() == std::vector{9, 1, 2, 3, 4});
  CHECK(DeviceBuffer<int>{array.view()}.bare_stream() == stream);
  CHECK(DeviceBytes{SizeRange{1, kMiB}, stream, pool}.view<char>().size() == kMiB);
  CHECK(DeviceBytes::first_of({4096, 8}, {}, {stream, pool}).view<int>().size() == 1024);
  CHECK(impl::stream_of({stream, pool}) == stream.native_handle());
  CHECK(impl::context_of({stream, pool}) == rig.gpu);
  check_error(ErrorCode::invalid_value, "bare_stream()", [&] { return vector.stream(); });
  Rig::synchronize(stream);
  validate(pool);
}

CONTRACT_TEST(
    "what is dropped on a bare stream serves it at once, and others after its next call") {
  Rig rig;
  const EachBareStream each;
  const Stream other{rig.gpu};
  const Pool pool = rig.pool();
  const Gate gate = rig.gate(each.stream);
  const Region first = [&] {
    const DeviceBytes lease{8 * kMiB, each.stream, pool};
    rig.fill(lease, 1, each.stream);
    return Region{lease};
  }();
  const AlignedBuffer<char> elsewhere{8 * kMiB, other, pool};
  CHECK(!overlap(first, elsewhere));
  CHECK(overlap(first, AlignedBuffer<char>{8 * kMiB, each.stream, pool}));

  gate.open();
  const DeviceBytes next_call{1, each.stream, pool};
  Rig::synchronize(each.stream);
  const Bytes held = pool.stats().held_bytes;
  const AlignedBuffer<char> again{6 * kMiB, other, pool};
  CHECK(pool.stats().held_bytes == held);
}

TEST_CASE("dropping never touches a bare handle, which may be dead by then") {
  const Rig rig{{.lag = 20}};
  const BareStream stream = Rig::make_bare();
  const Pool pool = rig.pool(each_backing());
  {
    const AlignedBuffer<int> array{3, stream, pool};
    const DeviceBytes lease{12, stream, pool};
    const DeviceBox box{12, stream, pool};
    const DeviceBuffer<int> vector{16 * kMiB, stream, pool};
    rig.fill(lease, 1, stream);
    Rig::destroy(stream);  // The simulated driver reports any later use.
  }
  CHECK(pool.stats().live_bytes == 0);
  pool.trim();
  CHECK(pool.stats().held_bytes == 0);
}

TEST_CASE("a box's transfer follows its construction, also on a new stream with the old handle") {
  const Rig rig;
  const std::vector<int> values(100, 7);
  const BareStream first = Rig::make_bare();
  const DeviceBox box{values, first, rig.pool()};
  Rig::destroy(first);
  const BareStream second = Rig::make_bare();
  REQUIRE(second == first);
  std::vector<int> back(100);
  box.download(back, second);
  Rig::synchronize(second);
  CHECK(back == values);
  Rig::destroy(second);
}

CONTRACT_TEST("another thread may drop what is on a per-thread stream, but not use it") {
  const Rig rig;
  const Pool pool = rig.pool();
  AlignedBuffer<int> array{3, kPerThread, pool};
  DeviceBytes lease{12, kPerThread, pool};
  DeviceBox box{12, kPerThread, pool};
  DeviceBuffer<int> vector{3, 5, kPerThread, pool};
  const BufferView<int> raw{array.data(), 3, kPerThread};
  std::async(std::launch::async, [&] {
    const auto refused = [](auto action) {
      check_error(ErrorCode::invalid_value, "another thread's", action);
    };
    const CurrentContext current{rig.gpu};
    refused([&] { array.view().fill(1); });
    refused([&] { return Region{lease}; });
    refused([&] { box.memset_d8(1); });
    refused([&] { vector.resize(100); });
    refused([&] { raw.fill(1); });
    refused([&] { DeviceBuffer<int>{3, kPerThread, pool}.copy_from(vector); });
    array = {};
    lease = {};
    box = {};
  }).get();
  CHECK(vector.download() == std::vector{5, 5, 5});
  CHECK(pool.stats().live_bytes == 12);
}

CONTRACT_TEST("a graph keeps a lease on a bare stream, whether that was made in it or before") {
  const Rig rig;
  const EachBareStream each;
  const BareStream stream = each.stream;
  const Pool pool = rig.pool();
  DeviceBytes before{kMiB, stream, pool};
  const Region early = before;
  Graph graph{stream};
  rig.fill(before, 1, stream);
  before = {};
  const Region inside = DeviceBytes{kMiB, stream, pool};
  rig.fill(inside, 2, stream);
  REQUIRE(graph.end());

  const DeviceBytes after{kMiB, stream, pool};
  CHECK(!overlap(after, early));
  CHECK(!overlap(after, inside));
  graph.launch(stream);
  Rig::synchronize(stream);
}

CONTRACT_TEST("a loop that captures a lease on a bare stream holds one") {
  const Rig rig;
  const EachBareStream each;
  const Pool pool = rig.pool();
  for (int round = 0; round < 20; ++round) {
    Graph graph{each.stream};
    rig.fill(DeviceBytes{32 * kMiB, each.stream, pool}, 1, each.stream);
    REQUIRE(graph.end());
    graph.launch(each.stream);
    Rig::synchronize(each.stream);
  }
  CHECK(pool.stats().peak_held_bytes < 100 * kMiB);
}

CONTRACT_TEST("a lease from a capture that is then used outside it waits for that use") {
  Rig rig;
  const EachBareStream each;
  const Stream other{rig.gpu};
  const Pool pool = rig.pool();
  Graph graph{each.stream};
  DeviceBytes lease{8 * kMiB, each.stream, pool};
  rig.fill(lease, 1, each.stream);
  REQUIRE(graph.end());
  graph.destroy();
  const Gate gate = rig.gate(each.stream);
  const Region used = lease;
  rig.fill(used, 2, each.stream);
  lease = {};
  const AlignedBuffer<char> next{8 * kMiB, other, pool};
  rig.fill(next, 3, other);
  CHECK(!overlap(used, next));
  CHECK(pool.stats().held_bytes >= 16 * kMiB);
}

CONTRACT_TEST("a large buffer on a bare stream grows with no copy") {
  const Rig rig;
  const EachBareStream each;
  const Pool pool = rig.pool("limit=160MiB");
  DeviceBuffer<char> buffer{100 * kMiB, 'a', each.stream, pool};
  buffer.resize(150 * kMiB, 'b');
  CHECK(buffer.view(100 * kMiB - 1, 2).download() == std::vector{'a', 'b'});
}

CONTRACT_TEST("a bare stream that is recorded for a buffer holds back its reuse") {
  Rig rig;
  const EachBareStream each;
  const Stream own{rig.gpu};
  const Pool pool = rig.pool();
  const Gate gate = rig.gate(each.stream);
  const Region first = [&] {
    const AlignedBuffer<char> buffer{kMiB, own, pool};
    buffer.record_stream(each.stream);
    rig.fill(buffer, 1, each.stream);
    return Region{buffer};
  }();
  CHECK(!overlap(first, AlignedBuffer<char>{kMiB, own, pool}));
}

DEFAULTS_TEST("a bare stream needs no pool, and a null one is the default stream") {
  const Context gpu{0};
  const Stream stream{gpu};
  const BareStream bare{stream.native_handle()};
  CHECK(DeviceBuffer<int>(2, 3, bare).download() == std::vector{3, 3});
  CHECK(DeviceBuffer<int>(2, 4, kPerThread).download() == std::vector{4, 4});
  CHECK(DeviceBuffer<int>(2, BareStream{nullptr}).stream() == Stream::legacy(gpu));
  CHECK(current_context() == nullptr);
}

}  // namespace millpond::test
