// A program on the driver's own interface, which the tests run under millpond run.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <string_view>
#include <thread>

#include "sim/control.hpp"
#include "support/gate_kernel.hpp"

#define EXPECT(condition) ::millpond::test::expect(condition, #condition, __FILE_NAME__, __LINE__)
#define OK(call) EXPECT((call) == CUDA_SUCCESS)

namespace millpond::test {

inline constexpr std::size_t kMiB = std::size_t{1} << 20;

inline void expect(bool condition, const char* what, const char* file, int line) {
  if (condition) return;
  std::cerr << file << ':' << line << ": " << what << '\n';
  std::_Exit(1);
}

inline void* driver() { return dlopen("libcuda.so.1", RTLD_NOW); }

/// Null on a GPU.
inline sim::Control* simulator() {
  void* function = dlsym(driver(), sim::kControlSymbol);
  return function != nullptr ? reinterpret_cast<sim::ControlFunction>(function)() : nullptr;
}

/// The driver's own, past the hooks.
template <typename Function>
Function unhooked(const char* symbol) {
  const auto real =
      reinterpret_cast<void* (*)(void*, const char*)>(dlsym(RTLD_DEFAULT, "millpondRealDlsym"));
  EXPECT(real != nullptr);
  return reinterpret_cast<Function>(real(driver(), symbol));
}

inline std::size_t really_free() {
  std::size_t free = 0;
  std::size_t total = 0;
  OK(unhooked<decltype(&cuMemGetInfo)>("cuMemGetInfo_v2")(&free, &total));
  return free;
}

inline CUcontext enter_primary(int device = 0) {
  CUcontext context = nullptr;
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
  return context;
}

inline CUcontext enter_new_context() {
  const auto create = reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(
      dlsym(driver(), "cuCtxCreate_v2"));
  CUcontext context = nullptr;
  OK(create(&context, 0, 0));
  return context;
}

inline CUdeviceptr allocate(std::size_t size, CUstream stream) {
  CUdeviceptr address = 0;
  OK(cuMemAllocAsync(&address, size, stream));
  return address;
}

inline CUdeviceptr allocate(std::size_t size) {
  CUdeviceptr address = 0;
  OK(cuMemAlloc(&address, size));
  return address;
}

inline CUstream make_stream() {
  CUstream stream = nullptr;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

inline void write(CUdeviceptr address, std::uint32_t word, CUstream stream = nullptr) {
  OK(cuMemsetD32Async(address, word, 256, stream));
}

inline std::uint32_t read(CUdeviceptr address) {
  std::uint32_t word = 0;
  OK(cuCtxSynchronize());
  OK(cuMemcpyDtoH(&word, address, sizeof(word)));
  return word;
}

/// Holds a stream from close() until open().
class Gate {
 public:
  Gate() {
    CUmodule module = nullptr;
    OK(cuModuleLoadData(&module, kGateKernel));
    OK(cuModuleGetFunction(&kernel_, module, "wait_at_gate"));
    OK(cuMemHostAlloc(&flag_, sizeof(std::uint32_t), CU_MEMHOSTALLOC_DEVICEMAP));
  }

  void close(CUstream stream) {
    flag() = 0;
    std::array<void*, 1> arguments{static_cast<void*>(&flag_)};
    OK(cuLaunchKernel(kernel_, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr));
  }
  void open() const { flag() = 1; }
  [[nodiscard]] bool is_open() const { return flag() != 0; }
  [[nodiscard]] std::jthread open_soon() const {
    return std::jthread{[this] {
      std::this_thread::sleep_for(std::chrono::milliseconds{50});
      open();
    }};
  }

 private:
  [[nodiscard]] std::atomic<std::uint32_t>& flag() const {
    return *static_cast<std::atomic<std::uint32_t>*>(flag_);
  }

  CUfunction kernel_ = nullptr;
  void* flag_ = nullptr;
};

// client_copies.cpp
void stay_in_bounds();
void export_past_a_limit_of_8_mib();
void synchronize_memory_operations();
/// With no peer access enabled. Unless `linked`, the simulated devices could have none.
void copy_between_devices(bool linked);
void disable_peer_access_twice();
void detach_a_context();
void free_beside_a_recapture();

// client_endings.cpp
enum class Ending : bool { destroy, reset };
enum class Poller : bool { miss, release_after };
void end_a_context_during_a_poll(Ending ending, Poller poller);
void end_contexts_beside_a_busy_thread();
void exit_during_a_release();
/// Sends it to the whole process group, as a terminal does, with two blocks live.
void end_by_signal(int signal, bool handled);

// client_green.cpp
enum class GreenStream : bool { created, its_default };
void outlive_a_green_context();
void free_under_green_work(GreenStream kind);
void free_plainly_beside_a_green_context();

// client_life.cpp
void end_untidily();
void fork_children(bool while_allocating);
void reset_again_and_again();
void reset_during_a_pause();
void use_own_contexts();
void use_many_threads();
void use_a_peer();

// client_pools.cpp
void count_each_driver_pool();
void release_as_driver_pools_do();
void choose_driver_pools();
void open_a_driver_pool_to_a_peer();
void print_the_size();

}  // namespace millpond::test
