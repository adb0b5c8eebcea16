// DeviceBuffer and its views.
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <numeric>

#include "support/files.hpp"
#include "support/hooks.hpp"

namespace millpond::test {
namespace {

using Ints = std::vector<int>;

template <typename Source>
auto to_host(const Source& source) {
  std::vector<typename Source::value_type> values(source.size());
  source.copy_to(values);
  return values;
}

template <std::size_t kSize>
void check_fill(const Stream& stream, const Pool& pool, std::size_t count) {
  using Value = std::array<std::uint8_t, kSize>;
  Value value;
  for (std::size_t i = 0; i < kSize; ++i) value[i] = static_cast<std::uint8_t>(i % 251 + 1);
  DeviceBuffer<Value> buffer{count + 2, stream, pool};
  buffer.view(1, count).fill(value);
  std::vector<Value> expected(count + 2, value);
  expected.front() = expected.back() = {};
  CHECK_MESSAGE(std::memcmp(to_host(buffer).data(), expected.data(), (count + 2) * kSize) == 0,
                count, " values of ", kSize, " bytes");
}

}  // namespace

static_assert(std::is_convertible_v<DeviceBuffer<int>&, BufferView<int>> &&
              std::is_convertible_v<const DeviceBuffer<int>&, CBufferView<int>> &&
              std::is_convertible_v<BufferView<int>, CBufferView<int>> &&
              std::is_convertible_v<Dense1D<int>, CDense1D<int>>);
static_assert(!std::is_convertible_v<const DeviceBuffer<int>&, BufferView<int>> &&
              !std::is_convertible_v<CBufferView<int>, BufferView<int>> &&
              !std::is_constructible_v<DeviceBuffer<int>, std::vector<float>>);
// Braces meant the default Origin before there was a constructor that takes a value.
static_assert(sizeof(DeviceBuffer<std::array<int, 2>>(3, {})) == sizeof(DeviceBuffer<int>(3, {})));
static_assert(std::is_trivially_copyable_v<BufferView<int>> &&
              std::is_trivially_copyable_v<Dense1D<int>> &&
              std::is_nothrow_move_constructible_v<DeviceBuffer<int>>);

CONTRACT_TEST("a device buffer does what a vector does") {
  const Rig rig{{.lag = 30}};
  const std::array streams{Stream{rig.gpu}, Stream{rig.gpu}};
  const Pool pool = rig.pool(each_backing());
  std::array buffers{DeviceBuffer<int>{streams[0], pool}, DeviceBuffer<int>{streams[1], pool}};
  std::array<Ints, 2> models;
  Random random{3};
  for (int step = 0; step < 600; ++step) {
    const std::size_t which = random.below(2);
    DeviceBuffer<int>& buffer = buffers.at(which);
    Ints& model = models.at(which);
    const Ints& others = models.at(1 - which);
    const std::size_t size = random.size(12) - 1;
    const std::size_t capacity = buffer.capacity();
    const auto from = static_cast<std::ptrdiff_t>(random.below(model.size() + 1));
    switch (random.below(16)) {
      case 0: buffer.resize(size), model.resize(size); break;
      case 1: buffer.resize(size, step), model.resize(size, step); break;
      case 2: buffer.fill(-step), model.assign(model.size(), -step); break;
      case 3:
        buffer.reserve(size);
        CHECK(buffer.capacity() == std::max(size, capacity));
        break;
      case 4:
        buffer.clear(), model.clear();
        CHECK(buffer.capacity() == capacity);
        break;
      case 5:
        buffer.shrink_to_fit();
        CHECK(buffer.capacity() == model.size());
        break;
      case 6:
        model.resize(size);
        std::iota(model.begin(), model.end(), step);
        buffer = model;
        break;
      case 7: buffer = buffers.at(1 - which), model = others; break;
      case 8:
        buffer = buffer.view(static_cast<std::size_t>(from));
        model.erase(model.begin(), model.begin() + from);
        break;
      case 9: buffer = DeviceBuffer<int>{buffer}; break;
      case 10: buffer.append(step), model.push_back(step); break;
      case 11: buffer.append(Ints(size, step)), model.resize(model.size() + size, step); break;
      case 12:
        buffer.append(buffers.at(1 - which));
        model.insert(model.end(), others.begin(), others.end());
        break;
      case 13: {
        const Ints tail(model.begin() + from, model.end());
        buffer.append(buffer.view(static_cast<std::size_t>(from)));
        model.insert(model.end(), tail.begin(), tail.end());
        break;
      }
      default: REQUIRE(to_host(buffer) == model);
    }
    REQUIRE(buffer.size() == model.size());
    REQUIRE(buffer.capacity() >= model.size());
    REQUIRE(buffer.stream().native_handle() == streams.at(which).native_handle());
  }
  CHECK(to_host(buffers[0]) == models[0]);
  CHECK(pool.stats().live_bytes / 4 - (buffers[0].capacity() + buffers[1].capacity()) <= 1);
  validate(pool);
}

CONTRACT_TEST("a new buffer is zeroed, a copy is deep, and a moved one can be used again") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool();
  const Region dirty = DeviceBuffer<int>{Ints{7, 7, 7}, stream, pool};
  DeviceBuffer<int> first{3, stream, pool};
  REQUIRE(overlap(dirty, first));
  CHECK(to_host(first) == Ints{0, 0, 0});

