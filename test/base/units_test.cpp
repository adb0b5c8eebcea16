// Sizes and durations as people write them.
#include "base/units.hpp"

#include "support/check.hpp"

namespace millpond::test {

TEST_CASE("sizes take binary and decimal units, in any case") {
  CHECK(parse_size("4096") == 4096);
  CHECK(parse_size(" 1.5 GiB ") == 3 * kGiB / 2);
  CHECK(parse_size("512m") == 512 * kMiB);
  CHECK(parse_size("8Gi") == 8 * kGiB);
  CHECK(parse_size("2GB") == 2'000'000'000);
  CHECK(parse_size("0.1kb") == 100);
  CHECK(parse_size("14273917266") == 14'273'917'266);
}

TEST_CASE("what is not plainly a size is refused") {
  for (const char* input : {"", "GiB", "-1", "1e9", "0x10", "nan", "1.2.3", "0.8", "1 000",
                            "8 gigs", "99999999999999999999999", "9999999TiB"}) {
    CHECK_MESSAGE(!parse_size(input), std::string{input});
  }
}

TEST_CASE("durations need a unit, except zero") {
  using std::chrono::milliseconds;
  CHECK((parse_duration("1.5s") == milliseconds{1500}));
  CHECK((parse_duration("2 MIN") == milliseconds{120'000}));
  CHECK((parse_duration("0") == milliseconds{0}));
  CHECK(!parse_duration("10"));
  CHECK(!parse_duration("99999999999999s"));
}

TEST_CASE("sizes print rounded or exactly") {
  CHECK(format_size(1023) == "1023 B");
  CHECK(format_size(3 * kGiB / 2) == "1.50 GiB");
  CHECK(format_size(kUnlimited) == "16.00 EiB");
  CHECK(format_exact_size(3 * kGiB / 2) == "1536MiB");
  CHECK(format_exact_size(1000) == "1000B");
}

}  // namespace millpond::test
