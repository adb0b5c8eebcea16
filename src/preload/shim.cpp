// libmillpond_preload.so: stands in for the driver's functions, however a program comes by them.
//
// It needs the C library alone and has no constructor, so that it does nothing to a process that
// never calls one. The hooks themselves are in libmillpond, which it opens at the first such call.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>

#include "preload/hook_list.hpp"

#define MILLPOND_EXPORT extern "C" [[gnu::visibility("default")]]

namespace {

using namespace millpond::detail;  // NOLINT(google-build-using-namespace)

// Arguments in registers pass through whatever their types are, so one signature serves all.
using Word = std::uintptr_t;
using Forward = int (*)(Word, Word, Word, Word, Word, Word);
using LookUp = void* (*)(void*, const char*);
using Resolver = int (*)(const char*, void**, int, std::uint64_t, void*);

constexpr int kNotInitialized = 3;
constexpr int kNotFound = 500;
constexpr std::uint64_t kLegacyStream = 1;
constexpr std::uint64_t kPerThreadStream = 2;

std::atomic<LookUp> g_dlsym{nullptr};
std::atomic<void*> g_driver{nullptr};
std::array<std::atomic<Forward>, kHookCount> g_targets{};

LookUp real_dlsym() {
  LookUp found = g_dlsym.load(std::memory_order_relaxed);
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"}) {
    if (found != nullptr) break;
    g_dlsym = found = reinterpret_cast<LookUp>(dlvsym(RTLD_NEXT, "dlsym", version));
  }
  return found;
}

/// Null until the program has loaded it.
void* driver() {
  if (g_driver == nullptr) g_driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return g_driver;
}

void* drivers_own(const char* symbol) {
  return driver() != nullptr ? real_dlsym()(driver(), symbol) : nullptr;
}

Forward connect(HookId id, const char* symbol) {
  void* const real = drivers_own(symbol);
  if (real == nullptr) return nullptr;
  // Threads that race here all store the same. A lock could be taken against the loader's.
  void* library = dlopen("libmillpond.so.0", RTLD_NOW | RTLD_LOCAL);
  void* fill = library != nullptr
                   ? dlvsym(library, kFillHooksSymbol, "MILLPOND_PRIVATE_" MILLPOND_VERSION)
                   : nullptr;
  std::array<void*, kHookCount> hooks{};
  if (fill != nullptr) {
    reinterpret_cast<FillHooks>(fill)(driver(), hooks.data());
  } else if (static std::atomic<bool> said{false}; !said.exchange(true)) {
    const char* why = dlerror();  // NOLINT(concurrency-mt-unsafe)
    // NOLINTNEXTLINE(modernize-use-std-print)
    static_cast<void>(std::fprintf(stderr, "millpond: warning: serving no allocations: %s\n", why));
  }
  return g_targets[id] = reinterpret_cast<Forward>(fill != nullptr ? hooks[id] : real);
}

}  // namespace

