// What the program in neighbour.cpp can do as an owner or a borrower.
#pragma once

#include <cuda.h>
#include <sys/resource.h>

#include <bit>
#include <filesystem>
#include <iomanip>
#include <optional>
#include <sstream>
#include <vector>

#include "millpond/millpond.h"
#include "millpond/millpond.hpp"

namespace millpond::test {

/// The verbs act on the newest block, whether that is its own or borrowed. A failure is answered
/// with its message, or with the driver's code.
class LendingVerbs {
 public:
  explicit LendingVerbs(const Context& gpu) : gpu_{gpu} {}

  std::optional<std::string> obey(const std::string& verb, const std::string& word) try {
    const CurrentContext current{gpu_};
    if (verb == "via") return via_ = word, "ok";
    if (verb == "make") return make(std::stoul(word));
    if (verb == "make-aligned") return make_aligned(std::stoul(word));
    if (verb == "free") return must(cuMemFree(take_newest().address));
    if (verb == "lend") return lend();
    if (verb == "borrow") return borrow(word);
    if (verb == "give-back") return give_back();
    if (verb == "write") return write(static_cast<unsigned>(std::stoul(word)));
    if (verb == "read") return read();
    if (verb == "address") return std::to_string(blocks_.back().address);
    if (verb == "size") return std::to_string(blocks_.back().size);
    if (verb == "pinned") return std::to_string(default_pool(0).stats().pinned_bytes);
    if (verb == "trim")
      return default_pool(0).trim(), std::to_string(default_pool(0).stats().held_bytes);
    if (verb == "limit-descriptors") return limit_descriptors(std::stoul(word));
    if (verb == "sockets") return count_sockets();
    if (verb == "high-descriptors") return count_high_descriptors();
    return std::nullopt;
  } catch (const std::runtime_error& error) {
    return error.what();
  }

 private:
  struct Held {
    CUdeviceptr address = 0;
    std::size_t size = 0;
    std::optional<Borrowed> borrowed;
  };

  static std::string must(CUresult status) {
    if (status != CUDA_SUCCESS) throw std::runtime_error{"CUDA error " + std::to_string(status)};
    return "ok";
  }
  static void must(millpond_status status) {
    if (status != MILLPOND_OK) throw std::runtime_error{millpond_last_error()};
  }
  static void* pointer_to(CUdeviceptr address) { return std::bit_cast<void*>(address); }

  Held take_newest() {
    Held newest = std::move(blocks_.back());
    blocks_.pop_back();
    return newest;
  }

  std::string make(std::size_t size) {
    CUdeviceptr address = 0;
    must(cuMemAlloc(&address, size));
    blocks_.push_back({address, size});
    return "ok";
  }

  /// As large as its alignment.
  std::string make_aligned(std::size_t size) {
    blocks_.push_back({default_pool(0).allocate(size, Alignment{size}).device_ptr(), size});
    return "ok";
  }

  [[nodiscard]] std::string lend() const {
    const CUdeviceptr address = blocks_.back().address;
    LoanHandle handle{};
    if (via_ == "c++") handle = default_pool(0).lend(pointer_to(address));
    if (via_ == "c")
      must(millpond_lend(reinterpret_cast<millpond_loan_handle*>(&handle), pointer_to(address)));
    if (via_ == "driver")
      must(cuIpcGetMemHandle(reinterpret_cast<CUipcMemHandle*>(&handle), address));
    std::ostringstream digits;
    for (const unsigned byte : handle)
      digits << std::hex << std::setw(2) << std::setfill('0') << byte;
    return digits.str();
  }

  std::string borrow(const std::string& digits) {
    LoanHandle handle{};
    for (std::size_t i = 0; i < handle.size(); ++i)
      handle.at(i) = static_cast<unsigned char>(std::stoul(digits.substr(2 * i, 2), nullptr, 16));
    Held held;
    if (via_ == "c++") {
      held.address = held.borrowed.emplace(handle, gpu_).device_ptr();
      held.size = held.borrowed->size();
    } else if (via_ == "c") {
      void* pointer = nullptr;
      must(millpond_borrow(&pointer, &held.size, reinterpret_cast<millpond_loan_handle*>(&handle),
                           0));
      held.address = std::bit_cast<CUdeviceptr>(pointer);
    } else {
      CUdeviceptr start = 0;
      must(cuIpcOpenMemHandle(&held.address, std::bit_cast<CUipcMemHandle>(handle), 1));
      must(cuMemGetAddressRange(&start, &held.size, held.address + 1));
      if (start != held.address) return "its range starts elsewhere";
    }
    blocks_.push_back(std::move(held));
    return "ok";
  }

  std::string give_back() {
    const Held held = take_newest();
    if (via_ == "c") must(millpond_give_back(pointer_to(held.address)));
    if (via_ == "driver") must(cuIpcCloseMemHandle(held.address));
    return "ok";
  }

  /// The first word, the last, and some between.
  [[nodiscard]] std::vector<CUdeviceptr> places() const {
    const Held& held = blocks_.back();
    std::vector<CUdeviceptr> all{held.address + held.size - 4};
    for (std::size_t part = 0; part < 16; ++part)
      all.push_back(held.address + held.size / 64 * 4 * part);
    return all;
  }

  [[nodiscard]] std::string write(unsigned word) const {
    for (const CUdeviceptr place : places()) must(cuMemsetD32Async(place, word, 1, nullptr));
    return must(cuCtxSynchronize());
  }

  [[nodiscard]] std::string read() const {
    std::optional<unsigned> same;
    for (const CUdeviceptr place : places()) {
      unsigned word = 0;
      must(cuMemcpyDtoH(&word, place, sizeof word));
      if (same.value_or(word) != word) return "mixed";
      same = word;
    }
    return std::to_string(same.value_or(0));
  }

  static std::string count_sockets() {
    int count = 0;
    for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
      std::error_code closed;
      count += entry.is_socket(closed) ? 1 : 0;
    }
    return std::to_string(count);
  }

  static std::string count_high_descriptors() {
    int count = 0;
    for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"})
      count += std::stoi(entry.path().filename()) >= 1024 ? 1 : 0;
    return std::to_string(count);
  }

  static std::string limit_descriptors(rlim_t most) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = most;
    return setrlimit(RLIMIT_NOFILE, &limit) == 0 ? "ok" : "refused";
  }

  Context gpu_;
  std::string via_ = "c++";
  std::vector<Held> blocks_;
};

}  // namespace millpond::test
