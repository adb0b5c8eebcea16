// The program's contexts, as the hooks know them.
#pragma once

#include <atomic>

#include "pool/pool_core.hpp"

namespace millpond::detail {

/// Lasts as long as its context, which the program may not end while it is using it.
struct Served {
  ContextPtr context;  ///< Borrowed, so that it ends when the program means it to.
  PoolCore* pool = nullptr;
  Bytes alignment = kGrain;
  /// Never has work. The context's plain allocations are this stream's, and end with it. Since
  /// cuMemFree waits, they are ready for every stream with no fence.
  std::unique_ptr<Attachment> idle;
  TimelinePtr everyone;
  OwnedEvent marker;  ///< For recording on the legacy stream. Nothing waits for it.
  std::atomic<std::uint64_t> growths_seen{0};
  std::atomic<bool> crowded{false};  ///< The driver has little left for its own needs.
};

/// Changes whenever a stream or a context ends, and so outdates what threads have remembered.
inline std::atomic<std::uint64_t> g_hooks_epoch{1};

/// How many calls that may end a context are under way. The driver may give out its streams'
/// handles again before we have forgotten them, so meanwhile every stream is treated as bare.
inline std::atomic<unsigned> g_contexts_ending{0};

/// Set before any hook is used, since asking must not start the driver.
inline std::atomic<decltype(&cuCtxGetCurrent)> g_get_current_context{nullptr};

/// Null if its allocations are the driver's: it is no living context, or the pool cannot serve it.
/// A green context's are its primary context's.
Served* serve_context(CUcontext handle);
Served* serve_current_context();

/// A capture may forbid the driver's allocations and frees, and is then invalidated. A query of an
/// event falls under the same rules, so the driver can decide.
void obey_captures(const Served& served);

// The calls that may end a context.
CUresult destroy_context(CUresult (*real)(CUcontext), CUcontext handle);
CUresult end_primary_context(CUresult (*real)(CUdevice), CUdevice device);
CUresult destroy_green_context(CUresult (*real)(void*), void* green);

CUresult enable_peer_access(decltype(&cuCtxEnablePeerAccess) real, CUcontext owner, unsigned flags);
CUresult disable_peer_access(decltype(&cuCtxDisablePeerAccess) real, CUcontext owner);

/// Lets a device reach the default pool of another, now or when that opens.
void grant_access(int owner, int accessor);

}  // namespace millpond::detail
