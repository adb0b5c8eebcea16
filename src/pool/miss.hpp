// One attempt to serve an allocation that its stream's own lists could not.
#pragma once

#include <cstdint>

#include "pool/settings.hpp"
#include "pool/store.hpp"

namespace millpond::detail {

enum class Outcome : std::uint8_t { served, at_limit, device_full, no_addresses };

/// Needs the pool's lock and relaxed capture mode. Never waits for a stream.
class Miss {
 public:
  Miss(Store& store, const Settings& settings, const DriverContext& context, StreamCache& cache,
       Request request, Block& block);

  /// Tries, in order: what has come back to the stream; the shared list; other streams' memory
  /// whose fence has passed; moving idle pages; growth.
  Outcome serve();

  /// After serve() has failed: drains every cache, and trades idle pages for ones that fit.
  Outcome serve_at_any_cost();

  /// After a failure: false if no fence could bring back enough.
  [[nodiscard]] bool could_succeed_later() const noexcept;

 private:
  bool from_own();
  bool from_shared();
  Outcome from_backing();
  Shortage remap(Bytes room);
  std::vector<FreeExtent> plan_and_withdraw(const Terms& terms, Plan& plan);
  void grant(Range range, Stamp stamp, Bytes extra);

  Store& store_;
  const Settings& settings_;
  const DriverContext& context_;
  StreamCache& cache_;
  Request request_;
  Request need_;  ///< The range that the cache lacks.
  Block& block_;
  Bytes room_ = 0;  ///< What the last try was allowed to create.
};

}  // namespace millpond::detail
