// A budget of bytes that threads take from and give back to.
#pragma once

#include <atomic>

#include "base/bits.hpp"

namespace millpond::detail {

class Quota {
 public:
  /// Takes some bytes if they are there, and gives them back at its end unless they are kept.
  class Claim {
   public:
    Claim(Quota& quota, Bytes bytes) noexcept : quota_{quota}, bytes_{bytes} {
      for (Bytes left = quota.left(); !taken_ && left >= bytes;) {
        taken_ = quota.left_.compare_exchange_weak(left, left - bytes);
      }
    }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() {
      if (taken_ && !kept_) quota_.give_back(bytes_);
    }

    explicit operator bool() const noexcept { return taken_; }
    bool keep_if(bool condition) noexcept { return kept_ = condition; }

   private:
    Quota& quota_;
    Bytes bytes_;
    bool taken_ = false;
    bool kept_ = false;
  };

  explicit Quota(Bytes bytes) noexcept : left_{bytes} {}

  void give_back(Bytes bytes) noexcept { left_ += bytes; }

  [[nodiscard]] Bytes left() const noexcept { return left_.load(); }

 private:
  std::atomic<Bytes> left_;
};

}  // namespace millpond::detail
