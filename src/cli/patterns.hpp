// Fills device memory and checks it, in stream order, without making the host wait.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/bits.hpp"
#include "driver/api.hpp"
#include "millpond/context.hpp"

namespace millpond::cli {

/// Its context must be current in every call.
class Patterns {
 public:
  explicit Patterns(const Context& context);
  Patterns(const Patterns&) = delete;
  Patterns& operator=(const Patterns&) = delete;
  ~Patterns();

  /// Repeats `word`, which is not 0, over bytes that start at a multiple of four.
  void fill(detail::Address address, detail::Bytes size, std::uint32_t word, CUstream stream) const;
  void check(detail::Address address, detail::Bytes size, std::uint32_t word,
             CUstream stream) const;

  /// The word of a finished check that failed, or 0. Reading it clears it.
  [[nodiscard]] std::uint32_t take_mismatch() const { return mismatch_->exchange(0); }

 private:
  const detail::Api& api_;
  Context context_;
  CUmodule module_ = nullptr;
  CUfunction kernel_ = nullptr;
  std::atomic<std::uint32_t>* mismatch_ = nullptr;  // Pinned, so that the kernel can write it.
};

}  // namespace millpond::cli
