// Where a pool's memory was at one instant: by stream, tier and tag, and block by block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>

#include "millpond/impl/export.hpp"
#include "millpond/stats.hpp"

namespace millpond {

namespace detail {
struct Reading;
}  // namespace detail

/// One stream's, tier's or tag's part of the statistics. Its name lasts as long as the snapshot.
struct Share {
  std::string_view name;
  std::uint64_t blocks = 0;  ///< Live ones.
  std::uint64_t live_bytes = 0;
  std::uint64_t wasted_bytes = 0;
  std::uint64_t pending_bytes = 0;
  std::uint64_t cached_bytes = 0;
  std::uint64_t pinned_bytes = 0;
  std::uint64_t peak_live_bytes = 0;

  [[nodiscard]] std::uint64_t held_bytes() const noexcept {
    return live_bytes + wasted_bytes + pending_bytes + cached_bytes + pinned_bytes;
  }
};

enum class BlockState : std::uint8_t {
  live,
  leased,   ///< Live, in a DeviceBytes.
  pending,  ///< Freed, and waiting for another stream.
  pinned,   ///< Freed, and waiting for a graph to go.
};

/// The first six mean what they do in Block. The names last as long as the snapshot.
struct BlockInfo {
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint64_t wasted_bytes = 0;
  std::uint64_t offset = 0;
  std::uint64_t pool_offset = 0;
  std::uint64_t alignment = 0;
  std::string_view stream;
  std::string_view tier;
  std::string_view tag;
  BlockState state = BlockState::live;
};

/// Allocations of more than half of up_to_bytes, or of any size in the first, which is 256.
struct SizeCount {
  std::uint64_t up_to_bytes = 0;
  std::uint64_t count = 0;
};

/// A list in a snapshot. It steps by the library's size of T, so that later releases can add
/// fields.
template <typename T>
class SnapshotList {
 public:
  class Iterator {
   public:
    using iterator_category = std::forward_iterator_tag;
    using value_type = T;
    using difference_type = std::ptrdiff_t;
    using pointer = const T*;
    using reference = const T&;

    Iterator() noexcept = default;

    const T& operator*() const noexcept { return *reinterpret_cast<const T*>(at_); }
    const T* operator->() const noexcept { return &**this; }
    Iterator& operator++() noexcept { return *this = {at_ + step_, step_}; }
    Iterator operator++(int) noexcept { return {(++*this).at_ - step_, step_}; }
    friend bool operator==(Iterator a, Iterator b) noexcept { return a.at_ == b.at_; }
    friend bool operator!=(Iterator a, Iterator b) noexcept { return a.at_ != b.at_; }

   private:
    friend class SnapshotList;
    Iterator(const char* at, std::size_t step) noexcept : at_{at}, step_{step} {}

    const char* at_ = nullptr;
    std::size_t step_ = 0;
  };

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] Iterator begin() const noexcept { return at(0); }
  [[nodiscard]] Iterator end() const noexcept { return at(size_); }
  const T& operator[](std::size_t index) const noexcept { return *at(index); }

 private:
  friend class Snapshot;
  SnapshotList(const T* first, std::size_t size, std::size_t step) noexcept
      : first_{reinterpret_cast<const char*>(first)}, size_{size}, step_{step} {}

  [[nodiscard]] Iterator at(std::size_t index) const noexcept {
    return {first_ + index * step_, step_};
  }

  const char* first_;
  std::size_t size_;
  std::size_t step_;
  std::shared_ptr<const void> owner_;  // So that `for (auto& x : pool.snapshot().tags())` is safe.
};

/// Copies share one reading, and so do its lists. Each of streams(), tiers() and tags() adds up to
/// stats().
class MILLPOND_API Snapshot {
 public:
  Snapshot(const Snapshot&) = default;
  Snapshot& operator=(const Snapshot&) = default;
  ~Snapshot() = default;

  [[nodiscard]] const Stats& stats() const noexcept;
  /// The part of cached that shares a page or a segment with memory in use, and so cannot move.
  [[nodiscard]] std::uint64_t stranded_bytes() const noexcept;
  /// A request of this size would succeed, given time for the streams. A few MiB more may too.
  [[nodiscard]] std::uint64_t largest_request_bytes() const noexcept;

  /// The most live first. What no stream has is under "shared".
  [[nodiscard]] SnapshotList<Share> streams() const noexcept;
  /// "slab", "buddy" and "extent".
  [[nodiscard]] SnapshotList<Share> tiers() const noexcept;
  /// The most live first. What has no tag, as free memory has not, is under "".
  [[nodiscard]] SnapshotList<Share> tags() const noexcept;
  /// Each tag's live_bytes at the moment of peak live.
  [[nodiscard]] SnapshotList<Share> tags_at_peak() const noexcept;

  /// All allocations so far, from the smallest. Sizes that had none are left out.
  [[nodiscard]] SnapshotList<SizeCount> sizes() const noexcept;
  /// In address order.
  [[nodiscard]] SnapshotList<BlockInfo> blocks() const noexcept;

 private:
  friend struct detail::Access;
  MILLPOND_HIDDEN explicit Snapshot(std::shared_ptr<const detail::Reading> reading) noexcept;

  template <typename Items>
  MILLPOND_HIDDEN auto list(const Items& items) const noexcept;

  std::shared_ptr<const detail::Reading> reading_;
};

/// Tables of all but the blocks, for people to read.
[[nodiscard]] MILLPOND_API std::string to_string(const Snapshot& snapshot);

}  // namespace millpond
