// The client's scenarios about processes, threads and contexts.
#include <sys/wait.h>
#include <unistd.h>

#include <vector>

#include "client.hpp"

namespace millpond::test {
namespace {

struct Owner {
  Owner() = default;
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner() { cuMemFree(address); }

  CUdeviceptr address = 0;
};

Owner g_static;

void churn(const std::stop_token& stop) {
  enter_primary();
  CUstream stream = make_stream();
  for (CUdeviceptr address = 0; !stop.stop_requested();) {
    if (cuMemAlloc(&address, kMiB) == CUDA_SUCCESS) cuMemFree(address);
    if (cuMemAllocAsync(&address, 3 * kMiB, stream) == CUDA_SUCCESS)
      cuMemFreeAsync(address, stream);
  }
}

}  // namespace

void end_untidily() {
  static CUdeviceptr for_the_handler = 0;
  EXPECT(std::atexit([] { cuMemFree(for_the_handler); }) == 0);
  for_the_handler = allocate(kMiB);
  g_static.address = allocate(kMiB);
  thread_local Owner own;
  own.address = allocate(kMiB);
  std::jthread{[] {
    thread_local Owner workers;
    enter_primary();
    workers.address = allocate(kMiB);
  }}.join();
  std::thread{churn, std::stop_token{}}.detach();
  std::this_thread::sleep_for(std::chrono::milliseconds{2});
}

void fork_children(bool while_allocating) {
  const CUdeviceptr kept = allocate(kMiB);
  write(kept, 7);
  const std::jthread busy = while_allocating ? std::jthread{churn} : std::jthread{};
  for (int i = 0; i < 20; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(10);
      CUdeviceptr address = 0;
      cuMemFree(kept);
      _exit(cuMemAlloc(&address, 1) == CUDA_ERROR_NOT_INITIALIZED ? 0 : 1);
    }
    int status = -1;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
  }
  EXPECT(read(kept) == 7);
}

void reset_again_and_again() {
  const std::size_t at_first = really_free();
  for (std::uint32_t round = 1; round <= (simulator() != nullptr ? 20U : 4U); ++round) {
    CUdeviceptr cached = 0;
    CUstream stream = make_stream();
    const CUdeviceptr old = allocate(1024 * kMiB);
    OK(cuMemAllocAsync(&cached, 1024 * kMiB, stream));
    OK(cuMemFreeAsync(cached, stream));
    OK(cuDevicePrimaryCtxReset(0));
    enter_primary();
    const CUdeviceptr fresh = allocate(1024 * kMiB);
    write(fresh, round);
    if (old != fresh) EXPECT(cuMemFree(old) == CUDA_ERROR_INVALID_VALUE);
    write(allocate(kMiB), 0);
    EXPECT(read(fresh) == round);
    OK(cuMemFree(fresh));
    std::cout << (old == fresh ? "reused\n" : "");
    EXPECT(really_free() + 2200 * kMiB >= at_first);
  }
}

void reset_during_a_pause() {
  void* const library = dlopen("libmillpond.so.0", RTLD_NOW | RTLD_NOLOAD);
  const auto call = [library]<typename... Arguments>(const char* name, Arguments... arguments) {
    EXPECT(reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name))(arguments...) == 0);
  };
  call("millpond_enter_region", "weights", 0U);
  const std::array old{allocate(64 * kMiB), allocate(512)};
  call("millpond_leave_region");
  call("millpond_pause", "weights", 0U);
  OK(cuDevicePrimaryCtxReset(0));
  enter_primary();
  call("millpond_resume", "weights");
  for (int i = 0; i < 4; ++i) allocate(64 * kMiB), allocate(512);
  for (const CUdeviceptr address : old) EXPECT(cuMemFree(address) == CUDA_ERROR_INVALID_VALUE);
}

void use_own_contexts() {
  CUcontext first = enter_new_context();
  allocate(2048 * kMiB);
  CUcontext second = enter_new_context();
  const CUdeviceptr kept = allocate(kMiB);
  write(kept, 3);
  const std::size_t before = really_free();
  OK(cuCtxDestroy(first));
  OK(cuCtxSetCurrent(second));
  EXPECT(really_free() >= before + 2000 * kMiB);
  write(allocate(512 * kMiB), 4);
  EXPECT(read(kept) == 3);
  OK(cuCtxDestroy(second));
  if (simulator() == nullptr) return;
  EXPECT(!simulator()->tally(0).context_active);

  // Nor does the pool keep a primary context that the program has let go of.
  enter_primary();
  allocate(kMiB);
  OK(cuDevicePrimaryCtxRelease(0));
  EXPECT(!simulator()->tally(0).context_active);
}

void use_many_threads() {
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (std::uint32_t id = 1; id <= 4; ++id) {
    threads.emplace_back([id] {
      enter_primary();
      for (std::size_t round = 0; round < 100; ++round) {
        CUstream stream = make_stream();
        CUdeviceptr ordered = 0;
        const CUdeviceptr plain = allocate((round % 7 + 1) * 300'000);
        OK(cuMemAllocAsync(&ordered, (round % 5 + 1) * 700'000, stream));
        write(plain, id, stream);
        write(ordered, id, stream);
        CUgraph graph = nullptr;
        OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        OK(cuStreamEndCapture(stream, &graph));
        OK(cuGraphDestroy(graph));
        OK(cuMemFreeAsync(ordered, stream));
        OK(cuStreamDestroy(stream));
        OK(cuMemFree(plain));
      }
    });
  }
}

void use_a_peer() {
  CUcontext owner = enter_primary(0);
  const CUdeviceptr before = allocate(8 * kMiB);
  enter_primary(1);
  OK(cuCtxEnablePeerAccess(owner, 0));
  EXPECT(cuCtxEnablePeerAccess(owner, 0) == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  Gate gate;
  CUstream remote = make_stream();
  enter_primary(0);
  const CUdeviceptr after = allocate(64 * kMiB);
  gate.close(remote);
  write(before, 1, remote);
  write(after, 1, remote);
  const std::jthread opener = gate.open_soon();
  OK(cuMemFree(after));
  EXPECT(gate.is_open() && read(before) == 1);
}

}  // namespace millpond::test
