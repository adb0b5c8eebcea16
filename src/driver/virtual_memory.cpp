// Reservations, physical memory and mappings.
#include "driver/virtual_memory.hpp"

#include <fcntl.h>

namespace millpond::detail {

std::unique_ptr<Reservation> Reservation::make(Bytes size) {
  std::unique_ptr<Reservation> reservation{new Reservation};
  if (api().cuMemAddressReserve(&reservation->begin_, size, 0, 0, 0) != CUDA_SUCCESS) {
    return nullptr;
  }
  reservation->size_ = size;
  return reservation;
}

Reservation::~Reservation() {
  if (size_ != 0) api().cuMemAddressFree(begin_, size_);
}

PhysicalMemory::PhysicalMemory(Bytes size, const CUmemAllocationProp& properties) : size_{size} {
  check(api().cuMemCreate(&handle_, size, &properties, 0), "cuMemCreate");
}

PhysicalMemory::PhysicalMemory(Bytes size, const Descriptor& exported) : size_{size} {
  void* number = reinterpret_cast<void*>(std::intptr_t{exported.get()});  // NOLINT(*-int-to-ptr)
  check(api().cuMemImportFromShareableHandle(&handle_, number,
                                             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
        "cuMemImportFromShareableHandle");
}

Descriptor PhysicalMemory::export_descriptor() {
  int number = -1;
  const std::lock_guard lock{calls_};
  check(api().cuMemExportToShareableHandle(&number, handle_,
                                           CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
        "cuMemExportToShareableHandle");
  fcntl(number, F_SETFD, FD_CLOEXEC);  // The driver does not promise this.
  return Descriptor{number};
}

void PhysicalMemory::keep_export(std::shared_ptr<const void> owner) {
  const std::lock_guard lock{calls_};
  kept_export_.swap(owner);
}

std::shared_ptr<const void> PhysicalMemory::kept_export() {
  const std::lock_guard lock{calls_};
  return kept_export_;
}

bool PhysicalMemory::release() noexcept {
  kept_export_.reset();
  if (size_ != 0 && api().cuMemRelease(handle_) == CUDA_SUCCESS) size_ = 0;
  return size_ == 0;
}

Mapping::Mapping(Address begin, std::shared_ptr<PhysicalMemory> memory)
    : begin_{begin}, memory_{std::move(memory)} {
  const std::lock_guard lock{memory_->calls_};
  check(api().cuMemMap(begin_, size(), 0, memory_->handle(), 0), "cuMemMap");
}

void Mapping::set_access(std::span<const CUmemAccessDesc> access) const {
  const std::lock_guard lock{memory_->calls_};
  check(api().cuMemSetAccess(begin_, size(), access.data(), access.size()), "cuMemSetAccess");
}

bool Mapping::unmap() noexcept {
  const std::lock_guard lock{memory_->calls_};
  if (begin_ != 0 && api().cuMemUnmap(begin_, size()) == CUDA_SUCCESS) begin_ = 0;
  return begin_ == 0;
}

}  // namespace millpond::detail
