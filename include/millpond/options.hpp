// A pool's settings, in the one syntax that code, MILLPOND_CONF and --conf share.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "millpond/impl/export.hpp"

namespace millpond {

namespace detail {
struct Settings;
}  // namespace detail

class MILLPOND_API Options {
 public:
  /// The defaults.
  Options() noexcept = default;

  /// Reads "limit=8GiB,backing=vmm". Of two values for one key, the later wins.
  [[nodiscard]] static Options parse(std::string_view text);

 private:
  friend struct detail::Access;

  std::shared_ptr<const detail::Settings> settings_;
};

/// Every option with its value (those for logs, only if set), in a form that parse() reads back.
[[nodiscard]] MILLPOND_API std::string to_string(const Options& options);

}  // namespace millpond
