// One thread accepts connections and reads questions, and never waits for anything else. Each
// question, or borrower, gets a thread of its own, which may wait for a pool's lock or the driver.
#include "sharing/endpoint.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <condition_variable>
#include <cstdlib>
#include <list>
#include <random>
#include <thread>

#include "base/messages.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "sharing/answers.hpp"
#include "sharing/directory.hpp"
#include "sharing/lender.hpp"

namespace millpond::detail {
namespace {

using EndpointClock = std::chrono::steady_clock;

// Past this many callers that are yet to ask, or questions under way, further ones wait or are
// refused.
constexpr std::size_t kMostCallers = 32;
constexpr std::size_t kMostBorrowers = 256;
constexpr auto kPatienceForCaller = std::chrono::seconds{5};
constexpr auto kLongestAnswerAtExit = std::chrono::seconds{10};
constexpr int kPauseMs = 100;
// A logout or a cleaner of old files may remove the socket of a job that runs on.
constexpr int kSocketCheckMs = 3000;

class Endpoint {
 public:
  /// Listens, unless it does already. If the socket's file has gone, a new one gets the same name.
  std::uint64_t start();
  /// At exit, before the driver shuts down.
  void stop();
  [[nodiscard]] std::uint64_t id() const noexcept { return id_; }

 private:
  using Socket = std::shared_ptr<const OwnDescriptor>;
  struct Caller {
    Socket socket;
    EndpointClock::time_point deadline;
  };

  [[nodiscard]] bool has_socket() const noexcept {
    return id_ != 0 && (access(path_.c_str(), F_OK) == 0 || errno != ENOENT);
  }
  void listen_until_replaced(const OwnDescriptor& listener, std::size_t number);
  void take_turn(int listener, std::list<Caller>& callers);
  void begin_answer(const Socket& socket, const Message& question);
  void answer_on(int socket, const Message& question);
  void serve_borrower(const OwnDescriptor& socket, Message question);
  /// Calls `work`, which may use the pools and the driver, unless the process is exiting.
  template <typename Work>
  bool in_pools(Work work);

  std::atomic<std::uint64_t> id_{0};
  std::string path_;  // Fixed once there is an id.
  std::atomic<std::size_t> listeners_{0};
  std::atomic<std::size_t> answerers_{0};
  std::atomic<std::size_t> borrowers_{0};

