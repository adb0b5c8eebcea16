// Fills device memory with a value of any size, using no kernel.
//
// A kernel needs a module, and loading one waits for the device.
#include <algorithm>
#include <cstring>
#include <span>

#include "buffers/queue.hpp"

namespace millpond::detail {
namespace {

// Up to this size a value is written by one strided fill for each of its words. That is slow by the
// byte, so only for this many values; copies then double what is there.
constexpr Bytes kLargestStridedValue = 64;
constexpr Bytes kMostStridedValues = 32768;
// The driver takes this much pageable memory without waiting for the stream.
constexpr Bytes kLargestUpload = 32 * kKiB;

using Value = std::span<const unsigned char>;

std::uint32_t word_at(Value value, Bytes offset, Bytes width) {
  std::uint32_t word = 0;
  std::memcpy(&word, &value[offset], width);
  return word;
}

bool repeats_every(Value value, Bytes width) {
  return value.size() % width == 0 &&
         std::equal(value.begin() + std::ssize(value.first(width)), value.end(), value.begin());
}

}  // namespace

void Queue::fill(Address to, Bytes size, const void* bytes, Bytes value_size) const {
  if (bytes == nullptr) return set(to, size, 0, 1);
  const Value value{static_cast<const unsigned char*>(bytes), value_size};
  for (const Bytes width : {1U, 2U, 4U}) {
    if (to % width == 0 && repeats_every(value, width)) {
      return set(to, size, word_at(value, 0, width), width);
    }
  }

  Bytes done = value_size;
  if (value_size <= kLargestStridedValue) {
    const Bytes count = std::min(size / value_size, kMostStridedValues);
    const Bytes width = (to | value_size) % 4 == 0 ? 4 : 1;
    for (Bytes at = 0; at < value_size; at += width) {
      const std::uint32_t word = word_at(value, at, width);
      check(width == 4
                ? api().cuMemsetD2D32Async(to + at, value_size, word, 1, count, handle())
                : api().cuMemsetD2D8Async(to + at, value_size, value[at], 1, count, handle()),
            "cuMemsetD2DAsync");
    }
    done = count * value_size;
  } else {
    for (Bytes at = 0; at < value_size; at += kLargestUpload) {
      const Value part = value.subspan(at, std::min(kLargestUpload, value_size - at));
      std::vector copy(part.begin(), part.end());
      impl::OwnedBytes::hand_over(copy,
                                  [&](impl::OwnedBytes kept) { upload(to + at, std::move(kept)); });
    }
  }
  for (; done < size; done *= 2) {
    copy({to + done, &context()}, {to, &context()}, std::min(done, size - done));
  }
}

}  // namespace millpond::detail
