// The pool's side of lending a block to another process.
#pragma once

#include "pool/pool_core.hpp"

namespace millpond::detail {

/// The cuMemAlloc that a block has to itself.
struct WholeAllocation {
  CUipcMemHandle handle{};
  Bytes offset = 0;  ///< Of the block, which its alignment may put past the start.
};

/// A live block that can be lent.
struct Lendable {
  CachePtr home;
  BlockRef block;
  std::optional<WholeAllocation> whole;
};

/// Throws, and says why, unless the block is live and other processes could map it.
Lendable lendable(PoolCore& pool, const BlockRef& block);

/// While it lives the block's pages stay where they are, and the block is not reused even if it is
/// freed. It keeps no pool open: one that closes lingers until its loans have ended.
class Loan {
 public:
  /// Throws if the block has been freed. Hold no lock or turn.
  Loan(PoolCore& pool, const BlockRef& block);

  /// The borrower has finished. If a loan ends without this, its block is forsaken.
  void mark_returned() const noexcept { *was_returned_ = true; }

  [[nodiscard]] Range bytes() const noexcept { return bytes_; }
  /// None if the block is one cuMemAlloc.
  [[nodiscard]] const std::vector<HeldPage>& pages() const noexcept { return pages_; }

 private:
  std::shared_ptr<std::atomic<bool>> was_returned_ = std::make_shared<std::atomic<bool>>(false);
  // Destroyed from the last: the pool may release the pages once the scope has ended.
  ScopePtr scope_;
  std::vector<HeldPage> pages_;
  Range bytes_;
};

/// Frees a paused cache's forsaken blocks that lie wholly on absent pages. All that their borrowers
/// can reach has left the pool. Needs the pool's lock, and takes the cache's.
void free_absent_forsaken(StreamCache& cache) noexcept;

}  // namespace millpond::detail
