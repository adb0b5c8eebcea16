// The hooks that describe page-locked host memory, or would change its registration.
#include <algorithm>
#include <mutex>

#include "preload/host_memory.hpp"

namespace millpond::detail {
namespace {

/// Allocations of one byte that are really the driver's. What it says of such memory is not all
/// documented, so a question about a block is put to it about one of these.
class HostSpecimens {
 public:
  void* like(const HostBlock& block) {
    if (void* known = find(block)) return known;
    const RelaxedCaptureMode relaxed;
    const ContextScope scope{block.context->handle()};
    void* made = nullptr;
    check(api().cuMemHostAlloc(&made, 1, block.flags), "cuMemHostAlloc");
    const std::lock_guard lock{mutex_};
    all_.push_back({block.context, block.flags, made});
    return made;
  }

 private:
  struct Specimen {
    ContextPtr context;  // Which frees it in the end.
    unsigned flags = 0;
    void* pointer = nullptr;
  };

  void* find(const HostBlock& block) {
    const std::lock_guard lock{mutex_};
    std::erase_if(all_, [](const Specimen& each) { return each.context->was_seen_gone(); });
    const auto found = std::ranges::find_if(all_, [&](const Specimen& each) {
      return each.context == block.context && each.flags == block.flags;
    });
    return found != all_.end() ? found->pointer : nullptr;
  }

  std::mutex mutex_;
  std::vector<Specimen> all_;
};

/// What to ask the driver about in place of a pointer in that block, which may have been freed.
void* specimen_for(const HostBlock& block) {
  return block.address != 0 ? immortal<HostSpecimens>().like(block) : host_pointer(kNowhere);
}

std::optional<HostBlock> block_under(const void* pointer) {
  return locate_on_host(reinterpret_cast<Address>(pointer));
}

/// Replaces what the driver said of the segment.
void correct_on_host(void* data, CUpointer_attribute attribute, const HostBlock& block) {
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) store<CUdeviceptr>(data, block.address);
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE) store<std::size_t>(data, block.size);
  // Apart from the driver's ids, and from those of device blocks.
  if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID)
    store<unsigned long long>(data, block.id | std::uint64_t{0xfe} << 56U);
}

}  // namespace

CUresult host_flags(decltype(&cuMemHostGetFlags) real, unsigned* flags, void* pointer) {
  return as_driver([&] {
    const auto block = block_under(pointer);
    const CUresult status = real(flags, block ? specimen_for(*block) : pointer);
    // The driver packs small blocks together, and gives for each whether the first was portable.
    if (status == CUDA_SUCCESS && block)
      *flags = (*flags & ~unsigned{CU_MEMHOSTALLOC_PORTABLE}) | block->flags;
    return status;
  });
}

CUresult host_device_pointer(decltype(&cuMemHostGetDevicePointer) real, CUdeviceptr* address,
                             void* pointer, unsigned flags) {
  return as_driver([&] {
    const auto block = block_under(pointer);
    return real(address, block && block->address == 0 ? host_pointer(kNowhere) : pointer, flags);
  });
}

CUresult register_host(decltype(&cuMemHostRegister) real, void* pointer, std::size_t size,
                       unsigned flags) {
  return as_driver([&] {
    const auto block = block_under(pointer);
    if (!block) return with_host_retry([&] { return real(pointer, size, flags); });
    if (block->address == 0) return CUDA_ERROR_INVALID_VALUE;
    return real(specimen_for(*block), std::min<std::size_t>(size, 1), flags);
  });
}

CUresult unregister_host(decltype(&cuMemHostUnregister) real, void* pointer) {
  // For a segment's first block, the driver would unregister the segment.
  return as_driver([&] {
    const auto block = block_under(pointer);
    return real(block ? specimen_for(*block) : pointer);
  });
}

CUresult host_address_range(decltype(&cuMemGetAddressRange) real, CUdeviceptr* base,
                            std::size_t* size, const HostBlock& block) {
  const CUresult status = real(base, size, block.address != 0 ? block.address : kNowhere);
  if (status != CUDA_SUCCESS) return status;
  store<CUdeviceptr>(base, block.address);
  store<std::size_t>(size, block.size);
  return status;
}

CUresult host_attribute(decltype(&cuPointerGetAttribute) real, void* data,
                        CUpointer_attribute attribute, Address address, const HostBlock& block) {
  const CUresult status = real(data, attribute, block.address != 0 ? address : kNowhere);
  if (status == CUDA_SUCCESS && block.address != 0) correct_on_host(data, attribute, block);
  return status;
}

CUresult host_attributes(decltype(&cuPointerGetAttributes) real, unsigned count,
                         CUpointer_attribute* attributes, void** data, Address address,
                         const HostBlock& block) {
  const CUresult status = real(count, attributes, data, block.address != 0 ? address : kNowhere);
  for (unsigned i = 0; status == CUDA_SUCCESS && i < count; ++i) {
    if (block.address != 0) {
      correct_on_host(data[i], attributes[i], block);
    } else if (attributes[i] == CU_POINTER_ATTRIBUTE_HOST_POINTER) {
      store(data[i], address);
    }
  }
  return status;
}

}  // namespace millpond::detail
