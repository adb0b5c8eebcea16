// Finding and checking the runtime directory.
#include "sharing/directory.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cstdlib>
#include <filesystem>

#include "base/text.hpp"

namespace millpond::detail {
namespace {

std::string runtime_path() {
  const auto variable = [](const char* name) -> std::string {
    const char* value = secure_getenv(name);
    return value != nullptr ? value : "";
  };
  if (std::string chosen = variable("MILLPOND_RUNTIME_DIR"); !chosen.empty()) {
    // With a slash at its end, a link would be followed.
    while (chosen.size() > 1 && chosen.back() == '/') chosen.pop_back();
    return std::filesystem::absolute(chosen);
  }
  const std::string base = variable("XDG_RUNTIME_DIR");
  // A batch job or su inherits this variable, but not its directory.
  struct stat status{};
  const bool is_ours = stat(base.c_str(), &status) == 0 && status.st_uid == geteuid();
  return is_ours ? base + "/millpond" : text("/dev/shm/millpond-{}", geteuid());
}

/// It stays the same whatever the program's folder becomes.
const std::string& first_runtime_path() {
  static const std::string* const path = new std::string{runtime_path()};
  return *path;
}

}  // namespace

RuntimeDirectory::RuntimeDirectory() : path_{first_runtime_path()} {
  const auto refuse = [&](std::string_view why) {
    fail(ErrorCode::invalid_value, "cannot use {} to meet other processes: {}",
         without_controls(path_), why);
  };
  if (mkdir(path_.c_str(), S_IRWXU) != 0 && errno != EEXIST)
    refuse(std::generic_category().message(errno));
  descriptor_ = Descriptor{::open(path_.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC)};
  struct stat status{};
  if (!descriptor_ || fstat(descriptor(), &status) != 0)
    refuse(std::generic_category().message(errno));
  if (S_ISLNK(status.st_mode)) refuse("it is a link");
  if (!S_ISDIR(status.st_mode)) refuse("it is not a directory");
  if (status.st_uid != geteuid()) refuse("it is another user's");
  if ((status.st_mode & ACCESSPERMS) != S_IRWXU) refuse("its mode is not 0700");
}

sockaddr_un RuntimeDirectory::address_of(const std::string& name) const {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  text("/proc/self/fd/{}/{}", descriptor(), name)
      .copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

std::vector<std::string> RuntimeDirectory::socket_names() const {
  std::vector<std::string> names;
  for (const auto& entry :
       std::filesystem::directory_iterator{text("/proc/self/fd/{}", descriptor())}) {
    std::error_code gone;
    if (entry.path().extension() == kSocketSuffix && entry.is_socket(gone))
      names.push_back(entry.path().filename());
  }
  return names;
}

RuntimeDirectory::Connection RuntimeDirectory::connect_to(const std::string& name) const {
  Descriptor result{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
  if (!result) throw std::system_error{errno, std::generic_category(), "cannot make a socket"};
  const sockaddr_un address = address_of(name);
  if (connect(result.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    const int error = errno;
    if (error == ECONNREFUSED) unlinkat(descriptor(), name.c_str(), 0);
    return {Descriptor{}, error == EAGAIN};
  }
  return {std::move(result)};
}

void RuntimeDirectory::remove_dead_sockets() const {
  for (const std::string& name : socket_names()) static_cast<void>(connect_to(name));
}

int peer_process(int socket) noexcept {
  ucred peer{};
  socklen_t size = sizeof peer;
  const bool known = getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
  return known && peer.uid == geteuid() ? peer.pid : -1;
}

}  // namespace millpond::detail
