// The functions that take the driver's place, and pass each call on to its hook in libmillpond.
#include <dlfcn.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstring>

#include "preload/hook_list.hpp"
#include "preload/shim.hpp"

// NOLINTBEGIN(performance-no-int-to-ptr): the driver's table gives addresses as integers.
namespace millpond::detail {
namespace {

// Arguments in registers pass through whatever their types are, so one signature serves all.
using Forward = int (*)(Word, Word, Word, Word, Word, Word);
using Resolver = int (*)(const char*, void**, int, std::uint64_t, void*);

constexpr int kNotFound = 500;
constexpr std::uint64_t kLegacyStream = 1;
constexpr std::uint64_t kPerThreadStream = 2;

std::atomic<bool> g_serving_nothing{false};
std::array<std::atomic<Forward>, kHookCount> g_targets{};

/// It is opened and not contained, so that a program that also links it gets the same pools.
void* open_library() {
  constexpr const char* kName = "libmillpond.so.0";
  if (void* library = dlopen(kName, RTLD_NOW | RTLD_LOCAL)) return library;
  // A sanitizer wraps dlopen, which then does not search this library's folder.
  Dl_info self{};
  dladdr(&g_targets, &self);
  const char* slash = std::strrchr(self.dli_fname, '/');
  const int folder = slash != nullptr ? static_cast<int>(slash + 1 - self.dli_fname) : 0;
  std::array<char, PATH_MAX> path{};
  static_cast<void>(
      std::snprintf(path.data(), path.size(), "%.*s%s", folder, self.dli_fname, kName));
  return dlopen(path.data(), RTLD_NOW | RTLD_LOCAL);
}

/// Threads that race here all store the same. A lock could be taken against the loader's.
Forward connect(HookId id) {
  // Never closed, so the driver stays loaded for as long as there are pools.
  void* const driver = dlopen(kDriverName, RTLD_NOW | RTLD_NOLOAD);
  std::array<void*, kHookCount> hooks{};
  if (!g_serving_nothing) {
    void* const library = open_library();
    void* const fill = library != nullptr
                           ? dlvsym(library, kFillHooksSymbol, "MILLPOND_PRIVATE_" MILLPOND_VERSION)
                           : nullptr;
    if (fill != nullptr) {
      reinterpret_cast<FillHooks>(fill)(driver, hooks.data());
    } else {
      serve_nothing(dlerror());  // NOLINT(concurrency-mt-unsafe)
    }
  }
  return g_targets[id] = hooks[id] != nullptr
                             ? reinterpret_cast<Forward>(hooks[id])
                             : reinterpret_cast<Forward>(stand_ins()[id].original.load());
}

template <HookId kId, typename... Arguments>
int forward(Arguments... arguments) {
  Forward target = g_targets[kId].load(std::memory_order_acquire);
  if (target == nullptr) target = connect(kId);
  const auto typed = reinterpret_cast<int (*)(Arguments...)>(reinterpret_cast<Word>(target));
  return typed != nullptr ? typed(arguments...) : kNotFound;
}

template <HookId kId>
constexpr auto forwarder() {
  // A handle is passed by value, and not in registers.
  if constexpr (kId == at_cuIpcOpenMemHandle || kId == at_cuIpcOpenMemHandle_v2) {
    return forward<kId, Word, std::array<char, 64>, Word>;
  } else {
    return forward<kId, Word, Word, Word, Word, Word, Word>;
  }
}

}  // namespace

#ifdef __x86_64__
// UCX writes a jump of up to 12 bytes over the start of each of these, and runs the instructions
// that it displaced elsewhere. It can move only a few kinds, and not those that a compiler opens
// with, so these open with three idle ones.
#define MILLPOND_PATCHABLE(symbol)                                                                 \
  extern "C" [[gnu::used]] int millpond_forward_##symbol(Word a, Word b, Word c, Word d, Word e,   \
                                                         Word f) {                                 \
    return forward<at_##symbol>(a, b, c, d, e, f);                                                 \
  }                                                                                                \
  extern "C" [[gnu::visibility("hidden")]] void millpond_enter_##symbol();                         \
  asm(".pushsection .text\n.p2align 4\n.globl millpond_enter_" #symbol "\nmillpond_enter_" #symbol \
      ":\n.cfi_startproc\n.rept 3\nmovl $0, %eax\n.endr\n"                                         \
      "jmp millpond_forward_" #symbol "\n.cfi_endproc\n.popsection");                              \
  namespace {                                                                                      \
  template <>                                                                                      \
  constexpr auto forwarder<at_##symbol>() {                                                        \
    return millpond_enter_##symbol;                                                                \
  }                                                                                                \
  }
