// Finding communication libraries among the loaded objects, and telling UCX of frees.
#include "driver/registrations.hpp"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>
#include <string_view>
#include <utility>

namespace millpond::detail {
namespace {

using AnnounceUnmap = void (*)(CUdeviceptr, std::size_t);
std::atomic<AnnounceUnmap> g_announce_to_ucx{nullptr};

template <auto kCall, typename... Rest>
struct Announced {
  static inline CUresult (*real)(CUdeviceptr, Rest...) = nullptr;

  static CUresult call(CUdeviceptr address, Rest... rest) {
    look_for_ucx();
    std::size_t size = 1;
    if (g_announce_to_ucx != nullptr) api().cuMemGetAddressRange(nullptr, &size, address);
    forget_registrations(address, size);
    return real(address, rest...);
  }

  static void put_in(Api& calls) { real = std::exchange(calls.*kCall, call); }
};

}  // namespace

bool is_library(std::string_view path, std::string_view stem) noexcept {
  path.remove_prefix(path.rfind('/') + 1);
  // A wheel's copy has a dash and a hash after its name.
  return path.substr(0, path.find_first_of(".-")) == stem;
}

void look_for_ucx() noexcept {
  std::array<char, PATH_MAX> path{};
  const auto copy_if_ucm = [](dl_phdr_info* object, std::size_t /*size*/, void* to) {
    const std::string_view name = object->dlpi_name;
    return is_library(name, "libucm") && name.copy(static_cast<char*>(to), PATH_MAX - 1) != 0 ? 1
                                                                                              : 0;
  };
  if (g_announce_to_ucx != nullptr || dl_iterate_phdr(copy_if_ucm, path.data()) == 0) return;
  // Never closed, so the function stays.
  if (void* library = dlopen(path.data(), RTLD_LAZY | RTLD_NOLOAD))
    g_announce_to_ucx = reinterpret_cast<AnnounceUnmap>(dlsym(library, "ucm_vm_munmap"));
}

void forget_registrations(CUdeviceptr address, std::size_t size) noexcept {
  if (const AnnounceUnmap announce = g_announce_to_ucx) announce(address, size);
}

void announce_frees(Api& calls) noexcept {
  Announced<&Api::cuMemFree>::put_in(calls);
  Announced<&Api::cuMemFreeAsync, CUstream>::put_in(calls);
}

}  // namespace millpond::detail
