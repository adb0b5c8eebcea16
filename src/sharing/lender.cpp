// The blocks on offer, and the owner's side of a loan.
#include "sharing/lender.hpp"

#include <sys/random.h>

#include "base/text.hpp"
#include "driver/registrations.hpp"
#include "pool/pools.hpp"
#include "sharing/endpoint.hpp"
#include "sharing/page_export.hpp"

namespace millpond::detail {
namespace {

struct OfferedBlock {
  const PoolCore* pool = nullptr;  ///< Only compared, since it may have closed.
  BlockRef block;
  std::optional<WholeAllocation> whole;
  std::shared_ptr<const Loan> until_freed;  ///< With that term, all borrowers share this one.
};

struct OfferedBlocks {
  std::mutex mutex;  // A leaf.
  std::map<Token, OfferedBlock> by_token;
};

/// A block's cache keeps this, and drops it under its lock at the free.
class Offer {
 public:
  Offer() {
    if (getentropy(tokens_.data(), sizeof tokens_) != 0)
      throw std::system_error{errno, std::generic_category(), "cannot make a token"};
  }
  Offer(const Offer&) = delete;
  Offer& operator=(const Offer&) = delete;
  ~Offer() {
    auto& offered = immortal<OfferedBlocks>();
    for (const Token& token : tokens_) {
      std::unique_lock lock{offered.mutex};
      const auto entry = offered.by_token.extract(token);
      lock.unlock();
      if (entry.empty() || !entry.mapped().until_freed) continue;
      const Range bytes = entry.mapped().until_freed->bytes();
      forget_registrations(bytes.begin, bytes.size());
    }
  }

  /// Only the first `block` for a term is kept.
  [[nodiscard]] const Token& open(LoanTerm term, const OfferedBlock& block) const {
    const Token& token = tokens_.at(static_cast<std::size_t>(term));
    auto& offered = immortal<OfferedBlocks>();
    const std::lock_guard lock{offered.mutex};
    offered.by_token.try_emplace(token, block);
    return token;
  }

 private:
  std::array<Token, 2> tokens_{};  // By term.
};

OfferedBlock offered_for(const Token& token) {
  auto& offered = immortal<OfferedBlocks>();
  const std::lock_guard lock{offered.mutex};
  const auto found = offered.by_token.find(token);
  if (found == offered.by_token.end())
    fail(ErrorCode::invalid_value, "its owner has freed the block, or never lent it");
  return found->second;
}

std::string export_pages(const std::shared_ptr<const Loan>& loan, std::size_t first,
                         Descriptors& descriptors) {
  if (!loan) fail(ErrorCode::invalid_value, "its owner has freed the block");
  const RelaxedCaptureMode relaxed;
  std::vector<std::uint64_t> sizes;
  for (; first < loan->pages().size() && sizes.size() < Message::kMostDescriptors; ++first) {
    const HeldPage& page = loan->pages()[first];
    descriptors.emplace_back(export_page(*page.memory));
    sizes.push_back(page.range.size());
  }
  return to_numbers(sizes);
}

}  // namespace

LoanHandle lend(PoolCore& pool, const BlockRef& block, LoanTerm term) {
  const Lendable found = lendable(pool, block);
  LoanAddress address;
  try {
    address.endpoint = require_endpoint();
  } catch (const std::runtime_error& error) {
    fail(ErrorCode::not_supported, "cannot lend {:#x}: {}", block.address, error.what());
  }
  OfferedBlock offered{&pool, found.block, found.whole, nullptr};
  if (term == LoanTerm::until_freed) {
    look_for_ucx();
    offered.until_freed = std::make_shared<const Loan>(pool, found.block);
    offered.until_freed->mark_returned();  // So that its end does not forsake the block.
  }
  const std::shared_ptr<void> offer =
      found.home->keep_offer(found.block, std::make_shared<Offer>());
  if (!offer) fail(ErrorCode::invalid_value, "cannot lend {:#x}: it was freed", block.address);
  address.token = static_cast<const Offer*>(offer.get())->open(term, offered);
  return address.handle();
}

std::string Lender::open(std::uint64_t number, const Token& token) {
  const OfferedBlock offered = offered_for(token);
  std::shared_ptr<const Loan> loan = offered.until_freed;
  visit_open_pools([&](PoolCore& pool) {
    if (!loan && &pool == offered.pool) loan = std::make_shared<const Loan>(pool, offered.block);
  });
  if (!loan) fail(ErrorCode::invalid_value, "its owner has closed the pool");
  loans_[number] = {loan, offered.until_freed ? nullptr : loan};
  const std::vector<HeldPage>& pages = loan->pages();
  std::vector<std::uint64_t> numbers{loan->bytes().size(), 0, pages.size(), 0};
  if (offered.whole) {
    const auto words = std::bit_cast<std::array<std::uint64_t, 8>>(offered.whole->handle);
    numbers[1] = offered.whole->offset;
    numbers.insert(numbers.end(), words.begin(), words.end());
  } else {
    numbers[1] = loan->bytes().begin - pages.front().range.begin;
    numbers[3] = pages.back().range.end - pages.front().range.begin;
  }
  return to_numbers(numbers);
}

Message Lender::answer(const Message& question, Descriptors& pages) noexcept try {
  const std::vector<std::uint64_t> numbers = numbers_in(question.text);
  const auto loan = numbers.empty() ? loans_.end() : loans_.find(numbers[0]);
  const bool is_open = loan != loans_.end();
  if (question.kind == Message::Kind::borrow && numbers.size() == 3 && !is_open)
    return {Message::Kind::done, open(numbers[0], {numbers[1], numbers[2]})};
  if (question.kind == Message::Kind::pages && numbers.size() == 2 && is_open)
    return {Message::Kind::done, export_pages(loan->second.loan.lock(), numbers[1], pages)};
  if (question.kind != Message::Kind::give_back || numbers.size() != 1 || !is_open)
    return {Message::Kind::refused, "the question is malformed, or about no loan"};
  if (loan->second.kept) loan->second.kept->mark_returned();
  loans_.erase(loan);
  return {Message::Kind::done, {}};
} catch (const std::bad_alloc&) {
  pages.clear();
  return {Message::Kind::refused, "out of memory"};  // Short enough to need none.
} catch (const std::exception& error) {
  pages.clear();
  return {Message::Kind::refused, error.what()};
}

}  // namespace millpond::detail
