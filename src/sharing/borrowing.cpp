// Mapping a lent block, and giving it back.
#include "sharing/borrowing.hpp"

#include <algorithm>
#include <map>

#include "base/messages.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "driver/capture.hpp"
#include "driver/context_use.hpp"
#include "driver/device.hpp"
#include "streams/wait.hpp"

namespace millpond::detail {
namespace {

struct Borrowings {
  using Key = std::pair<LoanHandle, std::uint64_t>;  ///< With the id of the context.

  std::mutex mutex;  // A leaf, so no Borrowing may end under it.
  std::map<Key, std::weak_ptr<const Borrowing>> by_handle;
  std::map<Address, std::pair<Address, std::weak_ptr<const Borrowing>>> by_end;  // With its start.
  std::multimap<Address, BorrowingPtr> kept;
};

std::atomic<bool> g_has_borrowed{false};

void require_sound(bool condition) {
  if (!condition)
    fail(ErrorCode::invalid_value, "cannot borrow the block: its owner's answer is malformed");
}

}  // namespace

Borrowing::Borrowing(const ContextPtr& context) : context_{context}, users_{context} {
  static std::atomic<std::uint64_t> count{0};
  id_ = ++count;
}

BorrowingPtr Borrowing::open(const LoanHandle& handle, const ContextPtr& context) {
  require_original_process();
  const WithoutHostLock unlocked;
  const Borrowings::Key key{handle, context->whole().id()};
  auto& all = immortal<Borrowings>();
  std::unique_lock lock{all.mutex};
  if (const auto known = all.by_handle.find(key); known != all.by_handle.end()) {
    if (BorrowingPtr open = known->second.lock()) return open;
  }
  lock.unlock();

  const auto end = [key, &all](const Borrowing* ending) {
    if (in_forked_child()) return;
    {
      const std::lock_guard erasing{all.mutex};
      const auto entry = all.by_handle.find(key);
      if (entry != all.by_handle.end() && entry->second.expired()) all.by_handle.erase(entry);
      if (ending->addresses_) all.by_end.erase(ending->addresses_->end());
    }
    delete ending;
  };
  const std::shared_ptr<Borrowing> made{new Borrowing{whole_of(context)}, end};
  const RelaxedCaptureMode relaxed;
  if (const std::optional<LoanAddress> address = LoanAddress::in(handle)) {
    made->borrow(*address);
  } else {
    made->open_whole(std::bit_cast<CUipcMemHandle>(handle));
  }

  const std::lock_guard adding{all.mutex};
  if (BorrowingPtr first = all.by_handle[key].lock()) return first;  // Another thread's.
  if (made->addresses_) all.by_end[made->addresses_->end()] = {made->addresses_->begin(), made};
  all.by_handle[key] = made;
  g_has_borrowed = true;
  return made;
}

void Borrowing::borrow(const LoanAddress& address) {
  owner_ = OwnerLink::to(address.endpoint);
  const std::lock_guard lock{owner_->mutex()};
  number_ = owner_->begin_loan();
  owner_->ask(Message::Kind::borrow, {number_, address.token[0], address.token[1]});
  // Asked now, to spare a round trip. If the block turns out to have no pages, nobody reads that.
  owner_->ask(Message::Kind::pages, {number_, 0});
  const std::vector<std::uint64_t> answer = owner_->hear();
  std::array<std::uint64_t, 8> whole{};
  require_sound(answer.size() == 4 || answer.size() == 4 + whole.size());
  const auto [size, offset, count, bytes] = std::array{answer[0], answer[1], answer[2], answer[3]};
  if (answer.size() != 4) {
    std::copy(answer.begin() + 4, answer.end(), whole.begin());
    open_whole(std::bit_cast<CUipcMemHandle>(whole));
    require_sound(offset < block_.size() && size <= block_.size() - offset);
    block_ = {whole_ + offset, whole_ + offset + size};
    return;
  }
  require_sound(size != 0 && offset < bytes && size <= bytes - offset);
  map_pages(count, bytes);
  block_ = {addresses_->begin() + offset, addresses_->begin() + offset + size};
}

void Borrowing::map_pages(std::size_t count, Bytes bytes) {
  addresses_ = Reservation::make(bytes);
  if (!addresses_) throw OutOfMemory{"cannot borrow the block: there are no addresses for it"};
  Address next = addresses_->begin();
  while (pages_.size() < count) {
    Descriptors batch;
    const std::vector<std::uint64_t> sizes = owner_->hear(&batch);
    require_sound(!sizes.empty());
    if (batch.size() != sizes.size()) {
      fail(ErrorCode::invalid_value,
           "cannot borrow the block: this process has too many open files to take its pages");
    }
    // The owner exports the next batch while this one is mapped.
    if (const std::size_t done = pages_.size() + sizes.size(); done < count)
      owner_->ask(Message::Kind::pages, {number_, done});
    for (const Bytes size : sizes) {
      require_sound(size <= addresses_->end() - next);
      pages_.emplace_back(next, std::make_shared<PhysicalMemory>(size, batch.front().unchecked()));
      batch.pop_front();
      next += size;
    }
  }
  require_sound(next == addresses_->end());
  const CUmemAccessDesc own = read_write_for(context().device());
  check(api().cuMemSetAccess(addresses_->begin(), bytes, &own, 1), "cuMemSetAccess");
}

void Borrowing::open_to(const std::vector<ContextPtr>& peers) const {
  const RelaxedCaptureMode relaxed;
  const std::lock_guard lock{mutex_};
  users_.reserve(users_.size() + peers.size());
  for (const ContextPtr& peer : peers) {
    if (std::ranges::count(users_, peer) != 0) continue;
    const CUmemAccessDesc access = read_write_for(peer->device());
    // The driver itself opens a whole allocation to the peers.
    if (whole_ != 0 ||
        api().cuMemSetAccess(addresses_->begin(), addresses_->size(), &access, 1) == CUDA_SUCCESS)
      users_.push_back(peer);
  }
}

void Borrowing::open_whole(const CUipcMemHandle& handle) {
  const ContextScope scope{context().handle()};
  CUdeviceptr start = 0;
  const CUresult status =
      api().cuIpcOpenMemHandle(&start, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  if (status == CUDA_ERROR_INVALID_VALUE)
    fail(ErrorCode::invalid_value, "cannot borrow the block: the handle names none that exists");
  check(status, "cuIpcOpenMemHandle");
  whole_ = start;
  block_ = {start, start};
  std::size_t size = 0;
  check(api().cuMemGetAddressRange(nullptr, &size, start), "cuMemGetAddressRange");
  block_.end += size;
}

Borrowing::~Borrowing() {
  const RelaxedCaptureMode relaxed;
  bool is_finished = true;
  for (const ContextPtr& user : users_) try {
      if (block_.begin != 0 && !user->gone()) wait_for_context(*user);
    } catch (const std::exception& error) {
      // Its work may be running yet. Saying nothing to the owner keeps the bytes from being reused.
      warn_noexcept("could not wait for the work on a borrowed block", error);
      is_finished = false;
    }
  if (const ContextUse use{context()}; use && whole_ != 0) try {
      const ContextScope scope{context().handle()};
      check(api().cuIpcCloseMemHandle(whole_), "cuIpcCloseMemHandle");
    } catch (const std::exception&) {
      is_finished = false;
    }
  pages_.clear();
  if (number_ == 0 || !is_finished) return;
  const std::lock_guard lock{owner_->mutex()};
  owner_->give_back(number_);
}

std::vector<BorrowingPtr> Borrowing::all_on(int device) {
  auto& all = immortal<Borrowings>();
  std::vector<BorrowingPtr> found;  // Any that end do so after the lock.
  {
    const std::lock_guard lock{all.mutex};
    found.reserve(all.by_handle.size());
    for (const auto& [key, borrowing] : all.by_handle) found.push_back(borrowing.lock());
  }
  std::erase_if(found,
                [&](const auto& each) { return !each || each->context().device() != device; });
  return found;
}

BorrowingPtr Borrowing::around(Address address) {
  if (!g_has_borrowed.load(std::memory_order_relaxed)) return nullptr;
  auto& all = immortal<Borrowings>();
  const std::lock_guard lock{all.mutex};
  const auto found = all.by_end.upper_bound(address);
  const bool is_inside = found != all.by_end.end() && found->second.first <= address;
  return is_inside ? found->second.second.lock() : nullptr;
}

void Borrowing::keep(const BorrowingPtr& borrowing) {
  auto& all = immortal<Borrowings>();
  const std::lock_guard lock{all.mutex};
  all.kept.emplace(borrowing->block_.begin, borrowing);
}

bool Borrowing::close(Address address) {
  auto& all = immortal<Borrowings>();
  decltype(all.kept)::node_type closed;  // It ends after the lock.
  const std::lock_guard lock{all.mutex};
  closed = all.kept.extract(address);
  return !closed.empty();
}

void Borrowing::close_those_of_ended_contexts() {
  auto& all = immortal<Borrowings>();
  decltype(all.kept) closed;  // They end after the lock.
  const std::lock_guard lock{all.mutex};
  for (auto next = all.kept.begin(); next != all.kept.end();) {
    const auto entry = next++;
    if (entry->second->context().was_seen_gone()) closed.insert(all.kept.extract(entry));
  }
}

}  // namespace millpond::detail