#define MILLPOND_STAND_IN(symbol, name, version, per_thread)                         \
  MILLPOND_EXPORT int symbol(Word a, Word b, Word c, Word d, Word e, Word f) {       \
    Forward target = g_targets[at_##symbol].load(std::memory_order_acquire);         \
    if (target == nullptr) target = connect(at_##symbol, #symbol);                   \
    if (target == nullptr) return driver() != nullptr ? kNotFound : kNotInitialized; \
    return target(a, b, c, d, e, f);                                                 \
  }
MILLPOND_HOOKS(MILLPOND_STAND_IN)

MILLPOND_EXPORT int cuGetProcAddress(const char* name, void** function, int version,
                                     std::uint64_t flags);
MILLPOND_EXPORT int cuGetProcAddress_v2(const char* name, void** function, int version,
                                        std::uint64_t flags, void* result);

namespace {

struct StandIn {
  const char* symbol;
  const char* name;
  int version;
  bool per_thread;
  void (*function)();
};

template <typename Visit>
void* first_stand_in(Visit matches) {
#define MILLPOND_ENTRY(symbol, name, version, per_thread) \
  StandIn{#symbol, #name, version, (per_thread) != 0, reinterpret_cast<void (*)()>(&(symbol))},
  const std::array all{MILLPOND_HOOKS(MILLPOND_ENTRY)
                           MILLPOND_ENTRY(cuGetProcAddress, cuGetProcAddress, 11030, 0)
                               MILLPOND_ENTRY(cuGetProcAddress_v2, cuGetProcAddress, 12000, 0)};
  for (const StandIn& stand_in : all) {
    if (matches(stand_in)) return reinterpret_cast<void*>(stand_in.function);
  }
  return nullptr;
}

void* stand_in_for(const char* symbol) {
  if (symbol == nullptr || symbol[0] != 'c' || symbol[1] != 'u') return nullptr;
  return first_stand_in(
      [&](const StandIn& other) { return std::strcmp(other.symbol, symbol) == 0; });
}

/// Replaces the driver's answer only if the driver gives the same one for a version and flags that
/// we know. So a later form of a function, with other arguments, is never taken for ours.
int resolve(const char* resolver, const char* name, void** function, int version,
            std::uint64_t flags, void* result) {
  const auto real = reinterpret_cast<Resolver>(drivers_own(resolver));
  if (real == nullptr) return driver() != nullptr ? kNotFound : kNotInitialized;
  const int status = real(name, function, version, flags, result);
  if (status != 0 || *function == nullptr) return status;
  void* ours = first_stand_in([&](const StandIn& other) {
    void* known = nullptr;
    return std::strcmp(other.name, name) == 0 &&
           real(name, &known, other.version, other.per_thread ? kPerThreadStream : kLegacyStream,
                nullptr) == 0 &&
           known == *function;
  });
  if (ours != nullptr) *function = ours;
  return status;
}

void* hooking_dlsym(void* handle, const char* symbol) {
  void* const drivers = drivers_own(symbol);
  void* const found = real_dlsym()(handle, symbol);  // Last, so that dlerror speaks of this one.
  return found != nullptr && found == drivers ? stand_in_for(symbol) : found;
}

}  // namespace

int cuGetProcAddress(const char* name, void** function, int version, std::uint64_t flags) {
  return resolve("cuGetProcAddress", name, function, version, flags, nullptr);
}

int cuGetProcAddress_v2(const char* name, void** function, int version, std::uint64_t flags,
                        void* result) {
  return resolve("cuGetProcAddress_v2", name, function, version, flags, result);
}

MILLPOND_EXPORT void* millpondRealDlsym(void* handle, const char* symbol) {
  return real_dlsym()(handle, symbol);
}

/// Which function answers a dlsym. The global order already has our exports in their place.
extern "C" [[gnu::used]] LookUp millpond_route_dlsym(void* handle, const char* symbol) {
  const bool by_handle = handle != RTLD_DEFAULT && handle != RTLD_NEXT;
  return by_handle && stand_in_for(symbol) != nullptr ? hooking_dlsym : real_dlsym();
}

// dlsym finds RTLD_NEXT from its return address, so this must jump to the answer and not call it.
// No compiler promises that.
#ifdef __x86_64__
asm(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, @function
dlsym:
  .cfi_startproc
  endbr64
  push %rdi
  .cfi_adjust_cfa_offset 8
  push %rsi
  .cfi_adjust_cfa_offset 8
  push %rsi
  .cfi_adjust_cfa_offset 8
  call millpond_route_dlsym
  pop %rsi
  .cfi_adjust_cfa_offset -8
  pop %rsi
  .cfi_adjust_cfa_offset -8
  pop %rdi
  .cfi_adjust_cfa_offset -8
  jmp *%rax
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");
#elif defined(__aarch64__)
asm(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, %function
dlsym:
  hint 34
  stp x29, x30, [sp, -32]!
  stp x0, x1, [sp, 16]
  bl millpond_route_dlsym
  mov x16, x0
  ldp x0, x1, [sp, 16]
  ldp x29, x30, [sp], 32
  br x16
  .size dlsym, . - dlsym
  .popsection
)");
#else
#error "the preloaded dlsym needs a few instructions for this processor"
#endif