  const DeviceBuffer<int> copy = first;
  first.fill(1);
  const int* address = first.data();
  const DeviceBuffer<int> moved = std::move(first);
  CHECK(moved.data() == address);
  CHECK(first.capacity() == 0);  // NOLINT(bugprone-use-after-move)
  first.resize(2, 4);            // NOLINT(bugprone-use-after-move)
  CHECK(pool.stats().live_bytes == 32);
  CHECK(to_host(copy) == Ints{0, 0, 0});
  CHECK(to_host(DeviceBuffer<int>{moved.view(1)}) == Ints{1, 1});

  Ints resized;
  first.copy_to(resized);
  CHECK(resized == Ints{4, 4});
  std::array<int, 3> fixed{};
  moved.copy_to(fixed);
  CHECK(fixed[2] == 1);
  moved.copy_to(first);
  CHECK(to_host(first) == Ints{1, 1, 1});
}

CONTRACT_TEST("a buffer starts with a value, or with the memory as it is") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool();
  const Region dirty = DeviceBuffer<int>{3, 7, stream, pool};
  DeviceBuffer<int> buffer{3, uninitialized, stream, pool};
  REQUIRE(overlap(dirty, buffer));
  buffer.resize(1);
  buffer.resize(2, uninitialized);
  buffer.resize(3, {});
  CHECK(buffer.download() == Ints{7, 7, 0});
  DeviceBuffer<int> round_trip{buffer};
  round_trip.upload(Ints{4, 5});
  Ints back;
  round_trip.download(back);
  CHECK(back == Ints{4, 5});
  CHECK(buffer.get(1) == 7);
  check_error(ErrorCode::invalid_value, "out of range", [&] { return buffer.get(3); });
}

CONTRACT_TEST("many small steps reallocate a buffer only a few times") {
  const Rig rig;
  const Pool pool = rig.pool();
  DeviceBuffer<int> buffer{Stream{rig.gpu}, pool};
  for (int size = 1; size <= 1000; ++size) buffer.resize(static_cast<std::size_t>(size), size);
  CHECK(pool.stats().allocations < 25);
  CHECK(to_host(buffer)[776] == 777);
}

