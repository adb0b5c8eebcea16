// A borrower's connection to the process that owns its blocks.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "sharing/message.hpp"

namespace millpond::detail {

/// All loans from one owner share it, so that they take one descriptor. It closes with the last.
///
/// Once an answer has not come in time, later ones could be taken for it. The link is then *deaf*:
/// it opens no more loans, and gives back those that it has without waiting.
class OwnerLink {
 public:
  /// Throws if nobody listens at that endpoint.
  static std::shared_ptr<OwnerLink> to(std::uint64_t endpoint);

  explicit OwnerLink(Descriptor socket) : socket_{std::move(socket)} {}

  /// Held from a question to its answer. Only leaves are taken under it.
  std::mutex& mutex() noexcept { return mutex_; }

  // These need the mutex.

  /// Returns the loan's number. It first drops the answers that an earlier loan has left unread.
  [[nodiscard]] std::uint64_t begin_loan();
  void ask(Message::Kind kind, const std::vector<std::uint64_t>& numbers);
  /// The numbers of the oldest answer that has not been read. Throws a refusal.
  std::vector<std::uint64_t> hear(Descriptors* pages = nullptr);
  /// What a stopped owner's socket has no room for is sent with the next. If the owner never gets
  /// this, it takes the link's end for a hang-up, which is safe.
  void give_back(std::uint64_t number) noexcept;

 private:
  using Clock = std::chrono::steady_clock;

  Message next_answer(Clock::duration patience, Descriptors* pages);

  OwnDescriptor socket_;
  std::mutex mutex_;
  std::uint64_t numbers_ = 0;
  unsigned unanswered_ = 0;
  std::vector<std::uint64_t> untold_;  // Loans that have ended, of which the owner has not heard.
  std::atomic<bool> is_deaf_{false};
};

}  // namespace millpond::detail
