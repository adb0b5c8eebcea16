// The blocks that this process has borrowed.
#pragma once

#include <list>
#include <mutex>

#include "driver/context.hpp"
#include "driver/virtual_memory.hpp"
#include "placement/range.hpp"
#include "sharing/loan_handle.hpp"
#include "sharing/owner_link.hpp"

namespace millpond::detail {

class Borrowing;
using BorrowingPtr = std::shared_ptr<const Borrowing>;

/// One lent block, mapped for one context.
class Borrowing {
 public:
  /// The one that the handle has in that context, if there is one.
  static BorrowingPtr open(const LoanHandle& handle, const ContextPtr& context);
  static std::vector<BorrowingPtr> all_on(int device);
  /// The one whose pages the address lies in, or null. It knows none that the driver has opened.
  static BorrowingPtr around(Address address);

  // For the interfaces that close by address. Each keep needs a close.
  static void keep(const BorrowingPtr& borrowing);
  /// False if none is kept at that address.
  static bool close(Address address);
  static void close_those_of_ended_contexts();

  Borrowing(const Borrowing&) = delete;
  Borrowing& operator=(const Borrowing&) = delete;
  /// Waits for the contexts that have access, unmaps, and only then tells the owner.
  ~Borrowing();

  /// Lets these whole contexts reach it too. One that is no peer of the owner's device goes
  /// without.
  void open_to(const std::vector<ContextPtr>& peers) const;

  [[nodiscard]] Range block() const noexcept { return block_; }
  [[nodiscard]] const DriverContext& context() const noexcept { return *context_; }
  /// Tells it from every other block that this process has had at its address.
  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }

 private:
  explicit Borrowing(const ContextPtr& context);

  void borrow(const LoanAddress& address);
  void map_pages(std::size_t count, Bytes bytes);
  void open_whole(const CUipcMemHandle& handle);

  const ContextPtr context_;
  mutable std::mutex mutex_;               // A leaf, which guards the next.
  mutable std::vector<ContextPtr> users_;  // The context and its peers.
  std::uint64_t id_;
  Range block_;
  Address whole_ = 0;  // Where the driver has opened its allocation, if it has.
  std::shared_ptr<OwnerLink> owner_;
  std::uint64_t number_ = 0;
  std::unique_ptr<Reservation> addresses_;
  std::list<Mapping> pages_;
};

}  // namespace millpond::detail