  std::mutex mutex_;  // It guards the rest. Only that of the own descriptors is taken under it.
  std::condition_variable pools_left_;
  std::size_t in_pools_ = 0;
  bool exiting_ = false;
};

std::uint64_t Endpoint::start() {
  if (has_socket()) return id_;
  const std::lock_guard lock{mutex_};
  if (has_socket() || exiting_) return id_;
  const RuntimeDirectory directory;
  directory.remove_dead_sockets();
  std::random_device random;
  const std::uint64_t id = id_ != 0 ? id_.load() : std::uint64_t{random()} << 32U | random() | 1U;
  const std::string name = socket_name_of(id);
  const std::string unready = name + ".new";
  const auto listener = std::make_shared<const OwnDescriptor>(
      Descriptor{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)});
  const sockaddr_un address = directory.address_of(unready);
  const int number = listener->unchecked().get();
  // It gets its name only once it listens, since askers remove a socket that refuses them.
  if (bind(number, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(number, SOMAXCONN) != 0 ||
      renameat(directory.descriptor(), unready.c_str(), directory.descriptor(), name.c_str()) !=
          0) {
    throw std::system_error{number < 0 ? EMFILE : errno, std::generic_category(),
                            "cannot listen in " + directory.path()};
  }
  if (id_ == 0) {
    path_ = directory.path() + '/' + name;
    // Registered after the driver's own handler, and so run before the driver shuts down.
    if (std::atexit([] { immortal<Endpoint>().stop(); }) != 0) throw std::bad_alloc{};
  }
  const std::size_t own = ++listeners_;
  try {
    start_background("millpond-listen", [=, this] { listen_until_replaced(*listener, own); });
  } catch (const std::exception&) {
    ::unlink(path_.c_str());  // So that the next start tries again.
    --listeners_;
    throw;
  }
  return id_ = id;
}

void Endpoint::stop() {
  if (in_forked_child()) return;
  std::unique_lock lock{mutex_};
  exiting_ = true;
  ::unlink(path_.c_str());
  pools_left_.wait_for(lock, kLongestAnswerAtExit, [this] { return in_pools_ == 0; });
}

void Endpoint::listen_until_replaced(const OwnDescriptor& listener, std::size_t number) {
  std::list<Caller> callers;
  while (listener.get() >= 0 && listeners_ == number) try {
      std::vector<pollfd> watched{{callers.size() < kMostCallers ? listener.get() : -1, POLLIN, 0}};
      for (const Caller& caller : callers) watched.push_back({caller.socket->get(), POLLIN, 0});
      const int wait = callers.empty() ? kSocketCheckMs : kPauseMs;
      const bool is_quiet = poll(watched.data(), watched.size(), wait) == 0 && callers.empty();
      if (is_quiet && listener.get() >= 0) start();
      take_turn(watched.front().revents != 0 ? listener.get() : -1, callers);
    } catch (const std::exception&) {
      // No memory, thread or directory. The callers see a hang-up, and later ones may fare better.
      callers.clear();
    }
}

/// `listener` is negative unless it has a caller.
void Endpoint::take_turn(int listener, std::list<Caller>& callers) {
  if (listener >= 0) {
    Descriptor socket{accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)};
    // With no descriptor to spare the listener stays readable, and this loop would spin.
    if (!socket && errno != EAGAIN) poll(nullptr, 0, kPauseMs);
    if (socket && peer_process(socket.get()) >= 0) {
      callers.push_back({std::make_shared<const OwnDescriptor>(std::move(socket)),
                         EndpointClock::now() + kPatienceForCaller});
    }
  }
  std::erase_if(callers, [this](const Caller& caller) {
    const std::optional<Message> question = receive_message(caller.socket->get());
    if (question) begin_answer(caller.socket, *question);
    return question || EndpointClock::now() > caller.deadline;
  });
}

void Endpoint::begin_answer(const Socket& socket, const Message& question) {
  const auto refuse = [&](const std::string& why) {
    send_message(socket->get(), {Message::Kind::refused, why});
  };
  if (question.kind == Message::Kind::refused) return refuse(question.text);  // It was unreadable.
  if (!question.is_question()) return refuse("that is no question");
  const bool borrows = question.is_about_a_loan();
  std::atomic<std::size_t>& threads = borrows ? borrowers_ : answerers_;
  if (threads >= (borrows ? kMostBorrowers : kMostCallers))
    return refuse("it has too many callers");
  // This fails if the asker has given up, as it has if this process was stopped meanwhile.
  if (!borrows && !send_message(socket->get(), {Message::Kind::part, {}})) return;
  ++threads;
  const std::shared_ptr<void> counted{nullptr, [&threads](void* /*null*/) { --threads; }};
  start_background(borrows ? "millpond-lend" : "millpond-answer", [=, this, kept = counted] {
    try {
      borrows ? serve_borrower(*socket, question) : answer_on(socket->get(), question);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the asker sees a hang-up.
    }
  });
}

template <typename Work>
bool Endpoint::in_pools(Work work) {
  std::unique_lock lock{mutex_};
  if (exiting_) return false;
  ++in_pools_;
  lock.unlock();
  static_assert(noexcept(work()));
  work();
  lock.lock();
  --in_pools_;
  pools_left_.notify_all();
  return true;
}

/// There is no deadline: a borrower that is stopped, or has nothing to say, keeps its loans.
void Endpoint::serve_borrower(const OwnDescriptor& socket, Message question) {
  Lender lender;
  while (question.is_about_a_loan()) {
    Message reply;
    Descriptors pages;
    if (!in_pools([&]() noexcept { reply = lender.answer(question, pages); })) return;
    // A borrower that has stopped listening still gives blocks back.
    if (!send_message(socket.get(), reply, pages) && errno != EPIPE && errno != EAGAIN)
      send_message(socket.get(), {Message::Kind::refused, std::generic_category().message(errno)});
    pages.clear();
    std::optional<Message> next;
    while (!(next = receive_message(socket.get())))
      wait_until_ready(socket.get(), POLLIN, EndpointClock::time_point::max());
    question = *std::move(next);
  }
}

void Endpoint::answer_on(int socket, const Message& question) {
  Message whole;
  if (!in_pools([&]() noexcept { whole = answer(question); })) return;
  for (std::string_view left = whole.text;;) {
    const bool is_last = left.size() <= Message::kLongestText;
    const Message next{is_last ? whole.kind : Message::Kind::part,
                       std::string{left.substr(0, Message::kLongestText)}};
    if (!wait_until_ready(socket, POLLOUT, EndpointClock::now() + kPatienceForCaller) ||
        !send_message(socket, next) || is_last) {
      return;
    }
    left.remove_prefix(next.text.size());
  }
}

}  // namespace

std::uint64_t require_endpoint() { return immortal<Endpoint>().start(); }

void start_endpoint(bool needed) noexcept try {
  require_endpoint();
} catch (const std::exception& error) {
  static std::atomic<bool> warned{false};
  if (needed && !warned.exchange(true))
    return warn_noexcept("other processes cannot ask this one for memory", error);
  try {
    say(LogLevel::info, text("millpond top cannot see this process: {}", error.what()));
  } catch (const std::exception&) {
    return;
  }
}

std::string socket_name_of(std::uint64_t id) { return text("{:016x}{}", id, kSocketSuffix); }

std::string own_socket_name() {
  const std::uint64_t id = immortal<Endpoint>().id();
  return id != 0 ? socket_name_of(id) : "";
}

}  // namespace millpond::detail
