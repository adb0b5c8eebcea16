// A host pool under failures, threads, resets and forks.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host_rig.hpp"

namespace millpond::test {
namespace {

/// Runs each step again until it succeeds, so a failure must have lost nothing.
template <typename Step>
void insist(Step step) {
  for (int tries = 0;; ++tries) {
    try {
      return static_cast<void>(step());
    } catch (const std::exception&) {
      if (tries == 1) throw;
    }
  }
}

/// Growth, pending blocks, a replacement, the limit and a trim. `arm` turns the fault on and off.
void host_scenario(HostRig& rig, const std::function<void(bool)>& arm) {
  const Warnings warnings;
  const HostPool pool = rig.host("host_limit=16MiB");
  const Stream stream{rig.gpu};
  const BareStream bare = Rig::make_bare();
  char* small = nullptr;
  void* large = nullptr;
  {
    const Gate gate = rig.gate(stream);
    arm(true);
    insist([&] { small = static_cast<char*>(pool.allocate(1000)); });
    insist([&] { large = pool.allocate(3 * kMiB); });
    insist([&] { pool.record_stream(small + 1, bare); });
    insist([&] { pool.record_stream(large, stream); });
    insist([&] { pool.deallocate(small, stream); });
    insist([&] { pool.deallocate(large, bare); });
    void* other = nullptr;
    insist([&] { other = pool.allocate(3 * kMiB); });
    arm(false);
    CHECK(other != large);
    pool.deallocate(other);
  }
  stream.synchronize();
  arm(true);
  insist([&] { large = pool.allocate(7 * kMiB); });
  insist([&] { pool.deallocate(large); });
  insist([&] { large = pool.allocate(16 * kMiB); });
  insist([&] { pool.deallocate(large); });
  insist([&] { pool.trim(); });
  arm(false);
  pool.trim();
  const HostStats stats = checked_stats(pool);
  CHECK((stats.held_bytes == 0 && stats.allocations == 5));
  Rig::destroy(bare);
}

int status_of_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace

TEST_CASE("whichever driver call fails, a host pool loses nothing") {
  for (const CUresult status : {CUDA_ERROR_OUT_OF_MEMORY, CUDA_ERROR_UNKNOWN}) {
    std::atomic<int> left{-1};
    for (int nth = 0; left < 0; ++nth) {
      INFO("call ", nth);
      HostRig rig;
      left = nth;
      std::atomic<bool> armed{false};
      const ScopedHook hook{[&](std::string_view call) {
        // The next test has these, after which the memory stays registered.
        const bool releases = call == "cuMemHostUnregister" || call == "cuCtxPushCurrent_v2";
        return armed && !releases && left-- == 0 ? status : CUDA_SUCCESS;
      }};
      host_scenario(rig, [&](bool on) { armed = on; });
    }
  }
}

TEST_CASE("memory that cannot be unregistered is not unmapped") {
  const HostRig rig;
  const Warnings warnings;
  const HostPool pool = rig.host();
  void* const block = pool.allocate(4 * kMiB);
  pool.deallocate(block);
  {
    const ScopedHook hook{[](std::string_view call) {
      return call == "cuMemHostUnregister" ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
    }};
    pool.trim();
  }
  REQUIRE(warnings.lines.size() == 1);
  CHECK(contains(warnings.lines[0], "cuMemHostUnregister"));
  ok(cu().cuMemHostUnregister(block));
  CHECK(msync(block, 4 * kMiB, MS_ASYNC) == 0);
  munmap(block, 4 * kMiB);
}

TEST_CASE("whichever host allocation fails, a host pool loses nothing") {
  int left = -1;
  for (int nth = 0; left < 0; ++nth) {
    INFO("allocation ", nth);
    HostRig rig;
    left = nth;
    std::function<bool()> refuse = [&] { return !g_simulator->is_inside() && left-- == 0; };
    const std::shared_ptr<void> disarm{nullptr, [](void*) { t_host_refuses = nullptr; }};
    host_scenario(rig, [&](bool on) { t_host_refuses = on ? &refuse : nullptr; });
  }
}

CONTRACT_TEST("threads that stage through one host pool never see each other's bytes") {
  sim::Setup setup;
  setup.lag = 40;
  const HostRig rig{setup};
  const HostPool pool = rig.host("host_limit=48MiB");
  const Pool device_pool = rig.pool();
  std::atomic<int> wrong{0};
  const auto work = [&](unsigned seed) {
    const CurrentContext current{rig.gpu};
    const Stream stream{rig.gpu};
    Random random{seed};
    constexpr std::size_t kSteps = 400;
    DeviceBuffer<std::size_t> seen{kSteps, stream, device_pool};
    for (std::size_t step = 0; step < kSteps; ++step) {
      HostBuffer<std::size_t> host{random.size(19), uninitialized, pool};
      host[0] = seed * kSteps + step;
      const BareStream bare{stream.native_handle()};
      seen.view(step, 1).upload(host.data(), 1, random.one_in(2) ? StreamRef{stream} : bare);
      if (random.one_in(100)) pool.trim(8 * kMiB);
    }
    for (std::size_t step = 0; const std::size_t value : seen.download())
      wrong += value != seed * kSteps + step++ ? 1 : 0;
  };
  {
    std::vector<std::jthread> threads;
    for (unsigned seed = 1; seed <= 4; ++seed) threads.emplace_back(work, seed);
  }
  CHECK(wrong == 0);
  const HostStats stats = checked_stats(pool);
  CHECK((stats.live_bytes == 0 && stats.peak_held_bytes <= 48 * kMiB));
}

TEST_CASE("a host pool's hits and frees go on while it page-locks more") {
  const HostRig rig;
  const HostPool pool = rig.host();
  pool.deallocate(pool.allocate(100));
  const Stall stall{"cuMemHostRegister_v2"};
  const std::jthread grower{[&] { pool.deallocate(pool.allocate(4 * kMiB)); }};
  REQUIRE(stall.wait_until_reached());
  pool.deallocate(pool.allocate(100));
  CHECK(checked_stats(pool).allocations == 2);
  stall.release();
}

TEST_CASE("at its limit a host pool waits for a release that another thread has just begun") {
  const HostRig rig;
  const HostPool pool = rig.host("host_limit=2MiB");
  const std::jthread trimmer{[&](const std::stop_token& stop) {
    while (!stop.stop_requested()) pool.trim();
  }};
  for (int round = 0; round < 300; ++round) REQUIRE_NOTHROW(pool.deallocate(pool.allocate(kMiB)));
}

TEST_CASE("a host block forgets the streams that have come and gone") {
  const HostRig rig;
  const HostBuffer<char> buffer{100, rig.host()};
  const std::uint64_t events = g_simulator->tally(0).events;
  for (int i = 0; i < 500; ++i) {
    buffer.record_stream(Stream{rig.gpu});
    const BareStream bare = Rig::make_bare();
    buffer.record_stream(bare);
    Rig::destroy(bare);
  }
  CHECK(g_simulator->tally(0).events < events + 40);
}

TEST_CASE("after a reset a host pool hands out nothing that has lost its registration") {
  const Machine machine;
  const HostPool pool{Context{0}};
  std::optional<Stream> stream{std::in_place, Context{0}};
  HostBuffer<char> kept{4 * kMiB, pool};
  kept[7] = 'k';
  kept.record_stream(*stream);
  pool.deallocate(pool.allocate(8 * kMiB), *stream);
  ok(cu().cuDevicePrimaryCtxReset(0));
  CHECK(!is_page_locked(kept.data()));
  const HostBuffer<char> fresh{6 * kMiB, pool};
  CHECK(is_page_locked(fresh.data()));
  CHECK(kept[7] == 'k');
  CHECK(checked_stats(pool).held_bytes == 10 * kMiB);
  kept.record_stream(*stream);
  kept = {};
  CHECK(pool.trim() == 4 * kMiB);
}

TEST_CASE("the child of a fork can read what stands in for the driver's memory, and no more") {
  const HostRig rig;
  std::optional<HostPool> pool = rig.host();
  HostBuffer<char> own{100, *pool};
  auto* const inherited =
      static_cast<char*>(HostHandle::of(*pool).allocate({{100}, HostOwner::torch}));
  *inherited = 'p';
  CHECK(status_of_child([&] {
          bool refused = false;
          try {
            static_cast<void>(pool->allocate(1));
          } catch (const Error& error) {
            refused = error.code() == ErrorCode::not_supported;
          }
          void* const page =
              host_pointer(align_down(reinterpret_cast<Address>(own.data()), kHugePage));
          const bool is_absent = msync(page, 4096, MS_ASYNC) != 0;
          own = {};
          pool.reset();
          return refused && is_absent && std::exchange(*inherited, 'c') == 'p';
        }) == 0);
  CHECK(*inherited == 'c');  // Shared, so a fork copies none of it.
}

TEST_CASE("release_after gives back the segments that stay idle, once the streams are idle too") {
  HostRig rig;
  const Stream stream{rig.gpu};
  const HostPool host = rig.host("release_after=400ms");
  const auto use_8_mib = [&] { return HostBuffer<char>{8 * kMiB, uninitialized, host}.size(); };
  std::optional<HostBuffer<char>> once{std::in_place, 32 * kMiB, uninitialized, host};
  const HostBuffer<char> kept{100, uninitialized, host};
  use_8_mib();
  const Bytes held = host.stats().held_bytes;
  {
    const Gate gate = rig.gate(stream);
    once.reset();
    for (int i = 0; i < 80; ++i) {
      use_8_mib();
      std::this_thread::sleep_for(std::chrono::milliseconds{10});
    }
    CHECK(host.stats().held_bytes == held);
  }
  CHECK(eventually([&] { return use_8_mib(), host.stats().held_bytes == held - 32 * kMiB; }));
  CHECK(host.stats().segments_created == 3);
  CHECK(eventually([&] { return host.stats().held_bytes == held - 40 * kMiB; }));
  CHECK(checked_stats(host).live_bytes == kept.size());
}

}  // namespace millpond::test
