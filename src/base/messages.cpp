// Delivers warnings to stderr or the user's handler.
#include "base/messages.hpp"

// Compiled in and hidden, since the program may bring another version.
#undef SPDLOG_COMPILED_LIB
#undef SPDLOG_SHARED_LIB
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <memory>
#include <mutex>
#include <utility>

#include "base/process.hpp"

namespace millpond {
namespace {

struct Outlet {
  Outlet() { console.set_pattern("millpond: %l: %v"); }

  std::mutex mutex;  // Guards the members; never held while the handler runs.
  std::shared_ptr<const LogHandler> handler;
  spdlog::logger console{"millpond", std::make_shared<spdlog::sinks::stderr_sink_st>()};
};

thread_local detail::HeldMessages* t_holder = nullptr;

void deliver(const std::string& message) noexcept try {
  auto& outlet = detail::immortal<Outlet>();
  std::unique_lock lock{outlet.mutex};
  if (const auto handler = outlet.handler) {
    lock.unlock();
    (*handler)(LogLevel::warning, message);
  } else {
    outlet.console.log(spdlog::level::warn, spdlog::string_view_t{message});
  }
} catch (...) {  // NOLINT(bugprone-empty-catch): a lost message must not fail an allocation.
}

}  // namespace

void set_log_handler(LogHandler handler) {
  detail::require_original_process();
  auto shared = handler ? std::make_shared<const LogHandler>(std::move(handler)) : nullptr;
  auto& outlet = detail::immortal<Outlet>();
  const std::lock_guard lock{outlet.mutex};
  outlet.handler.swap(shared);
}

namespace detail {

void warn(std::string message) {
  if (t_holder != nullptr) {
    t_holder->messages_.push_back(std::move(message));
  } else {
    deliver(message);
  }
}

void warn_noexcept(const char* what, const std::exception& error) noexcept try {
  warn(std::string{what} + ": " + error.what());
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): there is no way to say it.
}

HeldMessages::HeldMessages() noexcept : outer_{t_holder} {
  if (outer_ == nullptr) t_holder = this;
}

HeldMessages::~HeldMessages() {
  t_holder = outer_;
  for (const std::string& message : messages_) deliver(message);
}

}  // namespace detail
}  // namespace millpond
