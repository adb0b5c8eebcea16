// The caching allocator for page-locked host memory.
#pragma once

#include <cstddef>
#include <memory>

#include "millpond/alignment.hpp"
#include "millpond/context.hpp"
#include "millpond/host_stats.hpp"
#include "millpond/impl/export.hpp"
#include "millpond/options.hpp"
#include "millpond/stream.hpp"

namespace millpond {

namespace detail {
class HostHandle;
}  // namespace detail

/// Its memory is page-locked for every context and device. The CPU is on no stream, so a freed
/// block serves nobody until all the streams that are known to use it have passed the free.
///
/// Copies share one pool, and any thread may use it. When the last copy and the last buffer have
/// gone, it frees every block that is left. The child of a fork does not have its memory.
class MILLPOND_API HostPool {
 public:
  /// On the NUMA node of the context's device. It reads host_limit, max_wait and release_after.
  explicit HostPool(const Context& context, const Options& options = {});

  // Copied, never moved: no HostPool is ever empty.
  HostPool(const HostPool&) = default;
  HostPool& operator=(const HostPool&) = default;
  ~HostPool() = default;

  /// Ready for the CPU and for every stream. Zero bytes give null.
  [[nodiscard]] void* allocate(std::size_t bytes, Alignment alignment = {}) const;

  /// Frees without waiting. Work already enqueued on `stream` and on recorded streams may go on
  /// using the block. Double, interior and foreign frees throw.
  void deallocate(void* pointer, StreamRef stream) const;
  /// For a block that only recorded streams may still be using.
  void deallocate(void* pointer) const;

  /// Declares that `stream` uses the block that `pointer` lies in: until the free if it is
  /// attached, and in the work that it has so far if it is bare. In a capture, the graph keeps the
  /// block out of use. The transfers of buffers and views declare this themselves.
  void record_stream(const void* pointer, StreamRef stream) const;

  /// Unlocks idle memory until at most `keep_bytes` are held, waiting up to max_wait for streams
  /// and for the driver. Returns the bytes released.
  std::size_t trim(std::size_t keep_bytes = 0) const;  // NOLINT(modernize-use-nodiscard)

  [[nodiscard]] HostStats stats() const {
    HostStats stats;
    read(stats);
    return stats;
  }
  /// Makes every peak what it is now. A log keeps the peaks of the pool's whole life.
  void reset_peaks() const;

  friend bool operator==(const HostPool& a, const HostPool& b) noexcept {
    return a.handle_ == b.handle_;
  }
  friend bool operator!=(const HostPool& a, const HostPool& b) noexcept { return !(a == b); }

 private:
  friend class detail::HostHandle;
  MILLPOND_HIDDEN explicit HostPool(std::shared_ptr<detail::HostHandle> handle) noexcept;
  void read(HostStats& stats) const;

  std::shared_ptr<detail::HostHandle> handle_;
};

/// The process's host pool, with the options of the default pools. A block lies on the NUMA node of
/// the device that is current when it is allocated.
[[nodiscard]] MILLPOND_API const HostPool& default_host_pool();

}  // namespace millpond
