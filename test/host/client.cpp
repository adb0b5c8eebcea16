// A program that uses the driver's page-locked memory, which the tests run under millpond run.
#include "../preload/client.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace millpond::test {
namespace {

char* page_lock(std::size_t size, unsigned flags = 0) {
  void* block = nullptr;
  OK(cuMemHostAlloc(&block, size, flags));
  return static_cast<char*>(block);
}

CUdeviceptr number_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

/// Only the simulated driver tells.
std::size_t registered() { return simulator()->tally(0).registered; }

/// Prints each answer in a form that does not depend on where the block lies.
void ask_about(char* block, std::size_t offset) {
  char* const pointer = block + offset;
  const auto print = [](const char* question, CUresult status, auto answer) {
    std::cout << question << ' ' << status << ' ' << (status == CUDA_SUCCESS ? answer : 0) << '\n';
  };
  unsigned flags = 0;
  CUresult status = cuMemHostGetFlags(&flags, pointer);
  // For a small block, the driver's answer to this one depends on what was allocated before.
  print("flags", status, offset > kMiB ? flags : flags & ~unsigned{CU_MEMHOSTALLOC_PORTABLE});
  CUdeviceptr address = 0;
  status = cuMemHostGetDevicePointer(&address, pointer, 0);
  print("device pointer", status, address - number_of(block));
  print("device pointer with flags", cuMemHostGetDevicePointer(&address, pointer, 1), 0);
  std::size_t size = 0;
  status = cuMemGetAddressRange(&address, &size, number_of(pointer));
  print("range", status, address - number_of(block));
  print("range size", status, size);

  for (auto attribute : {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                         CU_POINTER_ATTRIBUTE_HOST_POINTER, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                         CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                         CU_POINTER_ATTRIBUTE_RANGE_SIZE}) {
    std::uint64_t value = 0;
    void* data = &value;
    const auto meaning = [&] {
      return value >= number_of(block) ? ~(value - number_of(block)) : value;
    };
    status = cuPointerGetAttribute(data, attribute, number_of(pointer));
    print("attribute", status, meaning());
    value = 0;
    status = cuPointerGetAttributes(1, &attribute, &data, number_of(pointer));
    print("listed attribute", status, meaning());
  }
  print("unregister", cuMemHostUnregister(pointer), 0);
}

void print_answers() {
  std::set<unsigned long long> ids;
  std::vector<char*> blocks;
  for (const std::size_t size : {std::size_t{3}, std::size_t{5000}, 3 * kMiB + 1}) {
    for (unsigned flags = 0; flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED; ++flags) {
      char* const block = blocks.emplace_back(page_lock(size, flags));
      ask_about(block, 0);
      ask_about(block, size - 1);
      std::cout << cuMemHostRegister(block, size, 0) << ' ' << cuMemFreeHost(block + 1) << '\n';
      unsigned long long id = 0;
      OK(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, number_of(block)));
      EXPECT(ids.insert(id).second);
    }
  }
  for (char* block : blocks) OK(cuMemFreeHost(block));
  for (char* block : blocks) {
    ask_about(block, 0);
    std::cout << cuMemFreeHost(block) << '\n';
  }
  void* none = nullptr;
  std::cout << cuMemHostAlloc(nullptr, 1, 0) << ' ' << cuMemHostAlloc(&none, 1, 1U << 20U) << ' '
            << cuMemAllocHost(&none, 0) << ' ' << cuMemFreeHost(nullptr) << ' '
            << cuMemAllocHost(&none, ~std::size_t{0}) << '\n';

  std::vector<char> own(kMiB);
  OK(cuMemHostRegister(own.data(), own.size(), 0));
  ask_about(own.data(), 0);
  OK(cuCtxSetCurrent(nullptr));
  std::cout << cuMemAllocHost(&none, 1) << '\n';
}

void reuse_blocks() {
  void* block = nullptr;
  OK(cuMemAllocHost(&block, 5000));
  for (int i = 0; i < 100; ++i) OK(cuMemFreeHost(page_lock(8 * kMiB, CU_MEMHOSTALLOC_PORTABLE)));
  OK(cuMemFreeHost(page_lock(8 * kMiB, CU_MEMHOSTALLOC_WRITECOMBINED)));
}

/// Uploads a word from the block once the gate opens. Returns where to.
CUdeviceptr upload_behind(Gate& gate, char* block) {
  const CUdeviceptr device = allocate(kMiB);
  CUstream stream = make_stream();
  std::memset(block, 1, 4);
  gate.close(stream);
  OK(cuMemcpyHtoDAsync(device, block, 4, stream));
  return device;
}

void free_under_a_copy() {
  Gate gate;
  char* const block = page_lock(4 * kMiB);
  const CUdeviceptr device = upload_behind(gate, block);
  const std::jthread opener = gate.open_soon();
  OK(cuMemFreeHost(block));
  EXPECT(gate.is_open());
  EXPECT(page_lock(4 * kMiB) == block);
  std::memset(block, 2, 4);
  EXPECT(read(device) == 0x01010101);
}

void free_under_another_device() {
  char* const block = page_lock(4 * kMiB);
  enter_primary(1);
  Gate gate;
  const CUdeviceptr device = upload_behind(gate, block);
  enter_primary(0);
  OK(cuMemFreeHost(block));  // It would never return if it waited for that device.
  char* const next = page_lock(4 * kMiB);
  EXPECT(next != block);
  gate.open();
  enter_primary(1);
  EXPECT(read(device) == 0x01010101);
  enter_primary(0);
  EXPECT(page_lock(4 * kMiB) == block);
}

