// Finding a block from its address, and passing it between callers and buffers.
#pragma once

#include <optional>

#include "pool/device_binding.hpp"

namespace millpond::detail {

/// Hold no lock or turn.
class Ownership {
 public:
  Ownership(Store& store, const DeviceBinding& binding) noexcept
      : store_{store}, binding_{binding} {}

  /// The cache in which the block is live, or null.
  [[nodiscard]] CachePtr home_of(const BlockRef& block) const;

  struct Found {
    Address address = 0;  ///< 0 if the address is the pool's but in no live block.
    Bytes size = 0;
    std::uint64_t id = 0;   ///< Of this allocation and no other.
    bool is_whole = false;  ///< A cuMemAlloc of its own.
    TimelinePtr stream;
    bool is_on_host = false;
  };
  enum class Match : bool { start, inside };
  /// Empty if the pool's memory there went with its context. `cache` is from the AddressMap.
  [[nodiscard]] std::optional<Found> find(Address address, Index cache, Match match) const;

  /// For a block that is not live, or not the caller's. Throws, unless the block went with its
  /// context: its owner cannot know that.
  void reject(const BlockRef& block, const char* action) const;

  /// Lets anyone free a buffer's block. Until then the pool keeps `token`.
  void leak(const BlockRef& block, std::shared_ptr<void> token);

  struct Adopted {
    Block block;
    TimelinePtr stream;           ///< Null if it was allocated with none.
    std::shared_ptr<void> token;  ///< Null unless it was leaked.
  };
  /// Gives a buffer the block at `address`. Empty if none is live there; throws if a buffer has it.
  std::optional<Adopted> adopt(Address address, const KeepAlive& pool);

  /// For when the last Pool has gone.
  void keep_for_buffers(const KeepAlive& pool) noexcept;

  /// Keeps a buffer's block out of use for the graph that `stream` is capturing.
  void keep_for_capture(const BlockRef& block, CUstream stream);

 private:
  Store& store_;
  const DeviceBinding& binding_;
  bool orphaned_ = false;  // The last Pool has gone. Needs the pool's lock.
};

}  // namespace millpond::detail
