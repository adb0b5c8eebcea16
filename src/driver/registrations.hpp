// The caches in which communication libraries keep their registrations of device memory.
//
// UCX drops an entry when its hooks on the driver see the memory go. Under the preload those hooks
// lie in front of ours, so they miss what a framework frees to its pool, and what the pool frees.
#pragma once

#include <string_view>

#include "driver/api.hpp"

namespace millpond::detail {

[[nodiscard]] bool is_library(std::string_view path, std::string_view stem) noexcept;

/// It may take the loader's lock.
void look_for_ucx() noexcept;
/// Has UCX, if it was found, drop what it has registered there. Any lock may be held.
void forget_registrations(CUdeviceptr address, std::size_t size) noexcept;

/// Has the calls that free tell UCX first.
void announce_frees(Api& calls) noexcept;

}  // namespace millpond::detail
