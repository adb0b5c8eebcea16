// What the Python package needs of the library beyond its public interface. The PyTorch adapter is
// compiled on the user's machine, so this includes public headers alone.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "millpond/region.hpp"

namespace millpond::detail {
class Timeline;
}  // namespace millpond::detail

// These symbols carry the exact release as their version, so a mismatched pair does not load.
#pragma GCC visibility push(default)
namespace millpond::detail::bridge {

/// In the child of a fork no lock may be taken, and there is nothing to free.
[[nodiscard]] bool is_forked_child() noexcept;

inline constexpr int kMostDevices = 64;

/// Goes where the library's own warnings do. Hold no lock.
void warn(std::string_view message);

/// Throws if MILLPOND_CONF does not parse.
void check_environment();
/// Turns the option on for the default pools that open from now on, unless theirs say otherwise.
void have_neighbours();
/// Null unless it has been used. Opening it would start a context.
[[nodiscard]] const Pool* open_default_pool(int device) noexcept;
/// The current context's, or else the first with an open default pool, or else 0.
[[nodiscard]] int usual_device();
/// The default pool, for a library that does not say when it enables peer access: each device that
/// is asked for here can reach the others'.
[[nodiscard]] const Pool& pool_shared_with_peers(int device);

/// Makes the pool's context current, if none is. cudaMalloc does so, and programs allocate a tensor
/// for that before they call the driver.
void give_thread_a_context(const Pool& pool) noexcept;

/// What a library gets from cudaMalloc, and has come to rely on.
[[nodiscard]] Alignment usual_alignment(const Pool& pool) noexcept;

/// The limit in force, or the device's memory if that is less.
[[nodiscard]] std::size_t most_held(const Pool& pool) noexcept;
/// The same with no regard to a cap.
[[nodiscard]] std::size_t total_memory(const Pool& pool) noexcept;
/// For a framework that reports the default pool's cached bytes as its reserve. From now on the
/// preload leaves them out of what is free.
void count_cached_as_reserved(int device);
/// Lowers the limit, or raises it as far as the options have it.
void set_cap(const Pool& pool, std::size_t bytes);
/// Like Pool::trim, but keeps the host memory for the next pause: programs call this at each step.
std::size_t empty_cache(const Pool& pool);
/// Releases up to about so much of what is idle now.
void release_without_waiting(const Pool& pool, std::size_t bytes);

// Streams.

/// Like Stream::attach, but only the null handle need be of `context`. What is freed on it serves
/// it at once, but leaves it only after every stream that was attached in this way has passed the
/// free; PyTorch's and CuPy's users count on that.
[[nodiscard]] Stream attach_in_group(const Context& context, CUstream_st* handle);
/// The same, kept for good: for a handle that is never destroyed.
[[nodiscard]] const Stream& keep_in_group(const Context& context, CUstream_st* handle);
/// Null unless keep_in_group was given the handle.
[[nodiscard]] const Stream* find_kept(CUstream_st* handle);
/// False if its context was reset or destroyed.
[[nodiscard]] bool is_alive(const Stream& stream) noexcept;
/// It cannot be fenced then, and so must not be detached.
[[nodiscard]] bool is_capturing(const Stream& stream);
/// Reuse waits for this stream alone, even if it is in the group.
void record_stream(const Pool& pool, const Block& block, const Stream& stream);
/// Reuse waits for the next call with that handle, or for the whole context.
void record_stream(const Pool& pool, const Block& block, BareStream stream);

/// `release` lets go of the interpreter's lock before a wait; if it returns null, it had none.
void set_host_lock(void* (*release)(), void (*restore)(void* released));

// The null handle. It names the legacy stream, unless another context of the device, such as a
// green one, is current on the calling thread: then it names that context's default stream, and the
// two are unordered. Only such a thread can fence that stream, so it stays bare; as a member it
// would hold up its whole group.

/// Whether `legacy` is not what the null handle names on this thread.
[[nodiscard]] bool is_replaced(const Stream& legacy);
/// Like Pool::allocate and as quick, but returns a null block if `stream` is replaced.
[[nodiscard]] Block allocate_unless_replaced(const Pool& pool, std::size_t bytes,
                                             const Stream& stream, Alignment alignment);
/// For a block that was allocated with the null handle. Programs take that handle for one stream,
/// so reuse waits both for the stream that it named then and for the one that it names now.
void deallocate_on_null_handle(const Pool& pool, const Block& block, const Stream& legacy,
                               bool was_replaced);

// Other processes.

struct Lent {
  LoanHandle handle{};
  std::size_t offset = 0;  ///< Of the address that was given, in its block.
};

/// Lends the block that holds the address. Empty if the address is no pool's. For legacy IPC, a
/// block that is one cuMemAlloc gives the driver's handle, which opens without millpond.
[[nodiscard]] std::optional<Lent> lend_around(std::uint64_t address, bool for_legacy_ipc);
/// False for a handle of the driver's.
[[nodiscard]] bool is_loan(const LoanHandle& handle) noexcept;

// Private pools.

[[nodiscard]] Pool make_restorable(const Pool& pool);
/// Allocates a freed block of such a pool again. Throws if any of its bytes is in use.
[[nodiscard]] Block restore(const Pool& restorable, const Block& earlier);
/// While one of a group captures, none can be fenced. So this comes just before.
void begin_capture(const Pool& pool);
/// Lets it reuse what its captures used on several streams. None of them may be open.
void end_captures(const Pool& restorable);
/// What a Segment calls it. 0 is no private pool.
[[nodiscard]] std::uint64_t scope_of(const Pool& pool) noexcept;
/// Says that its graphs will not be launched again. A trim to zero, or an allocation with no room,
/// then waits for the device and ends it, even if they live.
void note_released(const Pool& private_pool);
/// Does that now.
void end_released_pools(const Pool& parent);

// Regions, by name. A null name is no region.

[[nodiscard]] RegionEntry* begin_stay(const char* name, std::optional<Contents> contents);
/// Only on the thread that began it.
void move_stay(RegionEntry& stay, const char* name);
/// On any thread, in any order.
void end_stay(RegionEntry& stay) noexcept;

/// No list stands for all.
using RegionNames = std::optional<std::vector<std::string>>;
void pause(const RegionNames& names, std::optional<Contents> contents);
void resume(const RegionNames& names);
[[nodiscard]] bool is_paused(const char* name);
/// Whether the address is that of a paused block.
[[nodiscard]] bool is_paused_at(std::uint64_t address);
/// Copies from such a block. Throws if it is not one, or its contents were discarded.
void read_paused(std::uint64_t address, std::span<std::byte> into);

/// False if a region has nothing to do with what this thread allocates from the pool.
[[nodiscard]] bool involves_region(const Pool& pool) noexcept;
/// Whether this thread is in no region, in a capture that has tied the pool to one.
[[nodiscard]] bool is_outside_in_capture(const Pool& pool, CUstream_st* stream);
/// Whether PyTorch is making a cuBLAS workspace or a generator's state. It reads the stack.
[[nodiscard]] bool is_pytorch_keeping();

// Readings.

struct Piece {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  std::uint64_t requested = 0;  ///< 0 if it is free.
  bool is_live = false;
};

/// Adjacent backed addresses of one stream and scope. Its pieces tile it, in order.
struct Segment {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  std::uint64_t stream = 0;
  std::uint64_t scope = 0;
  std::vector<Piece> pieces;
};

/// In address order.
[[nodiscard]] std::vector<Segment> segments(const Pool& pool);
/// Changes whenever a page is created, moved or released.
[[nodiscard]] const std::atomic<std::uint64_t>& page_changes(const Pool& pool) noexcept;

/// After moving on the frees whose fences have passed.
[[nodiscard]] Stats settled_stats(const Pool& pool);

// Each looks at every block.
[[nodiscard]] std::size_t stranded_bytes(const Pool& pool);
[[nodiscard]] std::size_t largest_request(const Pool& pool);

// Tags.

/// Each sets this thread's tag, and returns the one before.
std::uint32_t set_tag(std::string_view name);
std::uint32_t set_tag(std::uint32_t tag) noexcept;
/// Offers this thread's present tag to threads that work on its behalf.
void share_tag() noexcept;
[[nodiscard]] std::uint32_t shared_tag() noexcept;

// Sites.

[[nodiscard]] bool has_sites(const Pool& pool) noexcept;
/// Says whether this thread's allocations may wait for the interpreter's lock, to read its stack.
/// Returns what was said before.
bool allow_host_lock(bool allowed) noexcept;
[[nodiscard]] bool may_take_host_lock() noexcept;
/// Whether this is one of the threads on which PyTorch runs backward passes.
[[nodiscard]] bool is_autograd_thread() noexcept;
/// A snapshot with no list of blocks, after settled_stats; and its text.
[[nodiscard]] std::shared_ptr<const Reading> settled_reading(const Pool& pool, std::string& tables);

// Blocks for a library that has no streams, and may have used them on any.

struct StreamlessBlock {
  Block block;
  std::shared_ptr<Timeline> everyone;
};

/// If `may_wait` and many such frees have queued up, it first waits for the device.
[[nodiscard]] StreamlessBlock allocate_streamless(const Pool& pool, std::size_t bytes,
                                                  bool may_wait);
/// Never waits.
void deallocate(const Pool& pool, const StreamlessBlock& block);

}  // namespace millpond::detail::bridge
#pragma GCC visibility pop
