// The socket, its directory and its messages.
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <future>

#include "pool/pools.hpp"
#include "sharing/message.hpp"
#include "sharing/neighbourhood.hpp"

namespace millpond::test {
namespace {

sockaddr_un socket_address(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

Descriptor dial(const std::string& path) {
  Descriptor result{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
  const sockaddr_un address = socket_address(path);
  REQUIRE(connect(result.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  return result;
}

Message first_answer_to(const Descriptor& socket, const std::string& packet) {
  send(socket.get(), packet.data(), packet.size(), MSG_NOSIGNAL);
  return receive_message(socket.get()).value_or(Message{});
}

}  // namespace

TEST_CASE("a malformed, oversized or foreign message is refused, and the process goes on") {
  const Neighbourhood here;
  const Neighbour process{here};
  process.cache(10);
  const std::string path = here.sockets().at(0);
  const Descriptor says_nothing = dial(path);
  for (const auto& [packet, why] : std::vector<std::pair<std::string, const char*>>{
           {"trim", "malformed"},
           {"MILLPOND\1T", "malformed"},
           {"millpond\1?", "unknown kind"},
           {"millpond\1d", "no question"},
           {"millpond\1B1 2", "malformed"},
           {"millpond\1B1 2 -3", "malformed"},
           {"millpond\1B1 2 3", "never lent"},
           {"millpond\1P1 0", "no loan"},
           {"millpond\1R1", "no loan"},
           {"millpond\2T", "different releases"},
           {"millpond\1T" + std::string(65, 'x'), "too long"},
           {"millpond\1T" + std::string(100'000, 'x'), "too long"}}) {
    const Message answer = first_answer_to(dial(path), packet);
    CHECK(answer.kind == Message::Kind::refused);
    CHECK_MESSAGE(contains(answer.text, why), answer.text);
  }
  CHECK(process("held") != "0");
  CHECK(first_answer_to(dial(path), "millpond\1D").kind == Message::Kind::part);
}

// Only root can act as another user.
TEST_CASE("another user gets no answer, even with a way to the socket" *
          doctest::skip(geteuid() != 0)) {
  const Neighbourhood here;
  const Neighbour process{here};
  process.cache(10);
  const std::string reachable = here.path("link.socket");
  REQUIRE(link(here.sockets().at(0).c_str(), reachable.c_str()) == 0);
  REQUIRE(chmod(reachable.c_str(), 0777) == 0);
  constexpr uid_t kNobody = 65534;
  REQUIRE(seteuid(kNobody) == 0);
  const Descriptor socket{::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
  const sockaddr_un address = socket_address(reachable);
  const int status =
      connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
  REQUIRE(seteuid(0) == 0);
  REQUIRE(status == 0);
  CHECK(first_answer_to(socket, "millpond\1T").text == "it hung up");
  CHECK(process("held") != "0");
}

TEST_CASE("a later release at the far end is named as such") {
  const Neighbourhood here;
  REQUIRE(mkdir(here.path("run").c_str(), 0700) == 0);
  const Descriptor listener{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)};
  const sockaddr_un address = socket_address(here.path("run/later.socket"));
  REQUIRE(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0);
  REQUIRE(listen(listener.get(), 1) == 0);
  const std::jthread later{[&] {
    const Descriptor caller{accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)};
    receive_message(caller.get());
    first_answer_to(caller, "millpond\2dsomething new");
  }};
  CHECK(contains(here.command("top").out, "different releases"));
}

TEST_CASE("a directory that is a link or that others can use is refused, and the job runs on") {
  const Neighbourhood here;
  const char* why = "it is a link";
  SUBCASE("link") { REQUIRE(here.run("mkdir -m 700 real && ln -s real run").status == 0); }
  SUBCASE("open") {
    why = "its mode is not 0700";
    REQUIRE(here.run("mkdir -m 755 run").status == 0);
  }
  SUBCASE("another user's") {
    why = "another user's";
    if (here.run("mkdir -m 700 run && chown 65534 run").status != 0) return;
  }
  here.refuses(here.prefix() + "millpond top", why);
  const Finished job = here.run(here.prefix() + "echo take 10 | millpond run --device sim -- " +
                                built("test/neighbour"));
  CHECK(job.out == "ok\n");
  CHECK_MESSAGE(contains(job.err, why), job.err);
  CHECK(here.sockets().empty());
}

TEST_CASE("the directory is MILLPOND_RUNTIME_DIR, or else under XDG_RUNTIME_DIR") {
  const Neighbourhood here;
  const std::string run =
      "millpond run --device sim --sim-card a -- printenv MILLPOND_PRIVATE_SIM_CARD";
  CHECK(here.run("MILLPOND_RUNTIME_DIR=here/ " + run).out == here.path("here/a.card\n"));
  CHECK(here.run("MILLPOND_RUNTIME_DIR= XDG_RUNTIME_DIR=$PWD " + run).out ==
        here.path("millpond/a.card\n"));
}

TEST_CASE("a pool closes while the log handler holds up a thread that has visited the pools") {
  const Rig rig;
  std::optional<Pool> pool = rig.pool();
  std::atomic<bool> in_handler{false};
  std::atomic<bool> let_go{false};
  set_log_handler([&](LogLevel /*level*/, std::string_view /*message*/) {
    in_handler = true;
    let_go.wait(false);
  });
  std::jthread visitor{[] { visit_open_pools([](PoolCore& /*pool*/) { warn("a message"); }); }};
  CHECK(eventually([&] { return in_handler.load(); }));
  const auto closing = std::async(std::launch::async, [&] { pool.reset(); });
  CHECK(closing.wait_for(std::chrono::seconds{10}) == std::future_status::ready);
  let_go = true;
  let_go.notify_all();
  visitor.join();
  set_log_handler({});
}

TEST_CASE("a socket goes with its process, even one that is killed and leaves a forked child") {
  const Neighbourhood here;
  Neighbour tidy{here};
  Neighbour killed{here};
  tidy.cache(1);
  killed.cache(1);
  REQUIRE(killed("fork") == "ok");
  REQUIRE(here.sockets().size() == 2);
  CHECK(tidy.quit() == 0);
  killed.kill_now();
  CHECK(here.sockets().size() == 1);
  CHECK(eventually([&] { return here.top()["silent"].empty() && here.sockets().empty(); }));
  here.refuses(here.prefix() + text("millpond trim {}", killed.pid()), "no process");
}

TEST_CASE("a process that starts removes the sockets of those that were killed") {
  const Neighbourhood here;
  const Neighbour lasting{here};
  lasting.cache(1);
  for (int run = 0; run < 3; ++run) Neighbour{here}.cache(1);
  CHECK(here.sockets().size() == 2);
  CHECK(here.top()["pools"].size() == 1);
}

TEST_CASE("a process whose socket was removed comes back under the same name") {
  const Neighbourhood here;
  const Neighbour process{here};
  process.cache(1);
  const std::vector<std::string> before = here.sockets();
  std::filesystem::remove(before.at(0));
  SUBCASE("at once, to lend") {
    CHECK((process("make 256") == "ok" && process("lend").size() == 128));
  }
  SUBCASE("by itself") {
    CHECK(eventually([&] { return !here.sockets().empty(); }));
  }
  CHECK(here.sockets() == before);
  CHECK(eventually([&] { return here.top()["pools"].size() == 1; }));
}

TEST_CASE("a process that takes no more calls is not taken for one that has ended") {
  const Neighbourhood here;
  const Neighbour stopped{here};
  stopped.cache(1);
  stopped.stop();
  const sockaddr_un address = socket_address(here.sockets().at(0));
  for (bool is_taken = true; is_taken;) {
    const Descriptor call{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0)};
    is_taken =
        connect(call.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  }
  CHECK(here.top()["silent"].size() == 1);
  CHECK(here.command(text("trim {}", stopped.pid())).status == 3);
}

TEST_CASE("a process that has no descriptors left, or closes ours, is unharmed by callers") {
  const Neighbourhood here;
  Neighbour process{here};
  process.cache(10);
  SUBCASE("none left") { REQUIRE(process("use-up-descriptors") == "ok"); }
  SUBCASE("closed") { REQUIRE(process("close-descriptors") == "ok"); }
  CHECK(here.top()["pools"].empty());
  CHECK(process("take 5") == "ok");
  if (!kSanitized) CHECK(process.quit() == 0);
}

}  // namespace millpond::test
