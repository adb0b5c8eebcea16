// What every later release must keep: the exported symbols, and the reading of older files.
#include "../cli/logs.hpp"
#include "millpond/millpond.h"
#include "millpond/millpond.hpp"
#include "support/rig.hpp"

namespace millpond::test {

// The private Pool::read, which the inline stats() of every released program calls.
void read_as_released(const Pool* pool, Stats* stats) asm("_ZNK8millpond4Pool4readERNS_5StatsE");
Snapshot snapshot_as_released(const Pool* pool) asm("_ZNK8millpond4Pool8snapshotEv");

namespace {

std::string released(const char* name) {
  return "'" + source_path("test/data/released/") + name + "'";
}

}  // namespace

TEST_CASE(
    "the library exports the listed symbols, and otherwise only those locked to the release") {
  const std::string symbols = "nm -Dj --defined-only " + built("src/libmillpond.so");
  const Finished difference =
      run_shell(text("{} | grep -v MILLPOND_PRIVATE_ | LC_ALL=C sort | diff {} -", symbols,
                     released("symbols.txt")));
  CHECK_MESSAGE(difference.status == 0, "add new symbols to the list, and remove none:\n",
                difference.out, difference.err);
}

TEST_CASE("the library links no CUDA, fmt or spdlog library") {
  const std::string needed =
      run_shell("readelf -d " + built("src/libmillpond.so") + " | grep NEEDED").out;
  CHECK(contains(needed, "libc.so"));
  for (const char* name : {"cuda", "fmt", "spdlog"}) CHECK(!contains(needed, name));
}

TEST_CASE("the headers, the library and the build agree on the release") {
  const std::string release =
      text("{}.{}.{}", MILLPOND_VERSION_MAJOR, MILLPOND_VERSION_MINOR, MILLPOND_VERSION_PATCH);
  CHECK(release == MILLPOND_VERSION);
  CHECK(release == version());
  const int number = version_number();
  CHECK(release == text("{}.{}.{}", number / 10000, number / 100 % 100, number % 100));
  CHECK(contains(run_shell("cat " + built("src/package/millpond.pc")).out,
                 "Version: " + release + '\n'));
}

// One program wrote both files, on the simulated driver. They have 0.1's every type of record.
TEST_CASE("a log and a trace of format 1 read whole, and tell the same story") {
  const Folder folder;
  const json pools = folder.pools(text("millpond report --json --html page {} {}",
                                       released("format-1.jsonl"), released("format-1.csv")));
  REQUIRE(pools.size() == 2);
  for (const json& pool : pools) {
    check_fields(pool, json::parse(R"({"device": 0, "peak_live_bytes": 98667144,
        "allocations": 10, "failed_allocations": 1, "unmatched_frees": 0, "cut_off": false,
        "sizes": [[1024, 1], [131072, 1], [8388608, 6], [33554432, 1], [67108864, 1]],
        "live_at_end": [{"name": "weights", "live_bytes": 41944040, "blocks": 2}]})"));
    CHECK(pool["holders"]["tags"] == json::parse(R"([{"name": "weights", "live_bytes": 41944040},
        {"name": "größe", "live_bytes": 31457280}, {"name": "kv \"cache\"", "live_bytes": 25165824},
        {"name": "", "live_bytes": 100000}])"));
    check_fields(pool["failures"].at(0),
                 {{"request_bytes", 64 * kMiB}, {"tag", "logits"}, {"live_bytes", 90278536}});
  }
  check_fields(pools[0], json::parse(R"({"program": "train", "device_name": "Simulated GPU",
      "limit_bytes": 115343360, "finished": true, "peak_held_bytes": 106954752,
      "peak_wasted_bytes": 3192, "peak_pending_bytes": 8388608, "peak_cached_bytes": 65007616,
      "peak_stranded_bytes": 8384512, "missing_parts": 0, "notes": []})"));
  CHECK(pools[0]["failures"][0]["cause"] == "limit");
  CHECK(data_of(folder.read("page"))[0]["charts"]["map"]["bytes"] == 42 * kMiB);

  const Finished replayed =
      folder.run("millpond replay --device sim --json --verify " + released("format-1.csv"));
  check_fields(json::parse(replayed.out), {{"peak_live_bytes", 98667144},
                                           {"allocations", 10},
                                           {"frees", 10},
                                           {"recorded_failures", 1},
                                           {"streams", 2}});
}

// It has what 0.2 added to the format.
TEST_CASE("a log with sites, host memory, a pause and an overflow reads whole") {
  const Folder folder;
  const json pool =
      folder.pools("millpond report --json " + released("format-1-sites.jsonl")).at(0);
  check_fields(pool, {{"peak_paused_bytes", 40 * kMiB},
                      {"peak_overflowed_bytes", 48 * kMiB},
                      {"bytes_to_avoid_overflow", 94 * kMiB},
                      {"notes", json::array()}});
  CHECK(pool["host_memory"]["peak_live_bytes"] == 44 * kMiB);
  check_fields(pool["sites"]["at_peak"].at(0),
               {{"name", "/job/train.cpp:11 in main"}, {"live_bytes", 40 * kMiB}});
}

TEST_CASE("a program with the first release's Stats has nothing read or written past its end") {
  const Rig rig;
  const Pool pool = rig.pool();
  const millpond::Region region{pool, "aside", Contents::discard};
  {
    const auto inside = region.enter();
    static_cast<void>(pool.allocate(kMiB));
  }
  region.pause();
  Stats stats;
  stats.struct_size = 200;
  stats.paused_bytes = stats.peak_paused_bytes = 7;
  read_as_released(&pool, &stats);
  CHECK(stats.allocations == 1);
  CHECK(stats.paused_bytes == 7);
  CHECK(!contains(to_string(stats), "paused"));
  CHECK(snapshot_as_released(&pool).stats().struct_size == 200);
  CHECK(contains(to_string(snapshot_as_released(&pool)), "paused"));
  CHECK(pool.snapshot().stats().struct_size == sizeof(Stats));
  CHECK(contains(to_string(pool.snapshot().stats()), "paused"));
}

// Inline code in users' programs has these built in.
static_assert(sizeof(Block) == 56 && sizeof(Origin) == 32 && sizeof(DevicePtr) == 24);
static_assert(sizeof(AlignedBuffer<char>) == 72 && sizeof(DeviceBytes) == 72);
static_assert(sizeof(DeviceBox) == 40 && sizeof(DeviceBuffer<char>) == 112);
static_assert(sizeof(Pool) == 16 && sizeof(Stream) == 16 && sizeof(Context) == 16);
static_assert(sizeof(Options) == 16 && sizeof(Snapshot) == 16 && sizeof(Tag) == 4);
static_assert(sizeof(Event) == 16 && sizeof(Borrowed) == 16 && sizeof(CurrentContext) == 16);
static_assert(sizeof(millpond::Region) == 16 && sizeof(millpond::Region::Stay) == 8);
static_assert(sizeof(HostPool) == 16 && sizeof(HostBuffer<char>) == 40);
static_assert(sizeof(StreamRef) == 16 && sizeof(BufferView<char>) == 24);
static_assert(sizeof(StreamPriorities) == 8 && sizeof(LoanHandle) == 64);
static_assert(sizeof(DeviceDescription) == sizeof(std::string) + 24);
static_assert(static_cast<int>(Contents::keep) == 0 && static_cast<int>(Contents::discard) == 1);
static_assert(MILLPOND_KEEP == 1 && MILLPOND_DISCARD == 2);
static_assert(offsetof(HostStats, live_bytes) == 8 && offsetof(HostStats, held_bytes) == 40);
static_assert(offsetof(HostStats, limit_bytes) == 64 && offsetof(HostStats, left_to_driver) == 88);
static_assert(offsetof(HostStats, driver_nanoseconds) == 112);

}  // namespace millpond::test
