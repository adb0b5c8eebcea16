// A checked alignment for device memory.
#pragma once

#include <cstddef>

#include "millpond/impl/export.hpp"

namespace millpond {

/// A power of two up to 256 MiB. Every block is aligned to at least 256 bytes, whatever is asked.
class MILLPOND_API Alignment {
 public:
  static const Alignment bytes_256;  ///< The default, and what cuBLAS needs.
  static const Alignment bytes_512;
  static const Alignment bytes_1024;
  static const Alignment bytes_4096;

  constexpr Alignment() noexcept = default;
  constexpr explicit Alignment(std::size_t bytes) : bytes_{bytes} {
    if (bytes == 0 || (bytes & (bytes - 1)) != 0 || bytes > (std::size_t{256} << 20)) reject(bytes);
  }

  [[nodiscard]] constexpr std::size_t bytes() const noexcept { return bytes_; }

  friend constexpr bool operator==(Alignment a, Alignment b) noexcept {
    return a.bytes_ == b.bytes_;
  }
  friend constexpr bool operator!=(Alignment a, Alignment b) noexcept { return !(a == b); }

 private:
  [[noreturn]] static void reject(std::size_t bytes);

  std::size_t bytes_ = 256;
};

inline constexpr Alignment Alignment::bytes_256{256};
inline constexpr Alignment Alignment::bytes_512{512};
inline constexpr Alignment Alignment::bytes_1024{1024};
inline constexpr Alignment Alignment::bytes_4096{4096};

}  // namespace millpond
