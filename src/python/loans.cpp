// Lending a block that a library knows only by an address.
#include "pool/pools.hpp"
#include "python/bridge.hpp"
#include "sharing/lender.hpp"
#include "store/address_map.hpp"

namespace millpond::detail::bridge {

std::optional<Lent> lend_around(std::uint64_t address, bool for_legacy_ipc) {
  require_original_process();
  const std::shared_ptr<PoolCore> pool = open_pool_at(address);
  const auto owner = AddressMap::find(address);
  if (!pool || !owner) return std::nullopt;
  const auto block = pool->ownership().find(address, owner->cache, Ownership::Match::inside);
  if (!block) return std::nullopt;
  // For an address in no live block, either of these throws.
  const BlockRef start{block->address != 0 ? block->address : address};
  const auto drivers = for_legacy_ipc ? lendable(*pool, start).whole : std::nullopt;
  const Bytes offset = address - start.address;
  return drivers ? Lent{std::bit_cast<LoanHandle>(drivers->handle), drivers->offset + offset}
                 : Lent{lend(*pool, start), offset};
}

bool is_loan(const LoanHandle& handle) noexcept { return LoanAddress::in(handle).has_value(); }

}  // namespace millpond::detail::bridge
