// The library's side of Python's regions.
#include "api/defaults.hpp"
#include "api/named_regions.hpp"
#include "base/text.hpp"
#include "pool/pause.hpp"
#include "python/bridge.hpp"
#include "stats/call_filter.hpp"

namespace millpond::detail::bridge {
namespace {

std::vector<RegionPtr> regions_named(const RegionNames& names) {
  if (!names) return find_named_regions(nullptr);
  std::set<RegionPtr> found;
  for (const std::string& name : *names) found.insert(find_named_regions(name.c_str()).front());
  return {found.begin(), found.end()};
}

/// Calls visit(region, part, state) with no pause or resume at work, if the address is paused.
template <typename Visit>
bool visit_paused(Address address, Visit visit) {
  const WithoutHostLock unlocked;
  for (const RegionPtr& region : find_named_regions(nullptr)) {
    const std::lock_guard pause_lock{region->pause_mutex()};
    const AddressMap::Owner owner = AddressMap::find(address).value_or(AddressMap::Owner{});
    for (RegionCore::Part* part : region->parts()) {
      if (&part->pool->store() != owner.store || owner.cache == kNone) continue;
      const CachePtr cache = part->pool->store().caches().at(owner.cache);
      if (!cache) continue;
      std::unique_lock cache_lock{*cache};
      if (!cache->pause().is_paused || cache->pause().region != region->mark()) continue;
      const std::set<Range> absent = cache->pause().absent;
      cache_lock.unlock();
      visit(*region, *part, absent);
      return true;
    }
  }
  return false;
}

bool is_keeping_function(std::string_view /*library*/, std::string_view function) {
  constexpr std::array kParts{"getCurrentCUDABlasHandle", "getCUDABlasLtWorkspace", "CUDAGenerator",
                              "CUDAGraph13capture_begin", "register_generator_state"};
  return std::ranges::any_of(
      kParts, [&](const char* part) { return function.find(part) != std::string_view::npos; });
}

struct PyTorchKeeping : CallFilter {
  PyTorchKeeping() : CallFilter{is_keeping_function} {}
};

}  // namespace

RegionEntry* begin_stay(const char* name, std::optional<Contents> contents) {
  return enter_region(name != nullptr ? open_named_region(name, contents) : nullptr);
}

void move_stay(RegionEntry& stay, const char* name) {
  stay.region = name != nullptr ? find_named_regions(name).front() : nullptr;
}

void end_stay(RegionEntry& stay) noexcept {
  if (!leave_region(&stay)) stay.is_abandoned = true;
}

void pause(const RegionNames& names, std::optional<Contents> contents) {
  pause_regions(regions_named(names), contents);
}

void resume(const RegionNames& names) { resume_regions(regions_named(names)); }

bool is_paused(const char* name) { return find_named_regions(name).front()->mark()->is_closed; }

bool is_paused_at(std::uint64_t address) {
  return visit_paused(address, [](const auto&... /*unused*/) {});
}

void read_paused(std::uint64_t address, std::span<std::byte> into) {
  const auto copy = [&](RegionCore& region, RegionCore::Part& part, const std::set<Range>& absent) {
    const RelaxedCaptureMode relaxed;
    // What was not saved may be on a page that stayed.
    for (const Range& gap : part.saved.read({address, address + into.size()}, into.data())) {
      const auto overlaps = [&](Range page) {
        return page.begin < gap.end && gap.begin < page.end;
      };
      if (std::ranges::any_of(absent, overlaps)) {
        fail(ErrorCode::invalid_value, "region {} was paused without its contents",
             quote(region.mark()->name));
      }
      CopyStream stream{part.pool->binding().context()};
      stream.to_host(into.data() + (gap.begin - address), gap);
      stream.finish();
    }
  };
  if (!visit_paused(address, copy)) fail(ErrorCode::invalid_value, "{:#x} is not paused", address);
}

bool involves_region(const Pool& pool) noexcept {
  return concerns_a_region(Access::inside(pool).scope);
}

bool is_outside_in_capture(const Pool& pool, CUstream_st* stream) {
  const auto& [core, scope] = Access::inside(pool);
  if (is_in_a_region() || !scope || !scope->has_region()) return false;
  const std::optional<Capture> capture = Caller{stream, core->binding().handle()}.capture();
  return capture && capture->id == scope->capture_in_region().id &&
         !has_joined_a_stay(*scope, capture->id);
}

bool is_pytorch_keeping() { return immortal<PyTorchKeeping>().is_on_stack(); }

}  // namespace millpond::detail::bridge
