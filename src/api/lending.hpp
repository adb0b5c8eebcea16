// Borrowing as the interfaces do it.
#pragma once

#include "sharing/borrowing.hpp"

namespace millpond::detail {

/// The devices that can reach the context's default pool get access to the block too.
BorrowingPtr borrow_in(const ContextPtr& context, const LoanHandle& handle);
/// For when more of them can: it gives those access to what was borrowed before.
void open_borrowed_to_peers(int device);

}  // namespace millpond::detail
