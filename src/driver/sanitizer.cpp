// The NVTX calls for compute-sanitizer.
#include "driver/sanitizer.hpp"

#include <cstdlib>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "base/process.hpp"

#if __has_include(<nvtx3/nvToolsExtMem.h>)
#include <nvtx3/nvToolsExtMem.h>
#define MILLPOND_NVTX
#endif

namespace millpond::detail::sanitizer {

bool is_present() noexcept {
  // Profilers take NVTX calls by the same variable.
  static const char* const tool = std::getenv("NVTX_INJECTION64_PATH");  // NOLINT(*-mt-unsafe)
  static const bool present =
      tool != nullptr &&
      std::string_view{tool}.find("libsanitizer-collection") != std::string_view::npos;
  return present;
}

#ifdef MILLPOND_NVTX
namespace {

struct Segment {
  nvtxMemHeapHandle_t heap = nullptr;
  const void* block = nullptr;
};

struct Segments {
  std::mutex mutex;  // A leaf.
  nvtxDomainHandle_t domain = nvtxDomainCreateA("millpond");
  std::unordered_map<Address, Segment> by_address;
};

template <typename Description>
Description describe() {
  Description description{};
  description.extCompatID = NVTX_EXT_COMPATID_MEM;
  description.structSize = sizeof(description);
  return description;
}

nvtxMemVirtualRangeDesc_t range_of(Address begin, Bytes size) {
  return {size, reinterpret_cast<const void*>(begin)};  // NOLINT(performance-no-int-to-ptr)
}

/// Hides the segment's block, and calls then(domain, segment). Nothing happens to an unknown one.
template <typename Then>
void with_emptied(Address address, Then then) noexcept {
  if (!is_present()) return;
  auto& segments = immortal<Segments>();
  const std::lock_guard lock{segments.mutex};
  const auto found = segments.by_address.find(address);
  if (found == segments.by_address.end()) return;
  Segment& segment = found->second;
  if (segment.block != nullptr) {
    const nvtxMemRegionRef_t block{std::exchange(segment.block, nullptr)};
    auto batch = describe<nvtxMemRegionsUnregisterBatch_t>();
    batch.refType = NVTX_MEM_REGION_REF_TYPE_POINTER;
    batch.refCount = 1;
    batch.refElementSize = sizeof(block);
    batch.refElements = &block;
    nvtxMemRegionsUnregister(segments.domain, &batch);
  }
  then(segments.domain, segment);
  if (segment.heap == nullptr) segments.by_address.erase(found);
}

}  // namespace

void add_segment(Address segment, Bytes size) noexcept try {
  if (!is_present()) return;
  auto& segments = immortal<Segments>();
  const std::lock_guard lock{segments.mutex};
  Segment& entry = segments.by_address[segment];
  const nvtxMemVirtualRangeDesc_t range = range_of(segment, size);
  auto heap = describe<nvtxMemHeapDesc_t>();
  heap.usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR;
  heap.type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
  heap.typeSpecificDescSize = sizeof(range);
  heap.typeSpecificDesc = &range;
  entry = {nvtxMemHeapRegister(segments.domain, &heap)};
  if (entry.heap == nullptr) segments.by_address.erase(segment);
} catch (const std::bad_alloc&) {
  return;  // Then all of it stays in bounds.
}

void remove_segment(Address segment) noexcept {
  with_emptied(segment, [](nvtxDomainHandle_t domain, Segment& entry) {
    nvtxMemHeapUnregister(domain, std::exchange(entry.heap, nullptr));
  });
}

void show_block(Address segment, Address begin, Bytes size) noexcept {
  with_emptied(segment, [&](nvtxDomainHandle_t domain, Segment& entry) {
    const nvtxMemVirtualRangeDesc_t range = range_of(begin, size);
    auto batch = describe<nvtxMemRegionsRegisterBatch_t>();
    batch.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
    batch.heap = entry.heap;
    batch.regionCount = 1;
    batch.regionDescElementSize = sizeof(range);
    batch.regionDescElements = &range;
    nvtxMemRegionsRegister(domain, &batch);
    entry.block = range.ptr;
  });
}

void hide_block(Address segment) noexcept {
  with_emptied(segment, [](nvtxDomainHandle_t /*domain*/, Segment& /*entry*/) {});
}

#else

void add_segment(Address /*segment*/, Bytes /*size*/) noexcept {}
void remove_segment(Address /*segment*/) noexcept {}
void show_block(Address /*segment*/, Address /*begin*/, Bytes /*size*/) noexcept {}
void hide_block(Address /*segment*/) noexcept {}

#endif

}  // namespace millpond::detail::sanitizer
