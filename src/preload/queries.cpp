// The hooks that describe memory, and answer for the program's own blocks.
#include "api/defaults.hpp"
#include "base/text.hpp"
#include "driver/context_use.hpp"
#include "preload/accounts.hpp"
#include "preload/contexts.hpp"
#include "preload/hooks.hpp"
#include "preload/host_memory.hpp"
#include "sharing/borrowing.hpp"

namespace millpond::detail {
namespace {

// CU_CTX_SYNC_MEMOPS, for which headers before CUDA 12.1 have no name.
constexpr unsigned kContextSyncsMemops = 0x80;

/// Of the current context, or 0.
unsigned context_flags() {
  unsigned flags = 0;
  return api().cuCtxGetFlags(&flags) == CUDA_SUCCESS ? flags : 0;
}

/// Pages cannot have SYNC_MEMOPS, but a context can, for all memory. This gives it to each that is
/// known to reach the block. False if the driver cannot.
bool sync_memops_in_contexts_of(const Located& block) {
  const auto set = api().set_context_flags;
  std::vector<ContextPtr> contexts = block.pool->binding().peers();
  contexts.push_back(whole_of(block.stream->context()));
  if (CUcontext current = current_context()) contexts.push_back(DriverContext::borrow(current));
  return set != nullptr && std::ranges::all_of(contexts, [&](const ContextPtr& context) {
           const ContextUse use{*context};
           if (!use) return true;
           const ContextScope scope{context->handle()};
           const unsigned flags = context_flags();
           return (flags & kContextSyncsMemops) != 0 ||
                  set(flags | kContextSyncsMemops) == CUDA_SUCCESS;
         });
}

bool context_syncs_memops(const DriverContext& context) {
  const ContextUse use{context};
  if (!use) return false;
  const ContextScope scope{context.handle()};
  return (context_flags() & kContextSyncsMemops) != 0;
}

/// Replaces what the driver said of the page or the segment.
void correct(void* data, CUpointer_attribute attribute, const Located& block) {
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) store<CUdeviceptr>(data, block.address);
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE) store<std::size_t>(data, block.size);
  if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT ||
      attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE ||
      attribute == CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE) {
    // A driver pool's memory belongs to no context.
    const auto pool = kind_of(block.stream->key()) != KeyKind::none
                          ? driver_pool_of(block.pool->device(), block.address, block.size)
                          : std::nullopt;
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT) {
      store<CUcontext>(data, pool ? nullptr : block.stream->context()->handle());
    } else if (attribute == CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE) {
      store<CUmemoryPool>(data, pool.value_or(nullptr));
    } else if (!pool && !block.is_on_host &&
               StoreLock{block.pool->store(), Turn::none}->backing().exports_pages()) {
      store(data, true);
    }
  }
  if (attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && !block.is_whole &&
      context_syncs_memops(block.stream->context()->whole()))
    store(data, true);
  // Which pages lie under a block depends on the pool's history. The driver has one mapping there.
  if (block.pool->settings().backing == BackingKind::vmm) {
    const Bytes granule = block.pool->store().backing().granule();
    const Address begin = align_down(block.address, granule);
    if (attribute == CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR) store<CUdeviceptr>(data, begin);
    if (attribute == CU_POINTER_ATTRIBUTE_MAPPING_SIZE)
      store<std::size_t>(data, align_up(block.address + block.size, granule) - begin);
  }
  // The pages could be exported, but retain_handle gives none out.
  if (attribute == CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES) store<std::uint64_t>(data, 0);
  if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID) {
    // The driver counts its own up from zero.
    store<unsigned long long>(data, block.id | static_cast<std::uint64_t>(block.pool->device() + 1)
                                                   << 56U);
  }
}

/// The same for the pages of a borrowed block.
void correct(void* data, CUpointer_attribute attribute, const Borrowing& borrowed) {
  const Range block = borrowed.block();
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) store<CUdeviceptr>(data, block.begin);
  if (attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE) store<std::size_t>(data, block.size());
  if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT) store(data, borrowed.context().handle());
  if (attribute == CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES) store<std::uint64_t>(data, 0);
  if (attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID)
    store<unsigned long long>(data, borrowed.id() | std::uint64_t{0xff} << 56U);
}

}  // namespace

CUresult memory_info(decltype(&cuMemGetInfo) real, std::size_t* free, std::size_t* total) {
  return as_driver([&] {
    const Served* served = serve_current_context();
    const CUresult status = real(free, total);
    if (status != CUDA_SUCCESS || served == nullptr) return status;
    PoolCore& pool = *served->pool;
    // Not a framework's cap, which programs work out from these figures.
    const Bytes limit = pool.settings().limit.bytes;
    if (free != nullptr) {
      *free = std::min(excess(*free, pool.settings().headroom.bytes),
                       excess(limit, pool.observer().settled_stats().held_bytes));
      if (!g_cached_is_reserved.at(static_cast<std::size_t>(pool.device()))) {
        const Reading reading = pool.observer().census({.ask_driver = false});
        // Stranded bytes serve only a request that happens to fit between live blocks.
        *free += reading.stats.cached_bytes - reading.stranded;
      }
    }
    if (total != nullptr) *total = std::min(*total, limit);
    return status;
  });
}

