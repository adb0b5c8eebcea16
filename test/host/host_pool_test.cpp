// What a host pool hands out, when it reuses it, and how much it holds.
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <bit>
#include <deque>
#include <map>
#include <numeric>

#include "../output/writers.hpp"
#include "host/default_host_pool.hpp"
#include "host/machine_memory.hpp"
#include "host_rig.hpp"

namespace millpond::test {

CONTRACT_TEST("host blocks of every size are page-locked, aligned and apart") {
  const HostRig rig;
  const HostPool pool = rig.host();
  CHECK(pool.allocate(0) == nullptr);
  Random random{1};
  std::vector<std::pair<unsigned char*, Bytes>> blocks;
  Bytes live = 0;
  for (unsigned i = 0; i < 200; ++i) {
    const Bytes size = random.size(22);
    const Alignment alignment{Bytes{1} << random.below(i == 0 ? 1 : 23)};
    auto* block = static_cast<unsigned char*>(pool.allocate(size, alignment));
    CHECK(reinterpret_cast<Address>(block) % std::max<Bytes>(alignment.bytes(), 256) == 0);
    CHECK((is_page_locked(block) && is_page_locked(block + size - 1)));
    std::memset(block, static_cast<int>(i), size);
    blocks.emplace_back(block, size);
    live += size;
  }
  CHECK(checked_stats(pool).live_bytes == live);
  for (unsigned i = 0; const auto& [block, size] : blocks) {
    CHECK((block[0] == i && block[size - 1] == i));
    pool.deallocate(block);
    ++i;
  }
  const HostStats stats = checked_stats(pool);
  CHECK((stats.live_bytes == 0 && stats.wasted_bytes == 0 && stats.peak_live_bytes == live));
  CHECK((stats.allocations == 200 && stats.cached_bytes == stats.held_bytes));
  CHECK(pool.trim() == stats.held_bytes);
  CHECK(!is_page_locked(blocks.front().first));
  pool.reset_peaks();
  CHECK(pool.stats().peak_held_bytes == 0);
}

TEST_CASE("a host hit asks the driver only whether its context is alive, and allocates nothing") {
  const HostRig rig;
  const HostPool pool = rig.host();
  for (const Bytes size : {4 * kKiB, 16 * kMiB}) {
    const auto pair = [&] { pool.deallocate(pool.allocate(size)); };
    pair();
    CHECK(calls_made_by(pair) == "cuCtxGetId ");
    const std::uint64_t before = host_allocations();
    pair();
    CHECK(host_allocations() == before);
  }
}

CONTRACT_TEST("a freed host block serves nobody until its streams have passed") {
  HostRig rig;
  const HostPool pool = rig.host();
  const Stream stream{rig.gpu};
  const Stream other{rig.gpu};
  const BareStream bare = Rig::make_bare();
  constexpr Bytes kSize = 4 * kMiB;
  auto* const block = static_cast<char*>(pool.allocate(kSize));
  pool.deallocate(pool.allocate(kSize));  // So that nothing is registered behind the gate.
  CUstream busy = stream.native_handle();
  std::function<void()> free_it = [&] { pool.deallocate(block); };
  SUBCASE("freed on an attached stream") {
    free_it = [&] { pool.deallocate(block, stream); };
  }
  SUBCASE("freed on a bare stream") {
    busy = bare.native_handle();
    free_it = [&] { pool.deallocate(block, bare); };
  }
  SUBCASE("freed on the default stream") {
    busy = nullptr;
    free_it = [&] { pool.deallocate(block, BareStream{nullptr}); };
  }
  SUBCASE("recorded, by a pointer inside it, before the work") {
    pool.record_stream(block + 1000, stream);
  }
  SUBCASE("the first of two streams") {
    pool.record_stream(block, stream);
    pool.record_stream(block, other);
  }
  SUBCASE("the second of two streams") {
    pool.record_stream(block, other);
    pool.record_stream(block, stream);
  }
  SUBCASE("recorded on a stream that is detached before the free") {
    busy = bare.native_handle();
    free_it = [&] {
      pool.record_stream(block, Stream::attach(rig.gpu, busy));
      pool.deallocate(block);
    };
  }
  const Gate gate = rig.gate(busy);
  free_it();
  void* const meanwhile = pool.allocate(kSize);
  CHECK(meanwhile != block);
  CHECK(checked_stats(pool).pending_bytes == kSize);
  gate.open();
  ok(cu().cuCtxSynchronize());
  CHECK(pool.allocate(kSize) == block);
  CHECK(checked_stats(pool).pending_bytes == 0);
  Rig::destroy(bare);
}

CONTRACT_TEST("a host buffer may be dropped while its transfer is enqueued") {
  HostRig rig;
  const HostPool pool = rig.host();
  const Stream stream{rig.gpu};
  const BareStream bare = Rig::make_bare();
  StreamRef copier = stream;
  SUBCASE("attached") {}
  SUBCASE("bare") { copier = bare; }
  DeviceBuffer<int> device{1000, stream, rig.pool()};
  HostBuffer<int> back{1000, pool};
  CHECK(std::accumulate(back.begin(), back.end(), 0) == 0);
  {
    const Gate gate = rig.gate(copier.native_handle());
    const std::vector<int> sevens(1001, 7);
    device.view().upload(HostBuffer<int>{sevens, pool}.data() + 1, 1000, copier);
    HostBuffer<int> next{1001, pool};
    std::ranges::fill(next, 9);
    device.view().download(back, copier);
  }
  stream.synchronize();
  CHECK(std::ranges::count(back, 7) == 1000);
  const HostBuffer<int> moved = std::move(back);
  CHECK((moved.size() == 1000 && moved[999] == 7 && is_page_locked(moved.data())));
  Rig::destroy(bare);
}

CONTRACT_TEST("a graph keeps the host block that it copies, and the pool too") {
  const HostRig rig;
  std::optional<HostPool> pool = rig.host("max_wait=0");
  const Stream stream{rig.gpu};
  DeviceBuffer<char> device{2 * kMiB, stream, rig.pool()};
  HostBuffer<char> host{2 * kMiB, *pool};
  const char* const address = host.data();
  std::ranges::fill(host, 'a');
  Graph graph{stream};
  device.view().upload(host, stream);
  SUBCASE("dropped in the capture") { host = {}; }
  SUBCASE("dropped after it") {}
  const HostBuffer<char> during{2 * kMiB, *pool};
  REQUIRE(graph.end());
  host = {};
  CHECK(HostBuffer<char>{2 * kMiB, *pool}.data() != address);
  pool->trim();
  CHECK(checked_stats(*pool).pending_bytes == 2 * kMiB);
  graph.launch(stream);
  CHECK(device.get(kMiB) == 'a');
  graph.destroy();
  CHECK(eventually([&] { return pool->trim(), checked_stats(*pool).pending_bytes == 0; }));
}

CONTRACT_TEST("blocks that were recorded on a capturing bare stream do not pile up") {
  const HostRig rig;
  const HostPool pool = rig.host();
  const BareStream stream = Rig::make_bare();
  for (int round = 0; round < 40; ++round) {
    void* block = pool.allocate(4 * kMiB);
    Graph graph{stream};
    pool.record_stream(block, stream);
    REQUIRE(graph.end());
    pool.deallocate(block);
  }
  CHECK(checked_stats(pool).peak_held_bytes <= 80 * kMiB);
  Rig::destroy(stream);
  CHECK(eventually([&] { return pool.trim(), checked_stats(pool).held_bytes == 0; }));
}

CONTRACT_TEST("a closed host pool lingers until a graph has gone") {
  const HostRig rig;
  const Stream stream{rig.gpu};
  DeviceBuffer<char> device{100, stream, rig.pool()};
  std::optional<HostBuffer<char>> host{std::in_place, 100, rig.host("max_wait=0")};
  (*host)[5] = 'b';
  const char* const address = host->data();
  Graph graph{stream};
  device.view().upload(*host, stream);
  REQUIRE(graph.end());
  host.reset();
  graph.launch(stream);
  CHECK(device.get(5) == 'b');
  graph.destroy();
  CHECK(eventually([&] { return static_cast<void>(rig.host()), !is_page_locked(address); }));
}

CONTRACT_TEST("a bad host free is a clear error, and loses nothing") {
  const HostRig rig;
  const HostPool pool = rig.host();
  const Stream stream{rig.gpu};
  auto* const block = static_cast<char*>(pool.allocate(1000));
  HostBuffer<char> buffer{10, pool};
  char foreign = 0;
  constexpr ErrorCode kBad = ErrorCode::invalid_value;
  check_error(kBad, "inside a block", [&] { pool.deallocate(block + 256); });
  check_error(kBad, "inside a block", [&] { pool.deallocate(block + 256, stream); });
  check_error(kBad, "not from this host pool", [&] { pool.deallocate(&foreign); });
  check_error(kBad, "not from this host pool", [&] { rig.host().deallocate(block); });
  check_error(kBad, "a buffer", [&] { pool.deallocate(buffer.data()); });
  check_error(kBad, "no live block", [&] { pool.record_stream(block + 1000, stream); });
  pool.deallocate(nullptr);
  pool.deallocate(block, stream);
  check_error(kBad, "already freed", [&] { pool.deallocate(block); });
  check_error(kBad, "no live block", [&] { pool.record_stream(block, stream); });
  check_error(ErrorCode::out_of_memory, "no machine", [&] { return pool.allocate(kUnlimited); });
  check_error(kBad, "", [&] { return HostBuffer<int>{kUnlimited / 2, pool}; });
  CHECK(checked_stats(pool).live_bytes == 10);
}

CONTRACT_TEST("at host_limit a pool trades idle segments and waits for streams, and then refuses") {
  HostRig rig;
  const HostPool pool = rig.host("host_limit=16MiB");
  const Stream stream{rig.gpu};
  std::array<void*, 8> small{};
  for (void*& block : small) block = pool.allocate(2 * kMiB);
  check_error(ErrorCode::out_of_memory, "Its limit is 16.00 MiB; raise host_limit to 18MiB",
              [&] { return pool.allocate(1); });
  for (void* block : small) pool.deallocate(block);
  void* const whole = pool.allocate(16 * kMiB);
  Gate gate = rig.gate(stream);
  pool.deallocate(whole, stream);
  gate.open_soon();
  CHECK(pool.allocate(1) == whole);
  CHECK(gate.is_open());
  const HostStats stats = checked_stats(pool);
  CHECK((stats.peak_held_bytes == 16 * kMiB && stats.failed_allocations == 1));
}

TEST_CASE("a host pool's limit is half of what the process may use, or what the option says") {
  const HostRig rig;
  const Bytes allowed = read_machine_memory().allowed;
  CHECK(rig.host().stats().limit_bytes == allowed / 2);
  CHECK(rig.host("host_limit=1GiB,host_limit=auto").stats().limit_bytes == allowed / 2);
  CHECK(rig.host("host_limit=25%").stats().limit_bytes == allowed / 4);
  CHECK(rig.host("host_limit=none").stats().limit_bytes == 0);
  CHECK(contains(to_string(Options::parse("host_limit=3GiB")), "host_limit=3GiB"));
  for (const char* bad : {"host_limit=0", "host_limit=101%", "host_limit=-1", "host_limit="})
    check_error(ErrorCode::invalid_value, "host_limit", [&] { return Options::parse(bad); });
  check_error(ErrorCode::out_of_memory, "half of the memory",
              [&] { return rig.host().allocate(allowed / 2 + 1); });
  check_error(ErrorCode::out_of_memory, "does not have that much free",
              [&] { return rig.host("host_limit=none").allocate(Bytes{8} << 40); });
}

TEST_CASE("a loader whose batches vary settles, and holds less than powers of two would") {
  const HostRig rig;
  const HostPool pool = rig.host();
  Random random{2};
  std::deque<std::pair<void*, Bytes>> batches;
  std::map<Bytes, std::pair<Bytes, Bytes>> by_power;  // How many now, and at most.
  std::uint64_t created_by_half = 0;
  for (int step = 0; step < 4000; ++step) {
    const Bytes size = 3 * kMiB + random.below(20 * kMiB);
    batches.emplace_back(pool.allocate(size), size);
    auto& [now, most] = by_power[std::bit_ceil(size)];
    raise_to(most, ++now);
    if (step == 2000) created_by_half = pool.stats().segments_created;
    if (batches.size() < 6) continue;
    pool.deallocate(batches.front().first);
    --by_power[std::bit_ceil(batches.front().second)].first;
    batches.pop_front();
  }
  Bytes in_powers = 0;
  for (const auto& [power, count] : by_power) in_powers += power * count.second;
  const HostStats stats = checked_stats(pool);
  CHECK(stats.peak_held_bytes < in_powers * 2 / 3);
  CHECK(stats.peak_held_bytes < stats.peak_live_bytes * 3 / 2);
  CHECK(stats.segments_created <= created_by_half + 2);
}

TEST_CASE("a host buffer that keeps growing leaves no trail of segments") {
  const HostRig rig;
  const HostPool pool = rig.host();
  for (Bytes size = 3 * kMiB; size <= 64 * kMiB; size += kMiB) pool.deallocate(pool.allocate(size));
  CHECK(checked_stats(pool).peak_held_bytes <= 72 * kMiB);
}

TEST_CASE("beside a busy stream, outgrown segments stay until their release would halve the pool") {
  HostRig rig;
  const HostPool pool = rig.host();
  const Stream stream{rig.gpu};
  const Gate gate = rig.gate(stream);
  for (const Bytes size : {4 * kMiB, 6 * kMiB}) pool.deallocate(pool.allocate(size));
  CHECK(pool.stats().segments_released == 0);
  pool.deallocate(pool.allocate(8 * kMiB));
  CHECK(pool.stats().segments_released == 2);
  gate.open();
}

TEST_CASE(
    "the large host block that was freed last serves other sizes, and cannot be freed twice") {
  const HostRig rig;
  const HostPool pool = rig.host();
  void* const block = pool.allocate(8 * kMiB);
  pool.deallocate(block);
  check_error(ErrorCode::invalid_value, "already freed", [&] { pool.deallocate(block); });
  CHECK(checked_stats(pool).cached_bytes == 8 * kMiB);
  CHECK(pool.allocate(5 * kMiB) == block);
  CHECK(checked_stats(pool).held_bytes == 8 * kMiB);
}

TEST_CASE("a small host block does not keep a large segment") {
  const HostRig rig;
  const HostPool pool = rig.host();
  pool.deallocate(pool.allocate(32 * kMiB));
  const HostBuffer<char> small{100, pool};
  CHECK(pool.trim(34 * kMiB) == 0);
  CHECK(pool.trim() == 32 * kMiB);
}

TEST_CASE("host memory prefers the device's NUMA node") {
  const HostRig rig;
  const HostBuffer<char> buffer{100, rig.host()};
  int own = -1;
  // A container may forbid the call, and a policy of the user's stands.
  if (syscall(SYS_get_mempolicy, &own, nullptr, 0UL, nullptr, 0UL) != 0 || own != MPOL_DEFAULT)
    return;
  int policy = -1;
  std::array<std::uint64_t, 16> nodes{};
  REQUIRE(syscall(SYS_get_mempolicy, &policy, nodes.data(), 1025UL, buffer.data(),
                  long{MPOL_F_ADDR}) == 0);
  CHECK((policy == MPOL_PREFERRED && nodes[0] == 1));  // The simulated device is on node 0.
}

CONTRACT_TEST("a log has the process's page-locked memory, with the pools that have closed") {
  const HostRig rig;
  const Folder folder;
  const std::string path = folder.path("log");
  {
    const Pool pool = rig.pool("log_interval=1ms,log=" + path);
    const HostPool host = rig.host();
    const HostBuffer<char> buffer{5 * kMiB, host};
    CHECK(eventually([&] {
      const std::vector<json> records = records_in(path, "host");
      return !records.empty() && records.back()["stats"]["live_bytes"] == 5 * kMiB;
    }));
    host.reset_peaks();
  }
  const json last = records_in(path, "host").back()["stats"];
  CHECK((last["live_bytes"] == 0 && last["peak_live_bytes"] >= 5 * kMiB));
  CHECK(last["segments_released"] >= 1);
  CHECK(records_in(path).back()["type"] == "summary");
  CHECK(report_on(folder, "log").at(0)["notes"].empty());
}

DEFAULTS_TEST("the default host pool serves buffers and the library, and keeps their memory") {
  const Context gpu{0};
  trim_default_host_pool();
  const std::byte* first = nullptr;
  {
    PageLocked copy{*Access::inside(gpu), 8 * kMiB};
    first = copy.data();
    const PageLocked moved = std::move(copy);
    CHECK((moved.size() == 8 * kMiB && is_page_locked(moved.data())));
    CHECK(default_host_pool().stats().live_bytes == 8 * kMiB);
  }
  CHECK(HostBuffer<std::byte>{8 * kMiB, uninitialized}.data() == first);
  CHECK(trim_default_host_pool() == 8 * kMiB);
}

}  // namespace millpond::test
