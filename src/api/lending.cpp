// The public Borrowed, and Pool::lend.
#include "api/lending.hpp"

#include "api/defaults.hpp"
#include "sharing/lender.hpp"

namespace millpond {

using detail::Access;

namespace {

std::vector<detail::ContextPtr> peers_of(int device) {
  const Pool* pool = detail::find_default_pool(device);
  if (pool == nullptr) return {};
  return Access::inside(*pool).core->binding().peers();
}

}  // namespace

detail::BorrowingPtr detail::borrow_in(const ContextPtr& context, const LoanHandle& handle) {
  require_alive(*context);
  BorrowingPtr borrowing = Borrowing::open(handle, context);
  // Only now, so that a peer that is being added is either listed or finds this one.
  borrowing->open_to(peers_of(context->device()));
  return borrowing;
}

void detail::open_borrowed_to_peers(int device) {
  const std::vector<ContextPtr> peers = peers_of(device);
  for (const BorrowingPtr& borrowing : Borrowing::all_on(device)) borrowing->open_to(peers);
}

LoanHandle Pool::lend(const Block& block) const {
  return detail::lend(*handle_->core, Access::ref(block));
}

LoanHandle Pool::lend(const void* pointer) const {
  return detail::lend(*handle_->core, {reinterpret_cast<detail::Address>(pointer)});
}

Borrowed::Borrowed(const LoanHandle& handle, const Context& context)
    : borrowing_{detail::borrow_in(Access::inside(context), handle)} {}

void* Borrowed::data() const noexcept {
  return reinterpret_cast<void*>(device_ptr());  // NOLINT(performance-no-int-to-ptr)
}

std::uint64_t Borrowed::device_ptr() const noexcept {
  return borrowing_ ? borrowing_->block().begin : 0;
}

std::size_t Borrowed::size() const noexcept { return borrowing_ ? borrowing_->block().size() : 0; }

}  // namespace millpond
