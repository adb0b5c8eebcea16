// Questions to an owner, each with a deadline.
#include "sharing/owner_link.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <map>

#include "base/process.hpp"
#include "base/text.hpp"
#include "sharing/directory.hpp"
#include "sharing/endpoint.hpp"

namespace millpond::detail {
namespace {

constexpr std::chrono::seconds kPatienceForLoan{5};
constexpr std::chrono::milliseconds kPatienceForReturn{500};
constexpr const char* kOwnerIsSilent = "its owner does not answer; is it stopped?";

struct OwnerLinks {
  std::mutex mutex;  // Before that of the own descriptors.
  std::map<std::uint64_t, std::weak_ptr<OwnerLink>> by_endpoint;
};

[[noreturn]] void fail_to_borrow(std::string_view why) {
  fail(ErrorCode::invalid_value, "cannot borrow the block: {}", without_controls(why));
}

}  // namespace

std::shared_ptr<OwnerLink> OwnerLink::to(std::uint64_t endpoint) try {
  auto& links = immortal<OwnerLinks>();
  const std::lock_guard lock{links.mutex};
  std::erase_if(links.by_endpoint, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<OwnerLink>& known = links.by_endpoint[endpoint];
  std::shared_ptr<OwnerLink> link = known.lock();
  if (link && !link->is_deaf_) return link;
  const RuntimeDirectory directory;
  auto [socket, is_jammed] = directory.connect_to(socket_name_of(endpoint));
  if (is_jammed) fail_to_borrow(kOwnerIsSilent);
  if (!socket || peer_process(socket.get()) < 0) {
    fail_to_borrow(
        text("its owner has ended, is another user, or does not listen in {}", directory.path()));
  }
  known = link = std::make_shared<OwnerLink>(std::move(socket));
  return link;
} catch (const std::system_error& error) {
  fail_to_borrow(error.what());
}

std::uint64_t OwnerLink::begin_loan() {
  while (unanswered_ != 0) next_answer(kPatienceForLoan, nullptr);
  return ++numbers_;
}

void OwnerLink::ask(Message::Kind kind, const std::vector<std::uint64_t>& numbers) {
  // If this fails, the answer is a hang-up or does not come.
  send_message(socket_.get(), {kind, to_numbers(numbers)});
  ++unanswered_;
}

Message OwnerLink::next_answer(Clock::duration patience, Descriptors* pages) {
  const Clock::time_point deadline = Clock::now() + patience;
  std::optional<Message> answer;
  try {
    while (!is_deaf_ && !answer && wait_until_ready(socket_.get(), POLLIN, deadline))
      answer = receive_message(socket_.get(), pages);
  } catch (const std::bad_alloc&) {
    answer.reset();  // It may have been lost.
  }
  --unanswered_;
  if (answer && answer->text != Message::kHungUp) return *std::move(answer);
  is_deaf_ = true;
  shutdown(socket_.get(), SHUT_RD);  // So that no pages' descriptors pile up here.
  return {Message::Kind::refused, answer ? "its owner has ended" : kOwnerIsSilent};
}

std::vector<std::uint64_t> OwnerLink::hear(Descriptors* pages) {
  const Message answer = next_answer(kPatienceForLoan, pages);
  if (answer.kind == Message::Kind::refused) fail_to_borrow(answer.text);
  return numbers_in(answer.text);
}

void OwnerLink::give_back(std::uint64_t number) noexcept try {
  for (untold_.push_back(number); !untold_.empty(); untold_.pop_back(), ++unanswered_) {
    if (!send_message(socket_.get(), {Message::Kind::give_back, to_numbers({untold_.back()})})) {
      if (errno != EAGAIN) untold_.clear();  // The owner has ended.
      is_deaf_ = true;
      break;
    }
  }
  while (unanswered_ != 0) next_answer(kPatienceForReturn, nullptr);
} catch (const std::bad_alloc&) {
  is_deaf_ = true;
}

}  // namespace millpond::detail
