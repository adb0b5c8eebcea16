// All the caches of a pool: found without the pool's lock, and opened and closed under it.
#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "cache/stream_cache.hpp"

namespace millpond::detail {

/// The first kLasting caches are reused but never destroyed, so a hit finds one with no lock and no
/// reference count. Any further ones are found under a mutex, and destroyed when they close, so
/// that a burst of streams leaves nothing behind.
class alignas(128) CacheDirectory {
 public:
  static constexpr Index kLasting = 1024;

  CacheDirectory(Carving carving, TraceSink trace, Debug debug, bool has_sites)
      : commons_{carving, std::move(trace), debug, has_sites} {}

  /// Probably the key's cache; null does not mean that there is none.
  [[nodiscard]] StreamCache* hint(CacheKey key) const noexcept {
    const std::uint64_t tag = tag_of(key);
    for (std::size_t way = 0; way < kWays; ++way) {
      const Hint& hint = hints_[(tag + way) % kHints];
      if (hint.tag.load(std::memory_order_relaxed) == tag) [[likely]] {
        return hint.cache.load(std::memory_order_acquire);
      }
    }
    return nullptr;
  }

  /// Null unless that is one of the lasting caches.
  [[nodiscard]] StreamCache* lasting(Index index) const noexcept {
    return index < kLasting ? lasting_[index].load(std::memory_order_acquire) : nullptr;
  }

  /// Null if there is none.
  [[nodiscard]] CachePtr at(Index index) const noexcept {
    // A pointer that owns nothing has no count to keep.
    return index < kLasting ? CachePtr{CachePtr{}, lasting(index)} : further(index);
  }
  [[nodiscard]] CachePtr find(CacheKey key) noexcept;

  CacheCommons& commons() noexcept { return commons_; }

  // The rest needs the pool's lock.

  /// The key has no cache yet.
  CachePtr open(CacheKey key, const TimelinePtr& timeline, const ScopePtr& scope);
  /// If that succeeds the cache may be destroyed.
  bool try_close(StreamCache& cache) noexcept;
  /// The key is free for a new cache, and the old one stays open.
  StreamCache::UsersByRecord abandon(StreamCache& cache);

  [[nodiscard]] const Line<StreamCache>& all() const noexcept { return open_; }
  /// The requests of the caches that have closed.
  [[nodiscard]] const Histogram& earlier_sizes() const noexcept { return earlier_sizes_; }

 private:
  static constexpr std::size_t kHints = 1024;
  static constexpr std::size_t kWays = 4;

  struct Hint {
    std::atomic<std::uint64_t> tag{0};
    std::atomic<StreamCache*> cache{nullptr};
  };

  /// Stream ids count up, so their low bits spread well as they are.
  static constexpr std::uint64_t tag_of(CacheKey key) noexcept {
    return key.stream + 1 + key.scope * 0x9e3779b97f4a7c15U;
  }

  [[nodiscard]] CachePtr further(Index index) const noexcept;
  CachePtr closed_cache();
  void set_hint(CacheKey key, StreamCache& cache) noexcept;
  void forget(CacheKey key) noexcept;

  // Read on every hit, and written only when a cache opens or closes.
  std::array<Hint, kHints> hints_;
  std::array<std::atomic<StreamCache*>, kLasting> lasting_{};

  CacheCommons commons_;
  Line<StreamCache> open_;
  Line<StreamCache> closed_;  // Lasting ones.
  Index next_index_ = 0;
  Histogram earlier_sizes_;

  mutable std::mutex mutex_;  // A leaf. It guards these, and changes to the hints.
  std::map<Index, CachePtr> by_index_;
  std::map<CacheKey, CachePtr> by_key_;
  std::size_t evictions_ = 0;
};

}  // namespace millpond::detail
