// Delivers warnings to stderr or the user's handler, never under a lock.
#pragma once

#include <exception>
#include <string>
#include <vector>

#include "millpond/messages.hpp"

namespace millpond::detail {

void warn(std::string message);
/// For destructors.
void warn_noexcept(const char* what, const std::exception& error) noexcept;

/// Holds back this thread's messages while it lives. Construct it before taking a lock.
class HeldMessages {
 public:
  HeldMessages() noexcept;
  HeldMessages(const HeldMessages&) = delete;
  HeldMessages& operator=(const HeldMessages&) = delete;
  ~HeldMessages();

 private:
  friend void warn(std::string message);

  HeldMessages* outer_;
  std::vector<std::string> messages_;
};

}  // namespace millpond::detail
