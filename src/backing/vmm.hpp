// Pages from cuMemCreate, mapped into reserved addresses and moved to where they are needed.
#pragma once

#include <memory>
#include <vector>

#include "backing/backing.hpp"
#include "backing/page_plan.hpp"
#include "driver/virtual_memory.hpp"
#include "placement/range_set.hpp"

namespace millpond::detail {

class VmmBacking final : public Backing {
 public:
  VmmBacking(int device, const DeviceInfo& info);

  [[nodiscard]] BackingKind kind() const noexcept override { return BackingKind::vmm; }
  [[nodiscard]] Plan plan(Request request, const Offers& offers, const Terms& terms) const override;
  [[nodiscard]] Plan plan_growable(const Growable& block, const Offers& offers,
                                   const Terms& terms) const override;
  [[nodiscard]] Address page_end(Address address) const override;
  void drop_spare(Address end) override;
  Range carry_out(const Plan& plan) override;
  bool drop_alias(Address source) override;
  bool reserve_addresses(Request request) override;
  void release(std::span<const Range> idle, Bytes goal, RangeSet& listed) override;
  [[nodiscard]] bool is_releasing() const noexcept override { return !unmapped_.empty(); }
  void finish_releases() override;
  void enable_peer_access(const ContextPtr& peer) override;
  bool move_to(const ContextPtr& /*context*/) override { return true; }
  [[nodiscard]] Bytes bytes_touched_by(std::span<const Range> ranges) const override {
    return bytes_touched(pages_, ranges, [](const Mapping& page) { return page.size(); });
  }
  [[nodiscard]] bool owns(Address address) const override;
  void retire(Range range) override;
  [[nodiscard]] std::vector<Range> ranges() const override;

 private:
  [[nodiscard]] PageTable map_steps(const Plan& plan, const CUmemAllocationProp& properties) const;
  PageTable map_steps_or_drop_flags(const Plan& plan);
  [[nodiscard]] Range range_of(const PageTable::value_type& page) const;

  int device_;
  Bytes granule_;
  Bytes device_memory_;
  CUmemAllocationProp properties_;
  bool flags_untested_;
  Bytes retired_ = 0;
  std::vector<CUmemAccessDesc> access_;

  // Destroyed from the last: mappings go before their addresses.
  std::map<Address, std::unique_ptr<Reservation>> reservations_;
  RangeSet holes_;
  NodeMap<Address, Range> spares_;  ///< Unbacked too, but each kept for the block before it.
  NodeList<std::shared_ptr<PhysicalMemory>> unmapped_;  ///< The driver refused their release.
  PageTable aliases_;
  PageTable pages_;
};

}  // namespace millpond::detail
