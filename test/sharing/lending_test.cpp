// Lending blocks between real processes, which are killed and stopped on the way.
#include "sharing/neighbourhood.hpp"

namespace millpond::test {
namespace {

/// Returns the handle of a new block that has `word` in it.
std::string lend_new(const Neighbour& owner, Bytes size, unsigned word) {
  REQUIRE(owner(text("make {}", size)) == "ok");
  REQUIRE(owner(text("write {}", word)) == "ok");
  std::string handle = owner("lend");
  REQUIRE_MESSAGE(handle.size() == 128, handle);
  return handle;
}

/// One of each tier, and one over several pages.
Bytes each_size() {
  Bytes size = 0;
  SUBCASE("a slot") { size = 1024; }
  SUBCASE("a buddy block") { size = 200 * kKiB; }
  SUBCASE("an extent") { size = 7 * kMiB + 512; }
  return size;
}

}  // namespace

CONTRACT_TEST("both ends see each other's writes, through every interface") {
  const Neighbourhood here;
  std::string conf;
  SUBCASE("vmm") {}
  SUBCASE("direct") { conf = "--conf backing=direct"; }
  const Neighbour owner{here, conf};
  const Neighbour borrower{here};
  REQUIRE(owner("make 768") == "ok");  // So that no block starts a page.
  unsigned word = 0;
  for (const char* lends : {"c++", "c", "driver"}) {
    for (const char* borrows : {"c++", "c", "driver"}) {
      INFO(lends, " to ", borrows);
      REQUIRE((owner(text("via {}", lends)) == "ok" && borrower(text("via {}", borrows)) == "ok"));
      const Bytes size = (word % 4 == 0 ? 5 * kMiB : 0) + 4096;
      const std::string handle = lend_new(owner, size, ++word);
      CHECK(owner("lend") == handle);
      REQUIRE(borrower("borrow " + handle) == "ok");
      CHECK(borrower("size") == std::to_string(size));
      CHECK(borrower("read") == std::to_string(word));
      CHECK(borrower(text("write {}", ++word)) == "ok");
      CHECK(owner("read") == std::to_string(word));
      CHECK(borrower("give-back") == "ok");
      CHECK(owner("free") == "ok");
    }
  }
  CHECK(owner("free") == "ok");
  CHECK(owner("trim") == "0");
  CHECK(here.read("errors").empty());
}

CONTRACT_TEST("a borrower gets an aligned block, and not the padding before it") {
  const Neighbourhood here;
  const Neighbour owner{here, "--conf backing=direct"};
  const Neighbour borrower{here};
  REQUIRE(owner("make 768") == "ok");
  REQUIRE(owner("make-aligned 65536") == "ok");
  REQUIRE(owner("write 7") == "ok");
  REQUIRE(borrower("borrow " + owner("lend")) == "ok");
  CHECK(borrower("read") == "7");
  CHECK(borrower("give-back") == "ok");
  CHECK(here.read("errors").empty());
}

CONTRACT_TEST("a handle that is opened twice gives one address, and needs two closes") {
  const Neighbourhood here;
  const Neighbour owner{here};
  const Neighbour borrower{here};
  const std::string handle = lend_new(owner, 3 * kMiB, 7);
  REQUIRE(borrower("via driver") == "ok");
  REQUIRE(borrower("borrow " + handle) == "ok");
  const std::string address = borrower("address");
  REQUIRE(borrower("borrow " + handle) == "ok");
  CHECK(borrower("address") == address);
  CHECK(borrower("give-back") == "ok");
  CHECK(borrower("read") == "7");
  CHECK(borrower("give-back") == "ok");

  REQUIRE(owner("via driver") == "ok");
  CHECK(owner("borrow " + handle) == text("CUDA error {}", int{CUDA_ERROR_INVALID_CONTEXT}));
}

CONTRACT_TEST("a block that its owner frees is not reused until the loan ends, and then is") {
  const Neighbourhood here;
  const Neighbour owner{here};
  const Neighbour borrower{here};
  const Bytes size = each_size();
  const std::string handle = lend_new(owner, size, 7);
  const std::string address = owner("address");
  REQUIRE(borrower("borrow " + handle) == "ok");
  REQUIRE(owner("free") == "ok");
  borrower.stop();  // A stopped borrower is not dead.
  CHECK(owner("trim") != "0");
  CHECK(std::stoull(owner("pinned")) >= size);
  lend_new(owner, size, 8);
  CHECK(owner("address") != address);
  REQUIRE(owner("free") == "ok");
  borrower.go_on();
  CHECK(borrower("read") == "7");
  CHECK(borrower("give-back") == "ok");
  CHECK(owner("pinned") == "0");
  CHECK(owner("trim") == "0");
  CHECK(contains(borrower("borrow " + handle), "its owner has freed the block"));
}

CONTRACT_TEST("after a hang-up the bytes are never reused, and their pages go once they are idle") {
  const Neighbourhood here;
  const Neighbour owner{here};
  const Neighbour borrower{here};
  const Bytes size = each_size();
  REQUIRE(owner(text("make {}", size)) == "ok");  // It keeps a page that they share.
  const std::string handle = lend_new(owner, size, 7);
  REQUIRE(borrower("borrow " + handle) == "ok");
  // It is as good as dead to the owner, and yet still has the mapping.
  REQUIRE(borrower("close-descriptors") == "ok");
  REQUIRE(owner("free") == "ok");
  for (int round = 0; round < 20; ++round) {
    lend_new(owner, size, 8);
    REQUIRE(owner("free") == "ok");
    CHECK(owner("trim") != "0");
  }
  CHECK(owner("pinned") != "0");
  REQUIRE(owner("free") == "ok");
  CHECK(eventually([&] { return owner("trim") == "0"; }));
  lend_new(owner, 2 * size, 9);
  // On a GPU that was the end of its driver too.
  if (g_simulator != nullptr) CHECK(borrower("read") == "7");
}

TEST_CASE("an owner whose borrowers are killed, even with a forked child, never runs out") {
  const Neighbourhood here;
  std::string conf = "--conf limit=100MiB";
  SUBCASE("vmm") {}
  SUBCASE("direct") { conf += ",backing=direct"; }
  const Neighbour owner{here, conf};
  REQUIRE(owner("make 256") == "ok");
  const std::string sockets = owner("sockets");
  for (unsigned round = 0; round < 6; ++round) {
    Neighbour borrower{here};
    REQUIRE(borrower("borrow " + lend_new(owner, 61 * kMiB, round)) == "ok");
    REQUIRE(borrower("fork") == "ok");
    if (round % 2 == 0) REQUIRE(owner("free") == "ok");
    borrower.kill_now();
    if (round % 2 != 0) REQUIRE(owner("free") == "ok");
    REQUIRE(eventually([&] { return owner("sockets") == sockets; }));
  }
}

CONTRACT_TEST("a borrower keeps its bytes when the owner is killed") {
  const Neighbourhood here;
  Neighbour owner{here};
  const Neighbour borrower{here};
  const std::string other = lend_new(owner, kMiB, 6);
  REQUIRE(borrower("borrow " + lend_new(owner, 9 * kMiB, 7)) == "ok");
  REQUIRE(owner("fork") == "ok");
  owner.kill_now();
  CHECK(borrower("read") == "7");
  CHECK(contains(borrower("borrow " + other), "its owner has ended"));
  CHECK(borrower("give-back") == "ok");
  CHECK(contains(borrower("borrow " + other), "its owner has ended"));
}

TEST_CASE("a stopped owner holds up a borrower no longer than its deadline, and nothing is lost") {
  const Neighbourhood here;
  const Neighbour owner{here};
  const Neighbour borrower{here};
  REQUIRE(borrower("borrow " + lend_new(owner, kMiB, 6)) == "ok");
  const std::string handle = lend_new(owner, 9 * kMiB, 7);
  owner.stop();
  CHECK(contains(borrower("borrow " + handle), "is it stopped?"));
  CHECK(borrower("read") == "6");
  CHECK(borrower("give-back") == "ok");
  owner.go_on();
  REQUIRE(borrower("borrow " + handle) == "ok");
  CHECK(borrower("read") == "7");
  CHECK(borrower("give-back") == "ok");
  REQUIRE((owner("free") == "ok" && owner("free") == "ok"));
  CHECK(eventually([&] { return owner("trim") == "0"; }));
}

TEST_CASE("10,000 pages, and 2,000 blocks, are lent under a limit of 1,024 descriptors") {
  const Neighbourhood here;
  const Neighbour owner{here, "--conf page_size=2MiB", "card", "40GiB"};
  const Neighbour borrower{here, "", "card", "40GiB"};
  REQUIRE((owner("limit-descriptors 1024") == "ok" && borrower("limit-descriptors 1024") == "ok"));
  REQUIRE(borrower("borrow " + lend_new(owner, 20'000 * kMiB, 7)) == "ok");
  CHECK(borrower("read") == "7");
  for (unsigned word = 0; word < (kSanitized ? 200U : 2000U); ++word)
    REQUIRE(borrower("borrow " + lend_new(owner, 256, word)) == "ok");
}

CONTRACT_TEST("lent pages keep their descriptors until a trim, in a quarter of the high numbers") {
  const Neighbourhood here;
  const Neighbour owner{here, "--conf page_size=2MiB"};
  const Neighbour borrower{here};
  REQUIRE(owner("limit-descriptors 1104") == "ok");
  const auto kept_after_loan = [&](Bytes size, unsigned word) {
    REQUIRE(borrower("borrow " + lend_new(owner, size, word)) == "ok");
    CHECK(borrower("read") == std::to_string(word));
    REQUIRE((borrower("give-back") == "ok" && owner("free") == "ok"));
    return owner("high-descriptors");
  };
  CHECK(kept_after_loan(16 * kMiB, 1) == "8");
  CHECK(kept_after_loan(16 * kMiB, 2) == "8");
  CHECK(kept_after_loan(100 * kMiB, 3) == "20");
  CHECK(owner("trim") == "0");
  CHECK(owner("high-descriptors") == "0");
  CHECK(kept_after_loan(6 * kMiB, 4) == "3");
}

TEST_CASE("an end that runs out of descriptors says so, and the next try works") {
  const Neighbourhood here;
  const Neighbour owner{here, "--conf page_size=2MiB"};
  const Neighbour borrower{here};
  const Neighbour* poor = &owner;
  const char* why = "cuMemExportToShareableHandle";
  SUBCASE("owner") {}
  SUBCASE("borrower") {
    poor = &borrower;
    why = "too many open files";
  }
  const std::string handle = lend_new(owner, 200 * kMiB, 7);
  REQUIRE((*poor)("limit-descriptors 20") == "ok");
  const std::string refusal = borrower("borrow " + handle);
  CHECK_MESSAGE(contains(refusal, why), refusal);
  REQUIRE((*poor)("limit-descriptors 1024") == "ok");
  REQUIRE(borrower("borrow " + handle) == "ok");
  CHECK(borrower("read") == "7");
  CHECK((borrower("give-back") == "ok" && owner("free") == "ok"));
  CHECK(owner("pinned") == "0");
}

TEST_CASE("two processes borrow from each other at once") {
  const Neighbourhood here;
  const std::array<Neighbour, 2> both{Neighbour{here}, Neighbour{here}};
  for (unsigned round = 0; round < 20; ++round) {
    const std::array handles{lend_new(both[0], 5 * kMiB, round),
                             lend_new(both[1], 5 * kMiB, ~round)};
    both[0].tell("borrow " + handles[1]);
    both[1].tell("borrow " + handles[0]);
    REQUIRE((both[0].hear() == "ok" && both[1].hear() == "ok"));
    CHECK(both[0]("read") == std::to_string(~round));
    CHECK(both[1]("read") == std::to_string(round));
  }
}

TEST_CASE("a wrong token, another card and a backing that cannot lend are each refused") {
  const Neighbourhood here;
  const Neighbour owner{here};
  const std::string handle = lend_new(owner, kMiB, 7);
  std::string wrong = handle;
  wrong.at(40) = wrong.at(40) == '0' ? '1' : '0';
  CHECK(contains(Neighbour{here}("borrow " + wrong), "never lent it"));
  CHECK(contains(Neighbour{here, "", "other"}("borrow " + handle), "CUDA_ERROR_INVALID_DEVICE"));
  CHECK(contains(Neighbour{here}("borrow " + std::string(128, '0')), "the handle names none"));
  const Neighbourhood elsewhere;
  CHECK(contains(Neighbour{elsewhere}("borrow " + handle), "does not listen in"));
  REQUIRE(owner("free") == "ok");
  CHECK(owner("pinned") == "0");

  const Neighbour unable{here, "--conf backing=mempool"};
  REQUIRE(unable("make 256") == "ok");
  CHECK(contains(unable("lend"), "use vmm or direct"));
}

}  // namespace millpond::test
