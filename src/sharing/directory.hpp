// Where one user's processes find one another's sockets.
#pragma once

#include <sys/un.h>

#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "base/private_api.hpp"

namespace millpond::detail {

inline constexpr std::string_view kSocketSuffix = ".socket";

/// Everything goes through its descriptor, so what was checked is what is used, and a long path
/// does not overflow a socket's address.
class MILLPOND_PRIVATE RuntimeDirectory {
 public:
  /// Makes it if need be. Throws for one that is a link, is another user's, or that others can use.
  RuntimeDirectory();

  [[nodiscard]] const std::string& path() const noexcept { return path_; }
  [[nodiscard]] int descriptor() const noexcept { return descriptor_.get(); }

  [[nodiscard]] sockaddr_un address_of(const std::string& name) const;
  [[nodiscard]] std::vector<std::string> socket_names() const;

  struct Connection {
    Descriptor socket;       ///< Empty unless a process took the call.
    bool is_jammed = false;  ///< It lives, but has left too many calls waiting to take another.
  };
  /// The socket of a process that has died is removed.
  [[nodiscard]] Connection connect_to(const std::string& name) const;
  /// Those that were left by a kill, an exec or an _exit.
  void remove_dead_sockets() const;

 private:
  std::string path_;
  Descriptor descriptor_;
};

/// The process at the other end, as this one numbers it; 0 if it is in another pid namespace.
/// Negative if it is another user's.
int peer_process(int socket) noexcept;

}  // namespace millpond::detail
