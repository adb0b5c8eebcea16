// Closing pools, resets, forks, and the driver that is called.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/hooks.hpp"

namespace {

std::atomic<int> g_hooked_calls{0};

}  // namespace

// Stands in for a preloaded hook: the program's own symbols come first in every global look-up.
extern "C" CUresult cuMemCreate(CUmemGenericAllocationHandle* /*handle*/, size_t /*size*/,
                                const CUmemAllocationProp* /*prop*/, unsigned long long /*flags*/) {
  ++g_hooked_calls;
  return CUDA_ERROR_UNKNOWN;
}

namespace millpond::test {

CONTRACT_TEST("the library calls the real driver, not a hook with the same name") {
  REQUIRE(dlsym(RTLD_DEFAULT, "cuMemCreate") == reinterpret_cast<void*>(&::cuMemCreate));
  const Rig rig;
  CHECK(rig.pool().allocate(1, Stream{rig.gpu}));
  CHECK(g_hooked_calls == 0);
}

CONTRACT_TEST("closing a pool waits for its streams, and frees the blocks that are left") {
  Rig rig;
  const Stream stream{rig.gpu};
  std::optional<Pool> pool = rig.pool(each_backing());
  const Block block = pool->allocate(256 * kMiB, stream);
  const Bytes used = Rig::used_memory();
  Gate gate = rig.gate(stream);
  rig.fill(block, 1, stream);
  rig.expect(block, 1, stream);
  gate.open_soon();
  pool.reset();
  CHECK(gate.is_open());
  CHECK(used - Rig::used_memory() >= 256 * kMiB);
}

CONTRACT_TEST("a graph may outlive its pool") {
  const Rig rig;
  const Stream stream{rig.gpu};
  std::optional<Pool> pool = rig.pool(each_backing());
  Graph graph{stream};
  const Block block = pool->allocate(256 * kMiB, stream);
  rig.fill(block, 1, stream);
  rig.expect(block, 1, stream);
  REQUIRE(graph.end());
  pool.reset();
  graph.launch(stream);
  CHECK(rig.mismatch() == 0);

  const Bytes used = Rig::used_memory();
  graph.destroy();
  CHECK(eventually([&] {
    static_cast<void>(rig.pool());  // Opening a pool retries those that linger.
    return Rig::used_memory() + 256 * kMiB <= used;
  }));
}

CONTRACT_TEST("after a device reset the pool goes on, and old streams are never touched") {
  const Machine machine;
  std::optional<Rig> later;
  const Context old_gpu{0};
  const Pool pool{old_gpu, Options::parse(each_backing() + ",limit=128MiB")};
  std::optional<Stream> old_stream{old_gpu};
  const Stream old_legacy = Stream::legacy(old_gpu);
  const Block survivor = pool.allocate(32 * kMiB, *old_stream);
  pool.record_stream(survivor, old_legacy);
  pool.deallocate(pool.allocate(32 * kMiB, old_legacy), old_legacy);
  pool.deallocate(pool.allocate(64 * kMiB, *old_stream), old_legacy);

  ok(cu().cuDevicePrimaryCtxReset(0));
  const Rig& rig = later.emplace();
  const Stream stream{rig.gpu};
  check_error(ErrorCode::invalid_value, "was reset", [&] { return pool.allocate(1, old_legacy); });
  check_error(ErrorCode::invalid_value, "was reset", [&] { return Stream{old_gpu}; });
  check_error(ErrorCode::invalid_value, "was reset", [&] { old_stream->synchronize(); });

  const Block fresh = pool.allocate(96 * kMiB, stream);
  rig.fill(fresh, 1, stream);
  pool.deallocate(survivor, *old_stream);
  old_stream.reset();
  rig.fill(pool.allocate(32 * kMiB, BareStream{nullptr}), 2, CU_STREAM_LEGACY);
  rig.expect(fresh, 1, stream);
  CHECK(pool.stats().live_bytes == 128 * kMiB);
  validate(pool);
  CHECK(rig.mismatch() == 0);
}

CONTRACT_TEST("a forked child drops what it inherited, with no lock and no driver call") {
  const Rig rig;
  std::optional<Stream> stream{rig.gpu};
  std::optional<Pool> pool = rig.pool();
  const Block block = pool->allocate(kMiB, *stream);
  rig.fill(block, 1, *stream);
  {
    // Keeps the pool's locks taken for much of the time.
    std::jthread busy{[&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        pool->deallocate(pool->allocate(8 * kMiB, *stream), *stream);
        pool->trim();
      }
    }};
    if (!kHeapSurvivesFork) busy = {};
    for (int i = 0; i < 10; ++i) {
      const pid_t child = fork();
      if (child == 0) {
        alarm(10);
        g_api = {};  // Any driver call now crashes.
        pool->deallocate(block, *stream);
        pool->deallocate(block.data());
        int refused = 0;
        try {
          static_cast<void>(pool->allocate(1, *stream));
        } catch (const Error& error) {
          refused = contains(error.what(), "fork") ? 1 : 0;
        }
        stream.reset();
        pool.reset();
        _exit(1 - refused);
      }
      int status = -1;
      waitpid(child, &status, 0);
      CHECK(status == 0);
    }
  }
  rig.expect(block, 1, *stream);
}

TEST_CASE("a device has one default pool, which reads MILLPOND_CONF") {
  const Machine machine{{.devices = 8}};
  // NOLINTBEGIN(concurrency-mt-unsafe)
  setenv("MILLPOND_CONF", "limmit=1GiB", 1);
  check_error(ErrorCode::invalid_value, "MILLPOND_CONF: unknown option",
              [] { return default_pool(7); });
  setenv("MILLPOND_CONF", "limit=50%,backing=direct", 1);
  const Pool& pool = default_pool(7);
  unsetenv("MILLPOND_CONF");
  // NOLINTEND(concurrency-mt-unsafe)
  CHECK(&default_pool(7) == &pool);
  CHECK(pool.context().device() == 7);
  CHECK(contains(to_string(pool.options()), "limit=40GiB"));
}

CONTRACT_TEST("a device that does not exist is a clear error") {
  const Machine machine;
  for (const int device : {-1, device_count()}) {
    check_error(ErrorCode::no_device, "there is no device", [&] { return Context{device}; });
    check_error(ErrorCode::no_device, "there is no device", [&] { return default_pool(device); });
  }
}

TEST_CASE("a driver with no devices is a clear error") {
  static_cast<void>(cu());
  const Machine machine{{.devices = 0}};
  CHECK(device_count() == 0);
  check_error(ErrorCode::no_device, "finds no CUDA device", [] { return Context{0}; });
}

}  // namespace millpond::test
