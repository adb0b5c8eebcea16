// Using a block of another process, with no copy.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "millpond/context.hpp"
#include "millpond/impl/export.hpp"

namespace millpond {

namespace detail {
class Borrowing;
}  // namespace detail

/// What Pool::lend gives. Send these bytes by any means to another process of the same user.
using LoanHandle = std::array<unsigned char, 64>;

/// A lent block, mapped in this process. Its bytes stay valid if the owner frees the block, and if
/// the owner ends, unless the block is direct or shareable. Those that are made from one handle in
/// one context share an address and a loan.
class MILLPOND_API Borrowed {
 public:
  /// Also opens the bytes of a CUipcMemHandle. Throws if the block was freed, or its owner has gone
  /// or does not answer within 5 s.
  Borrowed(const LoanHandle& handle, const Context& context);

  Borrowed(Borrowed&&) noexcept = default;
  Borrowed& operator=(Borrowed&&) noexcept = default;
  /// The last one waits for the context's work, and then ends the loan.
  ~Borrowed() = default;

  // Null and zero once it has been moved from.
  [[nodiscard]] void* data() const noexcept;
  [[nodiscard]] std::uint64_t device_ptr() const noexcept;
  [[nodiscard]] std::size_t size() const noexcept;

 private:
  std::shared_ptr<const detail::Borrowing> borrowing_;
};

}  // namespace millpond
