// A borrower's connection, with the test for its owner.
#include "sharing/owner_link.hpp"

#include <sys/socket.h>

#include "support/rig.hpp"

namespace millpond::test {

TEST_CASE("a loan does not take for its own an answer that a failed one has left unread") {
  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) == 0);
  const Descriptor owner{ends[0]};
  OwnerLink link{Descriptor{ends[1]}};

  link.ask(Message::Kind::pages, {link.begin_loan(), 32});
  REQUIRE(send_message(owner.get(), {Message::Kind::done, "1 1"}));

  link.ask(Message::Kind::borrow, {link.begin_loan(), 7, 7});
  REQUIRE(send_message(owner.get(), {Message::Kind::done, "2 2"}));
  CHECK(link.hear() == std::vector<std::uint64_t>{2, 2});
}

TEST_CASE("an owner that was stopped hears of every block that was given back meanwhile") {
  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) == 0);
  const Descriptor owner{ends[0]};
  const int little = 4096;
  REQUIRE(setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &little, sizeof little) == 0);
  OwnerLink link{Descriptor{ends[1]}};

  std::uint64_t given = 0;
  std::size_t heard = 0;
  while (given < 100) link.give_back(++given);
  while (given < 200) {
    while (receive_message(owner.get())) ++heard;
    link.give_back(++given);
  }
  CHECK(heard == given - 1);
}

}  // namespace millpond::test
