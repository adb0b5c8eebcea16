// The vmm backing.
#include "backing/vmm.hpp"

#include <algorithm>

#include "backing/growth_plan.hpp"
#include "base/messages.hpp"
#include "base/text.hpp"

namespace millpond::detail {
namespace {

// In devices' worth of addresses. Holes between live blocks and waiting aliases use them up.
constexpr Bytes kFirstReservation = 4;
constexpr Bytes kMostAddresses = 64;

bool is_out_of_memory(const Error& error) {
  return error.driver_status() == CUDA_ERROR_OUT_OF_MEMORY;
}

}  // namespace

VmmBacking::VmmBacking(int device, const DeviceInfo& info)
    : device_{device},
      granule_{info.granule},
      device_memory_{align_up(info.memory, info.granule)},
      properties_{plain_memory_of(device)},
      flags_untested_{info.rdma || info.exportable},
      access_{read_write_for(device)} {
  // These cost nothing, and let NCCL and RDMA libraries register pooled memory.
  properties_.allocFlags.gpuDirectRDMACapable = info.rdma ? 1 : 0;
  if (info.exportable) properties_.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
}

Plan VmmBacking::plan(Request request, const Offers& offers, const Terms& terms) const {
  const auto window = choose_window(request, offers.usable, holes_.ranges(), granule_);
  if (!window) return Plan{Shortage::addresses};
  return plan_pages(*window, offers, pages_, granule_, terms);
}

Plan VmmBacking::plan_growable(const Growable& block, const Offers& offers,
                               const Terms& terms) const {
  std::vector<Range> holes = holes_.ranges();
  if (const auto own = spares_.find(block.present.end); own != spares_.end()) {
    holes.push_back(own->second);
  }
  return plan_growth(block, merged(std::move(holes)), offers, pages_, granule_, terms);
}

Address VmmBacking::page_end(Address address) const {
  return range_of(*std::prev(pages_.lower_bound(address))).end;
}

void VmmBacking::drop_spare(Address end) {
  if (const auto spare = spares_.extract(end)) holes_.add(spare.mapped());
}

PageTable VmmBacking::map_steps(const Plan& plan, const CUmemAllocationProp& properties) const {
  PageTable mapped;  // Undoes every step if one fails.
  for (const Plan::Step& step : plan.steps) {
    auto memory = step.source != 0
                      ? pages_.at(step.source).memory()
                      : std::make_shared<PhysicalMemory>(step.target.size(), properties);
    const Address at = step.target.begin;
    mapped.try_emplace(at, at, std::move(memory)).first->second.set_access(access_);
  }
  return mapped;
}

PageTable VmmBacking::map_steps_or_drop_flags(const Plan& plan) {
  try {
    return map_steps(plan, properties_);
  } catch (const Error& error) {
    // Some systems advertise the optional flags and then refuse them, at any of the three calls.
    if (!flags_untested_ || is_out_of_memory(error)) throw;
    PageTable mapped = map_steps(plan, plain_memory_of(device_));
    properties_ = plain_memory_of(device_);
    warn(text("device {} refused exportable, RDMA-capable pages ({}); using plain ones", device_,
              error.what()));
    return mapped;
  }
}

Range VmmBacking::carry_out(const Plan& plan) {
  PageTable mapped = map_steps_or_drop_flags(plan);
  drop_spare(plan.old_end);
  if (plan.spare.size() != 0) {
    holes_.remove(plan.spare);
    spares_.emplace(plan.spare.begin, plan.spare);
  }
  for (const Plan::Step& step : plan.steps) {
    holes_.remove(step.target);
    if (step.source != 0) aliases_.insert(pages_.extract(step.source));
    ++(step.source != 0 ? counters_.moved : counters_.created);
  }
  pages_.merge(mapped);
  counters_.held += plan.created_bytes;
  counters_.created_bytes += plan.created_bytes;
  flags_untested_ = flags_untested_ && plan.created_bytes == 0;
  return plan.result;
}

bool VmmBacking::drop_alias(Address source) {
  const auto alias = aliases_.find(source);
  if (!alias->second.unmap()) return false;
  holes_.add(range_of(*alias));
  aliases_.erase(alias);
  return true;
}

bool VmmBacking::reserve_addresses(Request request) {
  SpareNodes::reserve();
  const Bytes least = align_up(request.padded_size(), granule_);
  const Bytes most = excess(kMostAddresses * device_memory_, counters_.addresses);
  for (Bytes size = std::min(std::max(kFirstReservation * device_memory_, least), most);
       size >= least; size = std::max(align_up(size / 2, granule_), least)) {
    if (auto reservation = Reservation::make(size)) {
      const Address begin = reservation->begin();
      reservations_.emplace(begin, std::move(reservation));
      holes_.add({begin, begin + size, begin});
      counters_.addresses += size;
      return true;
    }
    if (size == least) break;
  }
  return false;
}

void VmmBacking::release(std::span<const Range> idle, Bytes goal, RangeSet& listed) {
  finish_releases();
  for (const Range& free : idle) {
    auto page = pages_.lower_bound(free.begin);
    while (page != pages_.end() && range_of(*page).end <= free.end && counters_.held > goal) {
      SpareNodes::reserve();
      const bool aliased = page->second.memory().use_count() > 1;
      if (aliased || !page->second.unmap()) {
        ++page;
        continue;
      }
      listed.remove(range_of(*page));
      holes_.add(range_of(*page));
      unmapped_.push_back(page->second.memory());
      page = pages_.erase(page);
      finish_releases();
    }
  }
}

void VmmBacking::finish_releases() {
  std::erase_if(unmapped_, [this](const std::shared_ptr<PhysicalMemory>& memory) {
    const Bytes size = memory->size();
    if (!memory->release()) return false;
    counters_.held -= size;
    ++counters_.released;
    return true;
  });
}

void VmmBacking::enable_peer_access(const ContextPtr& peer) {
  const int device = peer->device();
  const auto is_peer = [device](const CUmemAccessDesc& to) { return to.location.id == device; };
  if (std::any_of(access_.begin(), access_.end(), is_peer)) return;
  // After a failure some pages have the access and the rest do not; a second call mends that.
  const CUmemAccessDesc access = read_write_for(device);
  for (const auto& [address, page] : pages_) page.set_access({&access, 1});
  access_.push_back(access);
}

bool VmmBacking::owns(Address address) const {
  const auto after = reservations_.upper_bound(address);
  return after != reservations_.begin() && address < std::prev(after)->second->end();
}

void VmmBacking::retire(Range range) {
  // A program that resets without end must not use up all the addresses.
  if (retired_ > kMostAddresses / 2 * device_memory_) return;
  SpareNodes::reserve();
  const Bytes before = holes_.bytes();
  holes_.remove({align_down(range.begin, granule_), align_up(range.end, granule_)});
  retired_ += before - holes_.bytes();
}

std::vector<Range> VmmBacking::ranges() const {
  std::vector<Range> all;
  all.reserve(pages_.size());
  for (const auto& page : pages_) all.push_back(range_of(page));
  return merged(std::move(all));
}

Range VmmBacking::range_of(const PageTable::value_type& page) const {
  const Address base = std::prev(reservations_.upper_bound(page.first))->first;
  return {page.first, page.first + page.second.size(), base};
}

}  // namespace millpond::detail
