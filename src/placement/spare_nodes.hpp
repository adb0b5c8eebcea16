// Host memory set aside for the nodes of maps and sets, so that a change to several of them, or one
// that follows a driver call, cannot stop halfway.
#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <new>
#include <set>
#include <utility>

namespace millpond::detail {

/// A node comes from here only when the host refuses it.
class SpareNodes {
 public:
  static constexpr std::size_t kNodeBytes = 128;
  /// Enough to move one range from any list to any other.
  static constexpr std::size_t kForOneStep = 16;

  /// While it lives, these are this thread's.
  class Use {
   public:
    explicit Use(SpareNodes& spares) noexcept : outer_{std::exchange(current(), &spares)} {}
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { std::exchange(current(), outer_)->keep_only(8 * kForOneStep); }

   private:
    SpareNodes* outer_;
  };

  SpareNodes() = default;
  SpareNodes(const SpareNodes&) = delete;
  SpareNodes& operator=(const SpareNodes&) = delete;
  ~SpareNodes() { keep_only(0); }

  /// Either throws, or this thread's next `count` nodes cannot fail.
  static void reserve(std::size_t count = kForOneStep) {
    for (SpareNodes* spares = current(); spares != nullptr && spares->count_ < count;) {
      spares->first_ = new (operator new(kNodeBytes)) Spare{spares->first_};
      ++spares->count_;
    }
  }

  static void* allocate(std::size_t bytes) {
    if (void* memory = operator new(bytes, std::nothrow)) return memory;
    if (current() == nullptr || current()->count_ == 0) throw std::bad_alloc{};
    return current()->take();
  }

 private:
  struct Spare {
    Spare* next;
  };

  static SpareNodes*& current() noexcept {
    thread_local SpareNodes* spares = nullptr;
    return spares;
  }

  void* take() noexcept {
    --count_;
    return std::exchange(first_, first_->next);
  }

  void keep_only(std::size_t count) noexcept {
    while (count_ > count) operator delete(take());
  }

  Spare* first_ = nullptr;
  std::size_t count_ = 0;
};

/// For containers that allocate one node at a time.
template <typename T>
struct NodeAllocator {
  using value_type = T;

  NodeAllocator() = default;
  template <typename Other>
  NodeAllocator(const NodeAllocator<Other>& /*other*/) noexcept {}  // NOLINT(*-explicit-*)

  T* allocate(std::size_t /*one*/) {
    static_assert(sizeof(T) <= SpareNodes::kNodeBytes);
    return static_cast<T*>(SpareNodes::allocate(sizeof(T)));
  }
  void deallocate(T* node, std::size_t /*one*/) noexcept { operator delete(node); }

  friend bool operator==(NodeAllocator /*a*/, NodeAllocator /*b*/) noexcept { return true; }
};

template <typename T>
using NodeList = std::list<T, NodeAllocator<T>>;
template <typename Key>
using NodeSet = std::set<Key, std::less<>, NodeAllocator<Key>>;
template <typename Key, typename Value>
using NodeMap = std::map<Key, Value, std::less<>, NodeAllocator<std::pair<const Key, Value>>>;
template <typename Key, typename Value>
using NodeMultimap =
    std::multimap<Key, Value, std::less<>, NodeAllocator<std::pair<const Key, Value>>>;

}  // namespace millpond::detail
