// Usage: client SCENARIO. It exits with 0 if all was as a program would expect.
#include "client.hpp"

#include <unistd.h>

#include <csignal>
#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace millpond::test {
namespace {

template <typename Function>
Function look_up(const char* symbol) {
  return reinterpret_cast<Function>(dlsym(driver(), symbol));
}

/// Nine allocations, each by another way to the function.
void take_every_route() {
  using Allocate = decltype(&cuMemAlloc);
  using Resolve = CUresult (*)(const char*, void**, int, cuuint64_t, void*);
  const auto resolve = [](Resolve resolver, const char* name, int version, cuuint64_t flags = 0) {
    void* function = nullptr;
    OK(resolver(name, &function, version, flags, nullptr));
    return function;
  };
  const auto second = look_up<Resolve>("cuGetProcAddress_v2");
  std::vector<void*> routes{reinterpret_cast<void*>(&cuMemAlloc), dlsym(driver(), "cuMemAlloc_v2"),
                            dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"),
                            resolve(second, "cuMemAlloc", 3020),
                            resolve(look_up<Resolve>("cuGetProcAddress"), "cuMemAlloc", 11030)};
  for (const int version : {11030, 12000}) {
    const auto itself = reinterpret_cast<Resolve>(resolve(second, "cuGetProcAddress", version));
    routes.push_back(resolve(itself, "cuMemAlloc", 12000));
  }
  CUdeviceptr address = 0;
  for (void* route : routes) {
    OK(reinterpret_cast<Allocate>(route)(&address, kMiB));
    OK(cuMemFree(address));
  }
  for (const cuuint64_t flags : {0U, 2U}) {
    OK(reinterpret_cast<decltype(&cuMemAllocAsync)>(
        resolve(second, "cuMemAllocAsync", 11020, flags))(&address, kMiB, nullptr));
    OK(reinterpret_cast<decltype(&cuMemFreeAsync)>(resolve(second, "cuMemFreeAsync", 11020, flags))(
        address, nullptr));
  }
  const auto exported = [](const char* symbol) { return dlsym(RTLD_DEFAULT, symbol); };
  EXPECT(resolve(second, "cuMemAllocAsync", 11020, 1) == exported("cuMemAllocAsync"));
  EXPECT(resolve(second, "cuMemAllocAsync", 11020, 2) == exported("cuMemAllocAsync_ptsz"));
  EXPECT(resolve(second, "cuGetProcAddress", 11030) == exported("cuGetProcAddress"));
  EXPECT(resolve(second, "cuGetProcAddress", 12000) == exported("cuGetProcAddress_v2"));

  // Nothing else resolves differently.
  const auto real = unhooked<Resolve>("cuGetProcAddress_v2");
  EXPECT(resolve(second, "cuMemAlloc", 2000) == resolve(real, "cuMemAlloc", 2000));
  EXPECT(resolve(second, "cuCtxGetId", 12000) == resolve(real, "cuCtxGetId", 12000));
  void* none = nullptr;
  EXPECT(second("", &none, 12000, 0, nullptr) == real("", &none, 12000, 0, nullptr));
  EXPECT(dlsym(driver(), "cuLaunchKernel") == unhooked<void*>("cuLaunchKernel"));
  EXPECT(dlsym(dlopen("libc.so.6", RTLD_NOW), "cuMemAlloc_v2") == nullptr);
  EXPECT(dlerror() != nullptr);  // NOLINT(concurrency-mt-unsafe)
  // What comes after this program has it; what comes after the preload does not.
  EXPECT(dlsym(RTLD_NEXT, "millpondRealDlsym") != nullptr);
  EXPECT(dlsym(RTLD_DEFAULT, "millpond_allocate") == nullptr);
}

/// The names come on standard input.
void look_up_unhooked_names() {
  int seen = 0;
  for (std::string name; std::cin >> name; ++seen) {
    for (void* handle : {driver(), RTLD_DEFAULT, RTLD_NEXT})
      EXPECT(dlsym(handle, name.c_str()) == unhooked<void*>(name.c_str()));
  }
  EXPECT(seen > 20);
}

void free_under_a_kernel(bool waits) {
  Gate gate;
  CUstream busy = make_stream();
  CUstream other = make_stream();
  const CUdeviceptr first = allocate(8 * kMiB);
  write(first, 0, other);
  OK(cuCtxSynchronize());
  gate.close(busy);
  write(first, 1, busy);
  const std::jthread opener = waits ? gate.open_soon() : std::jthread{};
  OK(cuMemFree(first));
  EXPECT(gate.is_open() == waits);
  const CUdeviceptr second = allocate(8 * kMiB);
  EXPECT((second == first) == waits);
  write(second, 2, other);
  OK(cuStreamSynchronize(other));
  gate.open();
  EXPECT(read(second) == 2);
  if (!waits) EXPECT(allocate(8 * kMiB) == first);
}

/// The kernel that a free waits for ends only once another thread has captured.
void capture_beside_a_free() {
  Gate gate;
  CUstream busy = make_stream();
  CUstream capturing = make_stream();
  for (int round = 0; round < 2; ++round) {
    const CUdeviceptr block = allocate(kMiB);
    gate.close(busy);
    std::atomic<bool> freed{false};
    const std::jthread freeing{[&] {
      enter_primary();
      OK(cuMemFree(block));
      freed = true;
    }};
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
    CUgraph graph = nullptr;
    OK(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    OK(cuStreamEndCapture(capturing, &graph));
    EXPECT(!freed);
    gate.open();
  }
}

void allocate_in_stream_order() {
  Gate gate;
  CUstream stream = make_stream();
  write(allocate(kMiB), 0, stream);
  gate.close(stream);
  CUdeviceptr first = 0;
  CUdeviceptr second = 0;
  OK(cuMemAllocAsync(&first, 8 * kMiB, stream));
  OK(cuMemFreeAsync(first, stream));
  OK(cuMemAllocAsync(&second, 8 * kMiB, stream));
  EXPECT(second == first);
  write(first, 1, stream);
  OK(cuMemFreeAsync(first, stream));
  OK(cuStreamDestroy(stream));
  stream = make_stream();  // Perhaps with the same handle.
  OK(cuMemAllocAsync(&second, 8 * kMiB, stream));
  EXPECT(second != first);
  write(second, 2, stream);
  // Either free takes either kind, and neither waits for this one.
  OK(cuMemAllocAsync(&first, kMiB, stream));
  OK(cuMemFree(first));
  OK(cuMemFreeAsync(allocate(kMiB), stream));
  gate.open();
  EXPECT(read(second) == 2);

  const std::size_t at_first = really_free();
  for (int i = 0; i < 20; ++i) {
    std::jthread{[] {
      enter_primary();
      CUdeviceptr address = 0;
      OK(cuMemAllocAsync(&address, 256 * kMiB, CU_STREAM_PER_THREAD));
      write(address, 3, CU_STREAM_PER_THREAD);
      OK(cuStreamSynchronize(CU_STREAM_PER_THREAD));
      OK(cuMemFree(address));
    }}.join();
  }
  EXPECT(really_free() + 512 * kMiB > at_first);
}

void free_on_the_legacy_stream() {
  CUstream blocking = nullptr;
  OK(cuStreamCreate(&blocking, CU_STREAM_DEFAULT));
  CUstream other = make_stream();
  CUdeviceptr first = 0;
  CUdeviceptr second = 0;
  OK(cuMemAllocAsync(&first, 8 * kMiB, nullptr));
  Gate gate;
  gate.close(blocking);
  write(first, 1, blocking);
  OK(cuMemFreeAsync(first, nullptr));
  OK(cuMemAllocAsync(&second, 8 * kMiB, other));
  write(second, 2, other);
  gate.open();
  EXPECT(second != first && read(second) == 2);
}

void ask_about_blocks() {
  const CUdeviceptr before = allocate(1000);
  CUdeviceptr pitched = 0;
  std::size_t pitch = 0;
  OK(cuMemAllocPitch(&pitched, &pitch, 1000, 3, 4));
  EXPECT(pitch == 1024);
  const CUdeviceptr large = allocate(256 * kMiB);
  CUcontext current = nullptr;
  OK(cuCtxGetCurrent(&current));
  std::map<unsigned long long, CUdeviceptr> ids;
  for (const auto& [start, size] :
       {std::pair{before, std::size_t{1000}}, {pitched, 3072}, {large, 256 * kMiB}}) {
    CUdeviceptr base = 0;
    std::size_t bytes = 0;
    OK(cuMemGetAddressRange(&base, &bytes, start + size - 1));
    EXPECT(base == start && bytes == size);
    CUcontext context = nullptr;
    unsigned long long id = 0;
    std::array attributes{CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_CONTEXT,
                          CU_POINTER_ATTRIBUTE_BUFFER_ID};
    std::array<void*, 3> data{&(base = 0), static_cast<void*>(&context), &id};
    OK(cuPointerGetAttributes(3, attributes.data(), data.data(), start + size / 2));
    OK(cuPointerGetAttribute(&(bytes = 0), CU_POINTER_ATTRIBUTE_RANGE_SIZE, start));
    EXPECT(base == start && bytes == size && context == current && ids.emplace(id, start).second);
  }

  CUmemGenericAllocationHandle page = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  EXPECT(cuMemRetainAllocationHandle(&page, reinterpret_cast<void*>(large)) ==
         CUDA_ERROR_INVALID_VALUE);
  EXPECT(cuMemFree(large + 512) == CUDA_ERROR_INVALID_VALUE);
  OK(cuMemFree(large));
  EXPECT(cuMemFree(large) == CUDA_ERROR_INVALID_VALUE);
  EXPECT(cuMemFreeAsync(large, nullptr) == CUDA_ERROR_INVALID_VALUE);
  unsigned type = 0;
  EXPECT(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, large) ==
         CUDA_ERROR_INVALID_VALUE);
  EXPECT(cuMemGetAddressRange(nullptr, &pitch, large) == CUDA_ERROR_NOT_FOUND);
  write(allocate(256 * kMiB), 1);

  CUdeviceptr address = 0;
  const auto real = unhooked<decltype(&cuMemAlloc)>("cuMemAlloc_v2");
  EXPECT(cuMemAlloc(&address, 0) == real(&address, 0));
  EXPECT(cuMemAlloc(&address, SIZE_MAX) == CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT(cuMemAllocPitch(&address, &pitch, 100, 1, 3) == CUDA_ERROR_INVALID_VALUE);
  OK(cuMemFree(0));
  std::jthread{[&] { EXPECT(cuMemAlloc(&address, 1) == CUDA_ERROR_INVALID_CONTEXT); }}.join();
}

/// Three allocations are ours, and the rest the driver's.
void leave_some_to_the_driver() {
  CUstream stream = make_stream();
  CUdeviceptr address = 0;
  OK(unhooked<decltype(&cuMemAlloc)>("cuMemAlloc_v2")(&address, kMiB));
  const CUdeviceptr ours = allocate(kMiB);
  OK(cuMemFree(address));
  OK(cuMemAllocManaged(&address, kMiB, CU_MEM_ATTACH_GLOBAL));
  OK(cuMemFree(address));
  std::size_t pitch = 0;
  OK(unhooked<decltype(&cuMemAllocPitch)>("cuMemAllocPitch_v2")(&address, &pitch, 1000, 3, 4));
  OK(cuMemFree(address));
  OK(cuMemAllocPitch(&address, &pitch, 1000, 3, 4));
  OK(cuMemFree(address));
  EXPECT(cuMemFree(address) == CUDA_ERROR_INVALID_VALUE);
  for (const auto handles : {CU_MEM_HANDLE_TYPE_NONE, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR}) {
    const CUmemPoolProps properties{
        CU_MEM_ALLOCATION_TYPE_PINNED, handles, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemoryPool pool = nullptr;
    OK(cuMemPoolCreate(&pool, &properties));
    OK(cuMemAllocFromPoolAsync(&address, kMiB, pool, stream));
    OK(cuMemFreeAsync(address, stream));
    OK(cuMemPoolDestroy(pool));
  }

  CUgraph graph = nullptr;
  OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  OK(cuMemAllocAsync(&address, kMiB, stream));
  OK(cuMemFreeAsync(address, stream));
  EXPECT(cuMemFreeAsync(ours, stream) == CUDA_ERROR_INVALID_VALUE);
  std::jthread{[&] {
    enter_primary();
    OK(cuMemFree(ours));
  }}.join();
  OK(cuStreamEndCapture(stream, &graph));
}

void stay_under_100_mib() {
  std::size_t free = 0;
  std::size_t total = 0;
  const CUdeviceptr first = allocate(60 * kMiB);
  OK(cuMemGetInfo(&free, &total));
  EXPECT(free == 40 * kMiB && total == 100 * kMiB);
  CUdeviceptr second = 0;
  EXPECT(cuMemAlloc(&second, 60 * kMiB) == CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT(cuMemAllocAsync(&second, 60 * kMiB, nullptr) == CUDA_ERROR_OUT_OF_MEMORY);
  OK(cuMemFree(first));
  OK(cuMemGetInfo(&free, &total));
  EXPECT(free == 100 * kMiB);

  // Each survivor keeps a page, and what is left of that could serve no large request.
  std::vector<CUdeviceptr> blocks(100);
  for (CUdeviceptr& block : blocks) block = allocate(kMiB);
  for (std::size_t i = 0; i < blocks.size(); i += 4) {
    for (std::size_t next = i + 1; next < i + 4; ++next) OK(cuMemFree(blocks[next]));
  }
  OK(cuMemGetInfo(&free, &total));
  EXPECT(free >= 40 * kMiB);
  OK(cuMemFree(allocate(free)));
}

void fill_the_card() {
  const std::size_t at_first = really_free();
  std::vector<CUdeviceptr> blocks;
  for (const std::size_t size : {4096 * kMiB, 64 * kMiB, 2 * kMiB}) {
    for (CUdeviceptr address = 0; cuMemAlloc(&address, size) == CUDA_SUCCESS;)
      blocks.push_back(address);
  }
  EXPECT(really_free() < 8 * kMiB);
  for (const CUdeviceptr address : blocks) OK(cuMemFree(address));
  EXPECT(really_free() >= 500 * kMiB && really_free() < 1000 * kMiB);
  std::size_t free = 0;
  std::size_t total = 0;
  OK(cuMemGetInfo(&free, &total));
  EXPECT(free + 64 * kMiB >= at_first);
  const CUmemAllocationProp properties{
      CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemGenericAllocationHandle foreign = 0;
  OK(cuMemCreate(&foreign, 1024 * kMiB, &properties, 0));

  // The same when something else takes the last of it.
  OK(cuMemFree(allocate(2048 * kMiB)));
  OK(cuMemCreate(&foreign, (really_free() / kMiB - 16) / 2 * 2 * kMiB, &properties, 0));
  EXPECT(really_free() >= 500 * kMiB);
}

/// Exits with 4 if it is refused.
void export_the_second(const std::string& self) {
  write(allocate(kMiB), 1);
  const CUdeviceptr second = allocate(kMiB);
  write(second, 2);
  OK(cuCtxSynchronize());
  CUipcMemHandle handle{};
  if (cuIpcGetMemHandle(&handle, second) != CUDA_SUCCESS) std::_Exit(4);
  std::FILE* child = popen(("'" + self + "' import").c_str(), "w");  // NOLINT(*-command-processor)
  EXPECT(std::fwrite(&handle, sizeof(handle), 1, child) == 1 && pclose(child) == 0);
}

void import_it() {
  CUipcMemHandle handle{};
  CUdeviceptr address = 0;
  EXPECT(std::fread(&handle, sizeof(handle), 1, stdin) == 1);
  OK(look_up<decltype(&cuIpcOpenMemHandle)>("cuIpcOpenMemHandle_v2")(&address, handle, 1));
  EXPECT(read(address) == 2);
}

}  // namespace
}  // namespace millpond::test

int main(int argc, char** argv) try {
  using namespace millpond::test;  // NOLINT(google-build-using-namespace)
  const std::map<std::string_view, std::function<void()>> scenarios{
      {"routes", take_every_route},
      {"wait", [] { free_under_a_kernel(true); }},
      {"deferred", [] { free_under_a_kernel(false); }},
      {"names", look_up_unhooked_names},
      {"capture", capture_beside_a_free},
      {"streams", allocate_in_stream_order},
      {"legacy", free_on_the_legacy_stream},
      {"queries", ask_about_blocks},
      {"untouched", leave_some_to_the_driver},
      {"limit", stay_under_100_mib},
      {"full", fill_the_card},
      {"export", [&] { export_the_second(argv[0]); }},
      {"import", import_it},
      {"exit", end_untidily},
      {"fork", [] { fork_children(false); }},
      {"busy-fork", [] { fork_children(true); }},
      {"reset", reset_again_and_again},
      {"paused-reset", reset_during_a_pause},
      {"contexts", use_own_contexts},
      {"destroy-in-miss", [] { end_a_context_during_a_poll(Ending::destroy, Poller::miss); }},
      {"reset-in-miss", [] { end_a_context_during_a_poll(Ending::reset, Poller::miss); }},
      {"destroy-in-release",
       [] { end_a_context_during_a_poll(Ending::destroy, Poller::release_after); }},
      {"reset-in-release",
       [] { end_a_context_during_a_poll(Ending::reset, Poller::release_after); }},
      {"busy-endings", end_contexts_beside_a_busy_thread},
      {"exit-in-release", exit_during_a_release},
      {"green-end", outlive_a_green_context},
      {"green-stream", [] { free_under_green_work(GreenStream::created); }},
      {"green-default", [] { free_under_green_work(GreenStream::its_default); }},
      {"green-wait", free_plainly_beside_a_green_context},
      {"pool-figures", count_each_driver_pool},
      {"pool-release", release_as_driver_pools_do},
      {"pool-choice", choose_driver_pools},
      {"pool-access", open_a_driver_pool_to_a_peer},
      {"size", print_the_size},
      {"managed",
       [] {
         CUdeviceptr address = 0;
         OK(cuMemAllocManaged(&address, kMiB, CU_MEM_ATTACH_GLOBAL));
       }},
      {"interrupt", [] { end_by_signal(SIGINT, false); }},
      {"terminate", [] { end_by_signal(SIGTERM, false); }},
      {"handle-signal", [] { end_by_signal(SIGTERM, true); }},
      {"bounds", stay_in_bounds},
      {"overflow", export_past_a_limit_of_8_mib},
      {"sync-memops", synchronize_memory_operations},
      {"linked-devices", [] { copy_between_devices(true); }},
      {"unlinked-devices", [] { copy_between_devices(false); }},
      {"disable-peer", disable_peer_access_twice},
      {"detach", detach_a_context},
      {"recapture", free_beside_a_recapture},
      {"threads", use_many_threads},
      {"peer", use_a_peer}};
  EXPECT(argc == 2);
  alarm(60);  // A fault may be a wait for ever.
  const std::string_view name = argv[1];
  if (simulator() != nullptr) simulator()->set_up({.devices = 2, .lag = 20});
  CUdeviceptr address = 0;
  EXPECT(cuMemAlloc(&address, 1) == CUDA_ERROR_NOT_INITIALIZED);
  OK(cuInit(0));
  if (name != "contexts" && name != "size") enter_primary();
  scenarios.at(name)();
  if (simulator() == nullptr) return 0;
  const auto violations = simulator()->take_violations();
  for (const std::string& violation : violations) std::cerr << violation << '\n';
  return violations.empty() ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