MILLPOND_PATCHABLE(cuMemAlloc_v2)
MILLPOND_PATCHABLE(cuMemAllocPitch_v2)
MILLPOND_PATCHABLE(cuMemAllocManaged)
MILLPOND_PATCHABLE(cuMemAllocAsync)
MILLPOND_PATCHABLE(cuMemAllocFromPoolAsync)
MILLPOND_PATCHABLE(cuMemFree_v2)
MILLPOND_PATCHABLE(cuMemFreeAsync)
MILLPOND_PATCHABLE(cuMemFreeHost)
#endif

namespace {

/// Stands in for a form of cuGetProcAddress. It replaces the driver's answer only if the driver
/// gives the same one for a version and flags that we know. So a later form of a function, with
/// other arguments, is never taken for ours. The first form ignores `result`.
template <std::size_t kIndex>
int resolve(const char* name, void** function, int version, std::uint64_t flags, void* result) {
  const auto real = reinterpret_cast<Resolver>(stand_ins()[kIndex].original.load());
  if (real == nullptr) return kNotFound;
  const int status = real(name, function, version, flags, result);
  if (status != 0 || *function == nullptr) return status;
  for (const StandIn& ours : stand_ins()) {
    void* known = nullptr;
    if (std::strcmp(ours.name, name) == 0 &&
        real(name, &known, ours.version, ours.per_thread ? kPerThreadStream : kLegacyStream,
             nullptr) == 0 &&
        known == *function) {
      *function = reinterpret_cast<void*>(ours.address());
      break;
    }
  }
  return status;
}

/// A cast is no constant, and the table must be ready before any constructor has run.
template <auto kFunction>
Word address_of() {
  return reinterpret_cast<Word>(kFunction);
}

#define MILLPOND_STAND_IN(symbol, name, version, per_thread) \
  {#symbol, #name, version, (per_thread) != 0, address_of<forwarder<at_##symbol>()>},
constinit std::array<StandIn, kHookCount + 2> g_stand_ins{{
    MILLPOND_HOOKS(MILLPOND_STAND_IN)  // Each at its HookId.
    {"cuGetProcAddress", "cuGetProcAddress", 11030, false, address_of<resolve<kHookCount>>},
    {"cuGetProcAddress_v2", "cuGetProcAddress", 12000, false, address_of<resolve<kHookCount + 1>>},
}};

}  // namespace

std::span<StandIn> stand_ins() noexcept { return g_stand_ins; }

void serve_nothing(const char* why, const char* detail) noexcept {
  if (g_serving_nothing.exchange(true)) return;
  // NOLINTNEXTLINE(modernize-use-std-print)
  static_cast<void>(
      fprintf(stderr, "millpond: warning: serving no allocations: %s%s\n", why, detail));
  note_cause(cause::kWarned);
}

}  // namespace millpond::detail

void* millpondRealDlsym(void* handle, const char* symbol) noexcept {
  using namespace millpond::detail;  // NOLINT(google-build-using-namespace)
  void* const found = real_dlsym()(handle, symbol);
  for (const StandIn& ours : stand_ins()) {
    if (ours.address() == reinterpret_cast<Word>(found))
      return reinterpret_cast<void*>(ours.original.load());
  }
  return found;
}
// NOLINTEND(performance-no-int-to-ptr)
