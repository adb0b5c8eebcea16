// The values behind Options.
#pragma once

#include <chrono>
#include <optional>

#include "backing/backing.hpp"
#include "base/bits.hpp"
#include "cache/inspector.hpp"
#include "output/outputs.hpp"
#include "store/slack.hpp"

namespace millpond::detail {

/// Bytes, or a share of the device.
struct Amount {
  Bytes bytes = 0;
  double percent = 0;
};

struct Settings {
  Amount limit{kUnlimited};
  Amount headroom;
  Amount lease_limit{kUnlimited};
  Amount overflow;  ///< The most host memory that blocks may get when the device has none.
  std::optional<Amount> host_limit;  ///< A share is of the host memory that the process may use.
  /// A percentage of peak live. Empty for no ceiling.
  std::optional<double> slack = Slack::kDefaultPercent;
  BackingKind backing = BackingKind::vmm;
  bool backing_is_chosen = false;  ///< Otherwise it is "auto".
  bool cache = true;
  bool defer_frees = false;  ///< Under preload, cuMemFree takes a fence and does not wait.
  Bytes page_size = 0;       ///< 0 follows the size of the pool.
  std::chrono::milliseconds max_wait = std::chrono::seconds{10};
  std::optional<std::chrono::milliseconds> release_after;
  std::optional<bool> neighbours;  ///< If it is not set, default pools decide for themselves.
  Debug debug;
  Outputs outputs;

  Bytes device_memory = 0;  ///< Not an option: on_device fills it in.

  [[nodiscard]] bool has_neighbours() const noexcept { return neighbours.value_or(false); }

  /// Whether such a block counts against a lease_limit.
  [[nodiscard]] bool is_capped(Holder holder) const noexcept {
    return holder == Holder::lease && lease_limit.bytes != kUnlimited;
  }

  /// The same with every amount in bytes.
  [[nodiscard]] Settings on_device(Bytes memory) const {
    Settings resolved = *this;
    resolved.device_memory = memory;
    for (Amount* amount :
         {&resolved.limit, &resolved.headroom, &resolved.lease_limit, &resolved.overflow}) {
      if (amount->percent == 0) continue;
      *amount = {static_cast<Bytes>(static_cast<double>(memory) * amount->percent / 100)};
    }
    return resolved;
  }
};

}  // namespace millpond::detail