void meet_a_limit_of_16_mib() {
  char* const first = page_lock(12 * kMiB);
  void* second = nullptr;
  EXPECT(cuMemAllocHost(&second, 6 * kMiB) == CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT(cuMemAllocHost(&second, 20 * kMiB) == CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuMemFreeHost(first));
  page_lock(16 * kMiB);
}

/// The simulated driver does not touch what it allocates, so this takes no real memory.
void pass_the_default_limit() {
  OK(cuMemFreeHost(page_lock(8 * kMiB)));
  EXPECT(registered() == 8 * kMiB);
  const auto machine = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  char* const huge = page_lock(machine / 2 + 4 * kMiB);
  EXPECT(registered() == 0);
  OK(cuMemFreeHost(huge));
}

void make_room_for_the_driver() {
  simulator()->set_hook([](std::string_view call) {
    static bool refused = false;
    const bool locks = call == "cuMemHostAlloc" && !std::exchange(refused, true);
    return locks ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
  });
  OK(cuMemFreeHost(page_lock(8 * kMiB)));
  page_lock(kMiB, CU_MEMHOSTALLOC_WRITECOMBINED);
  EXPECT(registered() == 0);
}

void end_contexts() {
  char* const kept = page_lock(100);
  *kept = 'k';
  EXPECT(number_of(page_lock(5000)) % 4096 == 0);
  for (int round = 0; round < 3; ++round) {
    CUcontext context = enter_new_context();
    char* const block = page_lock(4 * kMiB);
    unsigned flags = 0;
    OK(cuMemHostGetFlags(&flags, block));
    OK(cuCtxDestroy(context));
    EXPECT(msync(block, 1, MS_ASYNC) != 0);
    EXPECT(cuMemFreeHost(block) == CUDA_ERROR_INVALID_VALUE);
  }
  EXPECT(*kept == 'k');
  OK(cuDevicePrimaryCtxReset(0));
  enter_primary();
  EXPECT(cuMemFreeHost(kept) == CUDA_ERROR_INVALID_VALUE);
  CUdeviceptr address = 0;
  OK(cuMemHostGetDevicePointer(&address, page_lock(100), 0));
}

void use_in_captures() {
  char* const block = page_lock(100);
  CUstream stream = make_stream();
  for (const auto mode : {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED}) {
    for (const bool frees : {false, true}) {
      OK(cuStreamBeginCapture(stream, mode));
      void* other = nullptr;
      std::cout << (frees ? cuMemFreeHost(block) : cuMemAllocHost(&other, 8 * kMiB)) << ' ';
      CUgraph graph = nullptr;
      std::cout << cuStreamEndCapture(stream, &graph) << '\n';
    }
  }
}

void read_in_a_child() {
  char* const block = page_lock(100);
  *block = 'p';
  const pid_t child = fork();
  if (child == 0) {
    cuMemFreeHost(block);
    _exit(*block == 'p' ? 0 : 1);
  }
  int status = -1;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
  OK(cuMemFreeHost(block));
}

/// Fails each driver call of a round in turn. A step that reports it must work at the second try.
void fail_every_call(CUresult failure) {
  static std::atomic<int> left{-1};
  static std::atomic<bool> armed{false};
  simulator()->set_hook([failure](std::string_view call) {
    // These end a context, or are asked in order to learn of that.
    const bool spared = call == "cuCtxGetId" || call.starts_with("cuCtxDestroy");
    return armed && !spared && left-- == 0 ? failure : CUDA_SUCCESS;
  });
  const auto insist = [](auto step) {
    armed = true;
    const CUresult first = step();
    armed = false;
    if (first != CUDA_SUCCESS) OK(step());
  };
  CUcontext other = enter_primary(1);
  int nth = 0;
  for (; left < 0; ++nth) {
    left = nth;
    CUcontext context = enter_new_context();
    const CUdeviceptr device = allocate(kMiB);
    CUstream stream = make_stream();
    for (const std::size_t size : {std::size_t{100}, 3 * kMiB}) {
      void* block = nullptr;
      unsigned flags = 0;
      insist([&] { return cuMemAllocHost(&block, size); });
      insist([&] { return cuMemHostGetFlags(&flags, block); });
      std::memset(block, 1, size);
      OK(cuMemcpyHtoDAsync(device, block, 4, stream));
      insist([&] { return cuMemFreeHost(block); });
      insist([&] { return cuMemAllocHost(&block, size); });
      std::memset(block, 2, size);
      EXPECT(read(device) == 0x01010101);
    }
    OK(cuCtxDestroy(context));
    OK(cuCtxSetCurrent(other));
    EXPECT(registered() == 0);
  }
  EXPECT(nth > 20);
}

}  // namespace
}  // namespace millpond::test

int main(int argc, char** argv) try {
  using namespace millpond::test;  // NOLINT(google-build-using-namespace)
  const std::map<std::string_view, std::function<void()>> scenarios{
      {"answers", print_answers},
      {"captures", use_in_captures},
      {"reuse", reuse_blocks},
      {"wait", free_under_a_copy},
      {"other-device", free_under_another_device},
      {"limit", meet_a_limit_of_16_mib},
      {"default-limit", pass_the_default_limit},
      {"room", make_room_for_the_driver},
      {"contexts", end_contexts},
      {"fork", read_in_a_child},
      {"no-memory", [] { fail_every_call(CUDA_ERROR_OUT_OF_MEMORY); }},
      {"faults", [] { fail_every_call(CUDA_ERROR_UNKNOWN); }}};
  EXPECT(argc == 2);
  alarm(60);  // A fault may be a wait for ever.
  if (simulator() != nullptr) simulator()->set_up({.devices = 2, .lag = 1000});
  OK(cuInit(0));
  enter_primary();
  scenarios.at(argv[1])();
  if (simulator() == nullptr) return 0;
  for (const std::string& violation : simulator()->take_violations())
    expect(false, violation.c_str(), __FILE_NAME__, __LINE__);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
