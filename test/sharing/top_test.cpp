// The commands for running processes.
#include "sharing/neighbourhood.hpp"

namespace millpond::test {

TEST_CASE("top lists each pool under its card, and what the card has beside them") {
  const Neighbourhood here;
  CHECK(contains(here.command("top").out, "None of your processes"));
  const Neighbour first{here, "--conf limit=500MiB"};
  const Neighbour second{here};
  const Neighbour elsewhere{here, "", "other"};
  first("tag weights\x1b[31m");
  first("take 20");
  second.cache(10);
  second("foreign 30");
  elsewhere("take 1");

  const json top = here.top();
  REQUIRE(top["pools"].size() == 3);
  const auto pool_of = [&](const Neighbour& process) {
    return *std::ranges::find(top["pools"], process.pid(),
                              [](const json& pool) { return pool["pid"].get<int>(); });
  };
  check_fields(pool_of(first),
               {{"program", "neighbour"}, {"live_bytes", 200 * kMiB}, {"limit_bytes", 500 * kMiB}});
  CHECK(pool_of(first)["tags"].at(0)["name"] == "weights\x1b[31m");
  check_fields(pool_of(second), {{"live_bytes", 0}, {"held_bytes", std::stoull(second("held"))}});
  CHECK(pool_of(first)["device_uuid"] == pool_of(second)["device_uuid"]);
  REQUIRE(top["cards"].size() == 2);
  for (const json& card : top["cards"]) {
    const bool is_shared = card["device_uuid"] == pool_of(first)["device_uuid"];
    CHECK(card["foreign_bytes"] == (is_shared ? 300 * kMiB : 0));
  }

  const std::string table = here.command("top").out;
  CHECK_MESSAGE(contains(table, "300.00 MiB elsewhere"), table);
  CHECK_MESSAGE(contains(table, "x1b[31m"), table);
  CHECK(!contains(table, "\x1b"));
  for (const char* rare : {"paused", "overflowed", "page-locked"}) CHECK(!contains(table, rare));
}

TEST_CASE("top has a column for each kind of memory that a pool has off the device") {
  const Neighbourhood here;
  const Neighbour job{here, "--conf limit=100MiB,overflow=1GiB"};
  REQUIRE(job("pause 4") == "ok");
  CHECK(contains(here.command("top").out, "limit       paused  largest tags"));
  REQUIRE(job("take 20") == "ok");
  job("page-lock 1");
  const json pool = here.top()["pools"].at(0);
  check_fields(pool,
               {{"live_bytes", 0}, {"paused_bytes", 40 * kMiB}, {"overflowed_bytes", 200 * kMiB}});
  CHECK(pool["host_memory"]["live_bytes"] == 10 * kMiB);
  const std::string table = here.command("top").out;
  CHECK_MESSAGE(contains(table, "paused   overflowed  page-locked"), table);
  CHECK_MESSAGE(contains(table, "100.00 MiB    40.00 MiB   200.00 MiB"), table);
}

CONTRACT_TEST("trim and snapshot act on a running job that has no log") {
  const Neighbourhood here;
  const Neighbour job{here};
  job.cache(10);
  job("tag kept");
  job("take 1");
  const Bytes before = std::stoull(job("held"));
  const Finished trimmed = here.command(text("trim {}", job.pid()));
  CHECK_MESSAGE(contains(trimmed.out, "released"), trimmed.err);
  CHECK(std::stoull(job("held")) < before / 4);

  const json pool =
      here.pools(here.prefix() + text("millpond snapshot {} --json --html page", job.pid())).at(0);
  CHECK(pool["pid"] == job.pid());
  CHECK(pool["live_at_end"].at(0)["name"] == "kept");
  CHECK(data_of(here.read("page"))[0]["charts"]["map"]["bytes"] == std::stoull(job("held")));
  CHECK(pool["notes"].empty());
  here.refuses(here.prefix() + "millpond snapshot 1", "no process 1");
  here.refuses(here.prefix() + "millpond trim 0", "1 to 4194304");
}

CONTRACT_TEST("the trim command releases what only a wait for the whole context recovers") {
  const Neighbourhood here;
  const Neighbour job{here};
  REQUIRE(job("cross 10") == "ok");
  REQUIRE(job("held") != "0");
  CHECK(here.command(text("trim {}", job.pid())).status == 0);
  CHECK(job("held") == "0");
}

TEST_CASE("a snapshot that takes many messages comes whole") {
  const Neighbourhood here;
  const Neighbour job{here, "--conf backing=direct"};
  job("tag " + std::string(200, 'x'));
  for (int block = 0; block < 100; ++block) REQUIRE(job("take 1") == "ok");
  const json pool =
      here.pools(here.prefix() + text("millpond snapshot {} --json", job.pid())).at(0);
  CHECK(pool["live_at_end"].at(0)["blocks"] == 100);
  CHECK(pool["cut_off"] == false);
}

}  // namespace millpond::test