CUresult device_size(decltype(&cuDeviceTotalMem) real, std::size_t* total, CUdevice device) {
  const CUresult status = real(total, device);
  if (status != CUDA_SUCCESS) return status;
  // It opens no pool, since that would start a context. Options that do not parse limit nothing.
  as_driver([&] {
    const Pool* pool = find_default_pool(device);
    const Amount limit = pool != nullptr ? Access::inside(*pool).core->settings().limit
                                         : settings_of(default_options()).on_device(*total).limit;
    *total = std::min<Bytes>(*total, limit.bytes);
    return status;
  });
  return status;
}

CUresult address_range(decltype(&cuMemGetAddressRange) real, CUdeviceptr* base, std::size_t* size,
                       CUdeviceptr address) {
  return as_driver([&] {
    const auto block = locate(address, Ownership::Match::inside);
    if (const auto host = block ? std::nullopt : locate_on_host(address))
      return host_address_range(real, base, size, *host);
    const BorrowingPtr borrowed = block ? nullptr : Borrowing::around(address);
    if (!borrowed && (!block || block->address == 0))
      return real(base, size, block ? kNowhere : address);
    store<CUdeviceptr>(base, block ? block->address : borrowed->block().begin);
    store<std::size_t>(size, block ? block->size : borrowed->block().size());
    return CUDA_SUCCESS;
  });
}

CUresult pointer_attribute(decltype(&cuPointerGetAttribute) real, void* data,
                           CUpointer_attribute attribute, CUdeviceptr address) {
  return as_driver([&] {
    const auto block = locate(address, Ownership::Match::inside);
    if (const auto host = block ? std::nullopt : locate_on_host(address))
      return host_attribute(real, data, attribute, address, *host);
    const CUresult status =
        real(data, attribute, block && block->address == 0 ? kNowhere : address);
    if (status != CUDA_SUCCESS) return status;
    if (block && block->address != 0) correct(data, attribute, *block);
    if (const BorrowingPtr borrowed = Borrowing::around(address))
      correct(data, attribute, *borrowed);
    return status;
  });
}

CUresult pointer_attributes(decltype(&cuPointerGetAttributes) real, unsigned count,
                            CUpointer_attribute* attributes, void** data, CUdeviceptr address) {
  return as_driver([&] {
    const auto block = locate(address, Ownership::Match::inside);
    if (const auto host = block ? std::nullopt : locate_on_host(address))
      return host_attributes(real, count, attributes, data, address, *host);
    const CUresult status =
        real(count, attributes, data, block && block->address == 0 ? kNowhere : address);
    const BorrowingPtr borrowed = block ? nullptr : Borrowing::around(address);
    if (status != CUDA_SUCCESS || (!block && !borrowed)) return status;
    for (unsigned i = 0; i < count; ++i) {
      if (!block) {
        correct(data[i], attributes[i], *borrowed);
      } else if (block->address != 0) {
        correct(data[i], attributes[i], *block);
      } else if (attributes[i] == CU_POINTER_ATTRIBUTE_HOST_POINTER) {
        store(data[i], address);  // The driver echoes an address that it does not know.
      }
    }
    return status;
  });
}

CUresult set_pointer_attribute(decltype(&cuPointerSetAttribute) real, const void* value,
                               CUpointer_attribute attribute, CUdeviceptr address) {
  return as_driver([&] {
    const auto block = locate(address, Ownership::Match::inside);
    const CUresult status =
        real(value, attribute, block && block->address == 0 ? kNowhere : address);
    if (status != CUDA_ERROR_NOT_SUPPORTED || !block || block->is_whole) return status;
    // A context keeps the flag, since its other blocks may need it.
    if (*static_cast<const unsigned char*>(value) == 0 || sync_memops_in_contexts_of(*block))
      return CUDA_SUCCESS;
    if (static std::atomic<bool> said{false}; !said.exchange(true)) {
      warn(text("the driver sets no SYNC_MEMOPS on memory from backing={}; run with backing=direct",
                name_of(block->pool->settings().backing)));
    }
    return status;
  });
}

CUresult retain_handle(decltype(&cuMemRetainAllocationHandle) real,
                       CUmemGenericAllocationHandle* handle, void* address) {
  // As for cuMemAlloc's memory. NCCL would take the page, neighbours and all, for the block.
  return as_driver([&] {
    const auto number = reinterpret_cast<Address>(address);
    const bool ours = locate(number, Ownership::Match::start) || Borrowing::around(number);
    return ours ? CUDA_ERROR_INVALID_VALUE : real(handle, address);
  });
}

}  // namespace millpond::detail
