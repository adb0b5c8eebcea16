// What buffers need of a pool beyond allocation: dropping, growing, graphs and leaks.
#include "base/text.hpp"
#include "pool/pool_core.hpp"

namespace millpond::detail {
namespace {

// Addresses cost nothing but are not endless. A block that outgrows its own takes its pages along.
constexpr Bytes kMostGrowthInPlace = 16;

}  // namespace

void PoolCore::drop_slowly(BlockRef block, Holder holder) noexcept {
  try {
    deallocate_slowly(block, nullptr, holder);
    after_free();
  } catch (const std::exception& error) {
    warn_noexcept("a buffer could not give its memory back", error);
  }
  static_cast<void>(store_.caches().at(block.cache)->let_go());
}

void PoolCore::pin_to_capture(const BlockRef& block, CUstream stream) {
  const Capture capture = capture_of(stream);
  const Locked locked{*this};
  StreamCache& home = *store_.caches().at(block.cache);
  const ScopeId scope = home.key().scope;
  if (scope == scope_of(capture)) return;
  // A private pool's blocks may be reused under its graphs, which run one after another.
  const PinPtr private_pin = is_capture(scope) ? nullptr : home.pin();
  const PinPtr pin = pins_.pin(capture, private_pin);
  if (!private_pin) home.add_graph(block, pin);
}

bool PoolCore::try_resize(Block& block, Bytes size, const Attachment& stream) {
  require_alive(*stream.context());
  if (settings_.backing != BackingKind::vmm || settings_.debug || size > Bins::kLargest ||
      !stream.is_ordinary()) {
    return false;
  }
  const Bytes spare = std::min(size * (kMostGrowthInPlace - 1), excess(settings_.ceiling(), size));
  Growable growable{{}, size, spare};
  if (block) {
    const Locked locked{*this};
    StreamCache& home = *store_.caches().at(Access::ref(block).cache);
    const std::lock_guard lock{home};
    const Record& record = *home.record_of(Access::ref(block));
    const Range present = growable.present = home.heap().extents().range(record.node);
    // Only its own stream's fence would guard the addresses or the bytes that it leaves.
    growable.may_relocate = record.life == Life::live;
    if (size <= present.size()) {
      const Address end =
          size < block.size() ? store_.backing().page_end(present.begin + size) : present.end;
      if (end != present.end && !growable.may_relocate) return false;
      SpareNodes::reserve();
      home.heap().extents().reserve(1);
      home.seat(present.part(present.begin, end), size, block);
      if (end != present.end) store_.backing().drop_spare(present.end);
      return true;
    }
  }
  const Order order =
      prepare({{size, kGrain}, Holder::growable, block, &growable}, Caller{stream}, nullptr);
  for (;;) {
    const Outcome outcome = serve(order, Patience::max_wait);
    // A new block may yet fit among other blocks' pages. A copy would need more than growth does.
    if (outcome == Outcome::served || outcome == Outcome::no_addresses || !block) {
      return outcome == Outcome::served;
    }
    if (!ask_handler(size - block.size())) fail_out_of_memory(order, size - block.size(), outcome);
  }
}

void PoolCore::leak(const BlockRef& block, std::shared_ptr<void> token) {
  const Locked locked{*this};
  leaked_[block.address].swap(token);
  store_.caches().at(block.cache)->change_holder(block, Holder::buffer, Holder::leaked);
}

std::optional<PoolCore::Adopted> PoolCore::adopt(Address address, const KeepAlive& pool) {
  const Locked locked{*this};
  StreamCache* home = store_.caches().home_of({address});
  if (home == nullptr) return std::nullopt;
  if (const auto block = home->change_holder({address}, Holder::leaked, Holder::buffer)) {
    return Adopted{*block, home->timeline(), std::move(leaked_.extract(address).mapped())};
  }
  const auto block = home->change_holder({address}, Holder::caller, Holder::buffer);
  if (!block) {
    fail(ErrorCode::invalid_value, "cannot take {:#x}: a buffer or a lease owns it", address);
  }
  if (orphaned_) home->keep_for_buffers(pool);
  const bool streamless = kind_of(home->key().stream) == KeyKind::none;
  return Adopted{*block, streamless ? nullptr : home->timeline(), nullptr};
}

void PoolCore::keep_for_buffers(const KeepAlive& pool) noexcept {
  const std::lock_guard lock{mutex_};
  orphaned_ = true;
  for (Index index = 0; store_.caches().at(index) != nullptr; ++index) {
    store_.caches().at(index)->keep_for_buffers(pool);
  }
}

}  // namespace millpond::detail
