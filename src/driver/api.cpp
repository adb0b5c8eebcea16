// Opens the driver.
#include "driver/api.hpp"

#include <dlfcn.h>

#include <mutex>

#include "base/process.hpp"
#include "base/text.hpp"
#include "driver/registrations.hpp"

namespace millpond::detail {

Api g_api;
std::atomic<bool> g_driver_loaded{false};

namespace {

struct Loader {
  std::mutex mutex;
  std::string path = "libcuda.so.1";
};

template <typename Function>
void resolve_if_present(void* library, const char* symbol, Function& function) {
  function = reinterpret_cast<Function>(symbol_in(library, symbol));
}

template <typename Function>
void resolve(void* library, const char* symbol, Function& function) {
  resolve_if_present(library, symbol, function);
  if (function == nullptr) {
    fail(ErrorCode::no_driver, "the NVIDIA driver lacks {}; millpond needs CUDA 12.0 or later",
         symbol);
  }
}

std::string name_of(CUresult status) {
  const char* name = nullptr;
  if (g_api.cuGetErrorName(status, &name) == CUDA_SUCCESS) return name;
  return text("CUDA error {}", static_cast<int>(status));
}

/// For the errors that have nothing to do with the call that met them.
const char* cause_of(CUresult status) {
  switch (status) {
    case CUDA_ERROR_DEINITIALIZED: return "; the process is exiting, and the driver has shut down";
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
      return "; an earlier kernel failed, and its context cannot be used again";
    default: return "";
  }
}

/// The preloaded dlsym would answer with its hooks, so the preload offers the real one.
auto dlsym_behind_preload() noexcept {
  using LookUp = void* (*)(void*, const char*);
  static const auto real = reinterpret_cast<LookUp>(dlsym(RTLD_DEFAULT, "millpondRealDlsym"));
  return real;
}

void open(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps one message for each thread.
    fail(ErrorCode::no_driver, "no NVIDIA driver: {}", dlerror());
  }
#define MILLPOND_RESOLVE(name) resolve(library, MILLPOND_SYMBOL(name), g_api.name);
  MILLPOND_DRIVER_CALLS(MILLPOND_RESOLVE)
#undef MILLPOND_RESOLVE
  resolve(library, "cuStreamGetCaptureInfo_v2", g_api.capture_info);
  resolve(library, "cuCtxCreate_v2", g_api.create_context);
  resolve(library, "cuDeviceGetUuid_v2", g_api.device_uuid);
  resolve_if_present(library, "cuCtxRecordEvent", g_api.record_context);
  resolve_if_present(library, "cuStreamGetGreenCtx", g_api.green_context_of);
  resolve_if_present(library, "cuCtxFromGreenCtx", g_api.context_of_green);
  resolve_if_present(library, "cuCtxSetFlags", g_api.set_context_flags);
  g_api.library = library;
  if (is_preloaded()) announce_frees(g_api);

  const CUresult status = g_api.cuInit(0);
  if (status == CUDA_ERROR_NO_DEVICE) {
    throw Error{ErrorCode::no_device, "the NVIDIA driver finds no CUDA device", status};
  }
  if (status != CUDA_SUCCESS) {
    throw Error{ErrorCode::no_driver, "the NVIDIA driver does not start: " + name_of(status),
                status};
  }
  watch_for_forks();
}

}  // namespace

void* symbol_in(void* library, const char* name) noexcept {
  return is_preloaded() ? dlsym_behind_preload()(library, name) : dlsym(library, name);
}

bool is_preloaded() noexcept { return dlsym_behind_preload() != nullptr; }

void choose_driver(const std::string& path) {
  require_original_process();
  auto& loader = immortal<Loader>();
  const std::lock_guard lock{loader.mutex};
  if (g_driver_loaded && loader.path != path) {
    fail(ErrorCode::invalid_value, "cannot use {}: {} is already in use", path, loader.path);
  }
  loader.path = path;
}

const Api& load_driver() {
  require_original_process();
  auto& loader = immortal<Loader>();
  const std::lock_guard lock{loader.mutex};
  if (!g_driver_loaded) open(loader.path);
  g_driver_loaded = true;
  return g_api;
}

void fail_driver_call(CUresult status, const char* call) {
  throw Error{ErrorCode::driver_error,
              text("{} failed: {}{}", call, name_of(status), cause_of(status)), status};
}

}  // namespace millpond::detail
