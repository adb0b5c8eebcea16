// The caching allocator for one device.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "millpond/alignment.hpp"
#include "millpond/block.hpp"
#include "millpond/borrowed.hpp"
#include "millpond/context.hpp"
#include "millpond/impl/export.hpp"
#include "millpond/options.hpp"
#include "millpond/snapshot.hpp"
#include "millpond/stats.hpp"
#include "millpond/stream.hpp"

namespace millpond {

namespace detail {
struct PoolHandle;
}  // namespace detail

/// Given the size that could not be served; returns true to have it tried again.
using OutOfMemoryHandler = std::function<bool(std::size_t bytes)>;

/// Copies share one pool, and any thread may use it. When the last copy and the last buffer have
/// gone, it frees every block that is left; memory that a stream or a graph may still touch goes
/// back to the driver only after them.
class MILLPOND_API Pool {
 public:
  explicit Pool(const Context& context, const Options& options = {});

  // Copied, never moved: no Pool is ever empty.
  Pool(const Pool&) = default;
  Pool& operator=(const Pool&) = default;
  ~Pool() = default;

  /// The block is ready for work enqueued on `stream` from now on. Zero bytes give a null block.
  [[nodiscard]] Block allocate(std::size_t bytes, const Stream& stream,
                               Alignment alignment = {}) const;
  [[nodiscard]] Block allocate(std::size_t bytes, BareStream stream,
                               Alignment alignment = {}) const;
  template <typename Handle, typename = impl::IfRawStream<Handle>>
  Block allocate(std::size_t bytes, Handle raw,
                 Alignment alignment = {}) const {  // NOLINT(*-nodiscard)
    return allocate(bytes, BareStream{StreamRef{raw}.native_handle()}, alignment);  // Says why not.
  }
  /// With no stream: the block is ready for all of them. Its free names those that used it.
  [[nodiscard]] Block allocate(std::size_t bytes, Alignment alignment = {}) const;

  /// On any backing, one whole cuMemAlloc, so that legacy IPC and RDMA work on it. It is freed like
  /// any block, but not cached: it costs what cudaMalloc and cudaFree do.
  [[nodiscard]] Block allocate_shareable(std::size_t bytes, const Stream& stream) const;
  [[nodiscard]] Block allocate_shareable(std::size_t bytes, BareStream stream) const;
  template <typename Handle, typename = impl::IfRawStream<Handle>>
  Block allocate_shareable(std::size_t bytes, Handle raw) const {  // NOLINT(*-nodiscard)
    return allocate_shareable(bytes, BareStream{StreamRef{raw}.native_handle()});  // Says why not.
  }
  [[nodiscard]] Block allocate_shareable(std::size_t bytes) const;

  /// Frees without waiting. Work already enqueued on `stream`, on the allocation's stream and on
  /// recorded streams may go on using the block. Double, interior and foreign frees throw.
  void deallocate(const Block& block, const Stream& stream) const;
  void deallocate(const Block& block, BareStream stream) const;
  void deallocate(void* pointer, const Stream& stream) const;
  void deallocate(void* pointer, BareStream stream) const;
  template <typename Where, typename Handle, typename = impl::IfRawStream<Handle>>
  void deallocate(const Where& block, Handle raw) const {
    deallocate(block, BareStream{StreamRef{raw}.native_handle()});  // Says why not.
  }
  /// Frees on the allocation's stream.
  void deallocate(const Block& block) const;
  void deallocate(void* pointer) const;

  /// Declares that `stream` uses the block too, so that reuse waits until it has passed the free.
  void record_stream(const Block& block, const Stream& stream) const;
  void record_stream(void* pointer, const Stream& stream) const;
  template <typename Where, typename Handle, typename = impl::IfRawStream<Handle>>
  void record_stream(const Where& /*block*/, Handle /*raw*/) const {
    static_assert(!std::is_pointer_v<Handle>, "pass millpond::Stream::attach(context, handle)");
  }

  /// Lets other processes make a Borrowed of a live block, until it is freed. It waits for nothing,
  /// so finish the work on the block's stream before they use it. A borrower can reach all of each
  /// page that the block lies in.
  [[nodiscard]] LoanHandle lend(const Block& block) const;
  [[nodiscard]] LoanHandle lend(const void* pointer) const;

  /// Gives cached memory back to the driver until at most `keep_bytes` are held, waiting up to
  /// max_wait for streams to finish with it. Returns the device bytes released. A trim to
  /// zero also frees the host memory that regions keep for their next pause.
  std::size_t trim(std::size_t keep_bytes = 0) const;  // NOLINT(modernize-use-nodiscard)

  /// Called, with no lock held, when all else has failed. It may free, trim and read statistics.
  void set_out_of_memory_handler(OutOfMemoryHandler handler) const;

  /// Lets kernels in `peer` reach this pool's blocks, present and future.
  void enable_peer_access(const Context& peer) const;

  /// A pool whose blocks are reused only among themselves, also from one capture to the next,
  /// so all work and graphs that use it must run one after another. Its memory is pinned until it
  /// and those graphs are gone. It shares this pool's limit, statistics and handler.
  [[nodiscard]] Pool make_private() const;

  [[nodiscard]] Stats stats() const {
    Stats stats;
    read(stats);
    return stats;
  }

  /// Where the memory is, block by block. It takes time in proportion to their number.
  [[nodiscard, gnu::abi_tag("sized")]] Snapshot snapshot() const {
    return snapshot_for(sizeof(Stats));
  }
  /// Makes every peak what it is now. A log keeps the peaks of the pool's whole life.
  void reset_peaks() const;

  [[nodiscard]] Context context() const;
  /// The options in force: sizes in bytes, and the backing that was really chosen.
  [[nodiscard]] Options options() const;

  friend bool operator==(const Pool& a, const Pool& b) noexcept { return a.handle_ == b.handle_; }
  friend bool operator!=(const Pool& a, const Pool& b) noexcept { return !(a == b); }

 private:
  friend struct detail::Access;
  MILLPOND_HIDDEN explicit Pool(std::shared_ptr<const detail::PoolHandle> handle) noexcept;
  void read(Stats& stats) const;
  [[nodiscard]] Snapshot snapshot_for(std::size_t stats_size) const;

  std::shared_ptr<const detail::PoolHandle> handle_;
};

/// Sets the options of the default pools, in place of an earlier call's. Those in MILLPOND_CONF
/// take precedence, key by key. Throws once one of the pools has been used.
MILLPOND_API void install(const Options& options = {});

/// The process's pool for a device, made at first use.
[[nodiscard]] MILLPOND_API const Pool& default_pool(int device = 0);

}  // namespace millpond
