// Connecting, and collecting answers up to a deadline.
#include "sharing/asking.hpp"

#include <poll.h>

#include <algorithm>

#include "base/messages.hpp"
#include "base/text.hpp"
#include "sharing/directory.hpp"
#include "sharing/endpoint.hpp"
#include "streams/context_fence.hpp"

namespace millpond::detail {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kPatienceForLife{500};
// Releasing a whole card takes under a second, but the pool may have a long miss to finish first.
constexpr milliseconds kPatienceForRelease{10'000};
// Processes are asked this many at a time, so that a low limit on descriptors leaves none out.
constexpr std::size_t kMostAskedAtOnce = 64;
constexpr std::size_t kLongestAnswer = 256 * kMiB;
constexpr const char* kSilence = "it does not answer; is it stopped?";

struct Conversation {
  Descriptor socket;  ///< Empty once it is over.
  Reply reply;
  Deadline deadline;

  void end(Message last) {
    socket = Descriptor{};
    reply.answer = std::move(last);
  }

  void read(Deadline last_deadline) {
    while (const std::optional<Message> next = receive_message(socket.get())) {
      std::string& so_far = reply.answer.text;
      if (next->is_question()) return end({Message::Kind::refused, "its answer is malformed"});
      if (next->kind == Message::Kind::refused) return end(*next);
      if (so_far.size() > kLongestAnswer)
        return end({Message::Kind::refused, "its answer is too long"});
      so_far += next->text;
      if (next->kind == Message::Kind::done) return end({next->kind, std::move(so_far)});
      deadline = last_deadline;
      if (Deadline::clock::now() >= deadline) break;
    }
    if (Deadline::clock::now() >= deadline) end({Message::Kind::refused, kSilence});
  }
};

void finish_all(std::vector<Conversation>& open, milliseconds patience,
                std::vector<Reply>& replies) {
  const Deadline last_deadline = Deadline::clock::now() + patience;
  while (!open.empty()) {
    std::vector<pollfd> watched;
    watched.reserve(open.size());
    for (const Conversation& each : open) watched.push_back({each.socket.get(), POLLIN, 0});
    const Deadline next = std::ranges::min_element(open, {}, &Conversation::deadline)->deadline;
    const auto left = std::chrono::ceil<milliseconds>(next - Deadline::clock::now()).count();
    poll(watched.data(), watched.size(), static_cast<int>(std::max<std::int64_t>(left, 0)));
    for (Conversation& each : open) {
      each.read(last_deadline);
      if (!each.socket) replies.push_back(std::move(each.reply));
    }
    std::erase_if(open, [](const Conversation& each) { return !each.socket; });
  }
}

}  // namespace

std::vector<Reply> ask_processes(const Message& question, milliseconds patience,
                                 std::optional<int> pid) {
  const RuntimeDirectory directory;
  const std::string own = own_socket_name();
  std::vector<Reply> replies;
  std::vector<Conversation> open;
  std::size_t jammed = 0;
  for (const std::string& name : directory.socket_names()) {
    if (name == own) continue;
    auto [socket, is_jammed] = directory.connect_to(name);
    jammed += is_jammed ? 1 : 0;
    // The kernel says who listens, so a process id that has come round again misleads nobody.
    // Another user's process gives a negative one, and is not asked.
    const int listener = socket ? peer_process(socket.get()) : -1;
    if (listener < 0 || listener != pid.value_or(listener)) continue;
    send_message(socket.get(), question);  // If this fails, the read sees a hang-up.
    open.push_back({std::move(socket), {listener, {}}, Deadline::clock::now() + kPatienceForLife});
    if (open.size() == kMostAskedAtOnce) finish_all(open, patience, replies);
  }
  finish_all(open, patience, replies);
  // Their pids cannot be learnt, so any of them may be the one that was asked for.
  if (!pid || replies.empty())
    replies.insert(replies.end(), jammed, {0, {Message::Kind::refused, kSilence}});
  std::ranges::sort(replies, {}, &Reply::pid);
  return replies;
}

bool ask_for_idle_memory(const std::string& uuid) noexcept try {
  bool any_gave = false;
  for (const auto& [pid, answer] :
       ask_processes({Message::Kind::give, uuid}, kPatienceForRelease)) {
    const bool answered = answer.kind == Message::Kind::done;
    any_gave = any_gave || (answered && answer.text != "0");
    if (!is_heard(LogLevel::info)) continue;
    const std::string said = without_controls(answer.text);
    say(LogLevel::info, answered ? text("process {} gave up {} bytes", pid, said)
                                 : text("process {} gave nothing: {}", pid, said));
  }
  return any_gave;
} catch (const std::exception&) {
  return false;  // The endpoint has warned of a directory that cannot be used.
}

}  // namespace millpond::detail
