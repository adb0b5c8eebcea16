// Owners of the three things in virtual memory management: addresses, memory and mappings.
#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "base/bits.hpp"
#include "base/descriptor.hpp"
#include "driver/api.hpp"

namespace millpond::detail {

class Reservation {
 public:
  /// Null if the driver has no such range to give.
  static std::unique_ptr<Reservation> make(Bytes size);

  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

  [[nodiscard]] Address begin() const noexcept { return begin_; }
  [[nodiscard]] Address end() const noexcept { return begin_ + size_; }
  [[nodiscard]] Bytes size() const noexcept { return size_; }

 private:
  Reservation() = default;

  CUdeviceptr begin_ = 0;
  Bytes size_ = 0;
};

class PhysicalMemory {
 public:
  PhysicalMemory(Bytes size, const CUmemAllocationProp& properties);
  /// Another process's. The descriptor may be closed afterwards.
  PhysicalMemory(Bytes size, const Descriptor& exported);
  PhysicalMemory(const PhysicalMemory&) = delete;
  PhysicalMemory& operator=(const PhysicalMemory&) = delete;
  ~PhysicalMemory() { release(); }

  /// False if the driver refused; the memory is then still ours.
  bool release() noexcept;
  /// For another process. The memory lasts for as long as the descriptor is open.
  [[nodiscard]] Descriptor export_descriptor();
  /// Keeps the owner of such a descriptor until the release.
  void keep_export(std::shared_ptr<const void> owner);
  [[nodiscard]] std::shared_ptr<const void> kept_export();

  [[nodiscard]] CUmemGenericAllocationHandle handle() const noexcept { return handle_; }
  [[nodiscard]] Bytes size() const noexcept { return size_; }

 private:
  friend class Mapping;

  CUmemGenericAllocationHandle handle_ = 0;
  Bytes size_;
  // Held over each call on one of its mappings. Driver 580 fails some with CUDA_ERROR_UNKNOWN when
  // two threads make them at once, as when one unmaps an alias while another moves the page on.
  std::mutex calls_;
  std::shared_ptr<const void> kept_export_;  // Under that mutex, until the release.
};

/// Several mappings may share one memory, which lasts as long as any of them.
class Mapping {
 public:
  Mapping(Address begin, std::shared_ptr<PhysicalMemory> memory);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { unmap(); }

  void set_access(std::span<const CUmemAccessDesc> access) const;

  /// Does not wait for kernels. False if the driver refused; the mapping then stands.
  bool unmap() noexcept;

  [[nodiscard]] const std::shared_ptr<PhysicalMemory>& memory() const noexcept { return memory_; }
  [[nodiscard]] Bytes size() const noexcept { return memory_->size(); }

 private:
  CUdeviceptr begin_;
  std::shared_ptr<PhysicalMemory> memory_;
};

}  // namespace millpond::detail
