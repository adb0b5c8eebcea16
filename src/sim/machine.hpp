// The whole simulated machine, under one lock, and the way into it.
#pragma once

#include <cuda.h>

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "sim/control.hpp"
#include "sim/handles.hpp"
#include "sim/host_memory.hpp"
#include "sim/memory.hpp"
#include "sim/scheduler.hpp"

namespace millpond::sim {

inline constexpr int kMostCreatedContexts = 8;

struct Stream;
using StreamPtr = std::shared_ptr<Stream>;

/// Its address is its handle. A primary context's stays the same through a reset, and a destroyed
/// one's goes to the next that is created.
struct Context {
  int device = 0;
  int retains = 0;
  std::uint64_t id = 0;  ///< 0 while inactive.
  AccessMask access;     ///< Of what cuMemAlloc gives.
  StreamPtr legacy;
  std::map<std::uint64_t, StreamPtr> per_thread;
  std::set<std::uint64_t> blocking;  ///< The ids of the streams that order with the legacy one.
  Context* primary = nullptr;  ///< Set for a green context, all of whose streams are non-blocking.
  unsigned flags = 0;          ///< They change nothing.

  /// Where memory and events belong.
  Context& whole() { return primary != nullptr ? *primary : *this; }
};

struct UserObject {
  void* pointer = nullptr;
  CUhostFn destroy = nullptr;
  std::vector<Clock> launches;  ///< Its destruction tells the host that these have ended.
};

struct Graph {
  std::vector<Work> work;  ///< In the order of capture, which is a valid one.
  std::vector<std::shared_ptr<UserObject>> objects;
};

struct Capture {
  std::uint64_t id = 0;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread;
  CUgraph graph = nullptr;
  bool invalidated = false;
  bool ended = false;
  std::vector<Stream*> streams;  ///< The first began it.
};

struct Stream {
  Context* context = nullptr;  ///< Null once its green context is gone.
  std::uint64_t id = 0;
  std::shared_ptr<Capture> capture;
  int priority = 0;  ///< Only reported.

  [[nodiscard]] bool is_legacy() const {
    return this == context->legacy.get() && context->primary == nullptr;
  }
};

struct Event {
  Context* context = nullptr;
  Clock clock;
  std::shared_ptr<Capture> capture;  ///< The one that it was last recorded in.
};

struct Machine {
  std::mutex mutex;
  std::atomic<bool> hooked{false};
  std::shared_ptr<const Hook> hook;
  Setup setup;
  std::vector<std::string> violations;
  bool initialised = false;
  Tick now = 0;
  std::uint64_t last_id = 0;

  Memory memory;
  Scheduler scheduler;
  std::array<Context, kMostDevices + kMostCreatedContexts> contexts;  ///< The primary ones first.
  std::vector<std::shared_ptr<Capture>> captures;
  std::vector<std::unique_ptr<UserObject>> unowned_objects;
  HostMemory host_memory;
  std::array<CUmemoryPool, kMostDevices> default_pools{};
  std::array<CUmemoryPool, kMostDevices> chosen_pools{};  ///< Null where the default is current.
  Handles<CUstream, Stream> streams{"stream"};
  Handles<CUevent, Event> events{"event"};
  Handles<CUgraph, Graph> graphs{"graph"};
  Handles<CUgraphExec, Graph> executables{"executable graph"};
  Handles<CUuserObject, UserObject> user_objects{"user object"};
  Handles<CUmemoryPool, MemoryPool> memory_pools{"memory pool"};
  Handles<CUmemGenericAllocationHandle, Physical> physicals{"memory handle"};

  // machine.cpp
  Context& device(int ordinal);
  Context& context(CUcontext handle);
  Context& current();
  StreamPtr make_stream(Context& context, bool blocking);
  void close_stream(Stream& stream);
  Stream& stream(CUstream handle);
  /// Enqueues it, or adds it to the stream's capture.
  void submit(Stream& stream, Work work);
  /// Applies the legacy stream's implicit order to the stream's next operation.
  void order_implicitly(const Stream& stream);
  /// Lets go of the lock while it waits.
  void wait(const Clock& clock);

  // context_calls.cpp
  Context& spare_context();
  void start_context(Context& context);
  void retain_primary(Context& context);
  void release_primary(Context& context);
  /// All its work so far. A primary context's includes that of its green ones.
  [[nodiscard]] Clock clock_of(const Context& context) const;

  // capture.cpp
  /// Under the lock, so a destructor that calls the driver hangs, as it may on a real one.
  void destroy_unowned_objects();
  [[nodiscard]] Capture* blocking_capture(const Context& context) const;
  /// For calls that the thread's capture mode may forbid.
  void check_unsafe_call();
  /// For calls that conflict with a capture on the stream in every mode.
  void check_not_capturing(const Stream& stream) const;
};

struct ThreadState {
  std::array<Context*, 16> contexts{};
  std::size_t depth = 0;
  std::uint64_t number = 0;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  unsigned calls = 0;  ///< Those that it is in.
};

Machine& machine();
ThreadState& this_thread();
/// As the real driver does in cuInit, it makes the pthread key that ends threads' default streams.
void watch_thread_ends();
CUresult run_hook(const char* call);

enum class Fallible : bool { no, yes };

/// Every entry point is one of these.
template <typename Body>
CUresult enter(const char* call, Body body, Fallible fallible = Fallible::yes) {
  const std::unique_ptr<unsigned, void (*)(unsigned*)> inside{&++this_thread().calls,
                                                              [](unsigned* calls) { --*calls; }};
  Machine& m = machine();
  const CUresult injected = m.hooked ? run_hook(call) : CUDA_SUCCESS;
  if (injected != CUDA_SUCCESS && fallible == Fallible::yes) return injected;
  const std::lock_guard lock{m.mutex};
  CUresult status = CUDA_SUCCESS;
  try {
    require(m.initialised, CUDA_ERROR_NOT_INITIALIZED);
    m.scheduler.run(++m.now);
    body(m);
  } catch (const Refusal& refusal) {
    status = refusal.status;
  }
  if (!m.unowned_objects.empty()) m.destroy_unowned_objects();
  return status;
}

}  // namespace millpond::sim