CONTRACT_TEST("fill takes a value of any size") {
  const Rig rig{{.lag = 10}};
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool();
  for (const std::size_t count : {1U, 7U, 1000U}) {
    check_fill<1>(stream, pool, count);
    check_fill<2>(stream, pool, count);
    check_fill<3>(stream, pool, count);
    check_fill<4>(stream, pool, count);
    check_fill<8>(stream, pool, count);
    check_fill<22>(stream, pool, count);
    check_fill<64>(stream, pool, count);
    check_fill<65>(stream, pool, count);
  }
  check_fill<8>(stream, pool, 100'001);
  check_fill<70'001>(stream, pool, 5);
}

CONTRACT_TEST("only a buffer's operations on host memory wait") {
  Rig rig;
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  const Pool pool = rig.pool(each_backing());
  using Wide = std::array<int, 50>;
  // The driver loads its own kernels for these at their first use, which a gate would hold up.
  const auto operate = [&] {
    DeviceBuffer<double> buffer{100, stream, pool};
    buffer.resize(1000, 0.1);
    buffer.reserve(5000);
    buffer.shrink_to_fit();
    DeviceBuffer<Wide>{3, stream, pool}.fill(Wide{1, 2, 3});
    return DeviceBuffer<double>{buffer.view(99, 2), other, pool};
  };
  CHECK(to_host(operate()) == std::vector{0.0, 0.1});
  Gate gate = rig.gate(stream);
  const DeviceBuffer<double> result = operate();
  CHECK(Rig::is_busy(stream));
  CHECK(Rig::is_busy(other));
  gate.open_soon();
  CHECK(to_host(result) == std::vector{0.0, 0.1});
}

CONTRACT_TEST("a graph keeps what a buffer leaves behind in its capture") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool();
  using Wide = std::array<int, 50>;
  DeviceBuffer<Wide> buffer{std::vector{Wide{1}}, stream, pool};
  const DeviceBuffer<Wide> outside{std::vector{Wide{3}}, Stream{rig.gpu}, pool};
  Graph graph{stream};
  buffer.resize(3, Wide{2, 9});
  buffer.view(2).copy_from(outside);
  check_error(ErrorCode::invalid_value, "capturing", [&] { return to_host(buffer); });
  REQUIRE(graph.end());

  const DeviceBuffer<Wide> canary{1, stream, pool};
  graph.launch(stream);
  CHECK(to_host(buffer) == std::vector{Wide{1}, Wide{2, 9}, Wide{3}});
  graph.destroy();
  buffer = {};
  CHECK(eventually([&] { return pool.trim(), pool.stats().pinned_bytes == 0; }));
}

CONTRACT_TEST("what a buffer or a view cannot do is a clear error, and loses nothing") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool("limit=8MiB");
  DeviceBuffer<int> buffer{Ints{0, 1, 2, 3, 4}, stream, pool};
  const auto refused = [](std::string_view words, auto action) {
    check_error(ErrorCode::invalid_value, words, action);
  };
  refused("3 elements from 3 are out of range for a size of 5", [&] { return buffer.view(3, 3); });
  refused("out of range", [&] { return buffer.view(6); });
  refused("out of range", [&] { return buffer.view(2, SIZE_MAX - 1); });
  refused("out of range", [&] { return buffer.view(1, 2).subview(1, 2); });
  refused("cannot copy", [&] { buffer.view(0, 2).copy_from(Ints{1}); });
  refused("cannot copy", [&] { buffer.copy_to(buffer.view(1)); });
  refused("overlap", [&] { buffer.view(0, 3).copy_to(buffer.view(2, 3)); });
  refused("overflows", [&] { buffer.resize(SIZE_MAX / 2); });
  refused("overflowed", [&] { buffer.reserve(SIZE_MAX / 4); });
  CHECK_THROWS_AS(buffer.resize(4 * kMiB), OutOfMemory);
  CHECK_THROWS_AS(buffer.copy_from(Ints(4 * kMiB)), OutOfMemory);
  {
    const Graph graph{stream};
    refused("capturing", [&] { buffer = Ints(100); });
  }
  CHECK(buffer.view(5).empty());
  CHECK(to_host(buffer.view(1).subview(1, 2)) == Ints{2, 3});
  CHECK(to_host(buffer) == Ints{0, 1, 2, 3, 4});

  // Room to spare is given up before the growth is.
  buffer.resize(7 * kMiB / 8);
  buffer.resize(kMiB - 1000);
  CHECK(buffer.capacity() == kMiB - 1000);
}

TEST_CASE("a viewer has a 64-bit size, and stops at an index out of range") {
  std::array<int, 3> values{};
  const Dense1D<int> viewer{values.data(), 3};
  viewer(2) = 7;
  CHECK(CDense1D<int>{viewer}[2] == 7);
  CHECK(Dense1D<char>{nullptr, std::int64_t{5} << 32}.size() == std::int64_t{5} << 32);
  for (const std::int64_t index : {std::int64_t{3}, std::int64_t{-1}, std::int64_t{1} << 32}) {
    const TempFile message;
    const pid_t child = fork();
    if (child == 0) {
      std::signal(SIGABRT, SIG_DFL);
      dup2(open(message.path().c_str(), O_WRONLY), STDERR_FILENO);
      _exit(viewer[index]);
    }
    int status = 0;
    waitpid(child, &status, 0);
    CHECK(WTERMSIG(status) == SIGABRT);
    CHECK(contains(read_file(message.path()),
                   "index " + std::to_string(index) + " is out of range for a viewer of size 3"));
  }
}

}  // namespace millpond::test
