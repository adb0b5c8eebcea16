// What every test needs: doctest, sizes, seeded numbers and a look at errors.
#pragma once

#include <doctest/doctest.h>

#include <cstdint>
#include <ostream>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "base/bits.hpp"
#include "millpond/error.hpp"

namespace millpond::test {

using namespace millpond::detail;  // NOLINT(google-build-using-namespace)

/// Long tests are shortened under a sanitizer.
inline constexpr bool kSanitized = MILLPOND_SANITIZED;

/// Whether a child may use the heap when another thread was in malloc at the fork. glibc holds its
/// heap's locks across a fork; GCC 12's ASan and TSan do not, so there the child can hang.
inline constexpr bool kHeapSurvivesFork = !kSanitized;

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_{seed} {}

  std::uint64_t below(std::uint64_t end) { return engine_() % end; }
  bool one_in(std::uint64_t count) { return below(count) == 0; }
  /// From 1 to 2^bits, each doubling as likely as the next.
  Bytes size(unsigned bits) { return 1 + below(Bytes{2} << below(bits)); }

  template <typename List>
  auto take_from(List& list) {
    std::swap(list[below(list.size())], list.back());
    auto item = std::move(list.back());
    list.pop_back();
    return item;
  }

 private:
  std::mt19937_64 engine_;
};

inline bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

/// Checks that `action` throws an Error with this code, and with `words` in its message.
template <typename Action>
void check_error(ErrorCode code, std::string_view words, Action action) {
  INFO("expecting: ", std::string{words});
  try {
    static_cast<void>(action());
    FAIL_CHECK("nothing was thrown");
  } catch (const Error& error) {
    const std::string message = error.what();
    CHECK_MESSAGE(error.code() == code, message);
    CHECK_MESSAGE(contains(message, words), message);
  }
}

}  // namespace millpond::test
