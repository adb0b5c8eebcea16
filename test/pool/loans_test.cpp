// What a loan does to its pool, with the borrower in the same process.
#include "pool/loan.hpp"
#include "pool/pools.hpp"
#include "python/bridge.hpp"
#include "support/hooks.hpp"
#include "support/regions.hpp"

namespace millpond::test {
namespace {

std::optional<Loan> loan_of(const Pool& pool, const Block& block) {
  return std::optional<Loan>{std::in_place, *Access::inside(pool).core, Access::ref(block)};
}

void hang_up_on(const Pool& pool, const Block& block) { loan_of(pool, block).reset(); }

}  // namespace

CONTRACT_TEST("a borrowed block is the same memory, and its close waits for the work on it") {
  Rig rig;
  const Pool pool = rig.pool();
  const Stream stream{rig.gpu};
  const Block block = pool.allocate(3 * kMiB, stream);
  std::optional<Borrowed> borrowed{std::in_place, pool.lend(block), rig.gpu};
  CHECK(borrowed->size() == block.size());
  Gate gate = rig.gate(stream);
  rig.fill({borrowed->data(), borrowed->size()}, 7, stream);
  gate.open_soon();
  borrowed.reset();
  CHECK(gate.is_open());
  rig.expect(block, 7, stream);
}

TEST_CASE("only the start of a live block of that pool is lent") {
  const Rig rig;
  const Pool pool = rig.pool();
  const Block block = pool.allocate(kMiB);
  const auto refused = [](auto lend) {
    check_error(ErrorCode::invalid_value, "no live block", lend);
  };
  refused([&] { return pool.lend(static_cast<const char*>(block.data()) + 256); });
  refused([&] { return rig.pool().lend(block); });
  refused([&] { return pool.lend(nullptr); });
  const LoanHandle handle = pool.lend(block);
  pool.deallocate(block);
  refused([&] { return pool.lend(block); });
  pool.trim();
  const Block next = pool.allocate(kMiB);
  CHECK(pool.lend(next) != handle);
  check_error(ErrorCode::invalid_value, "freed", [&] { return Borrowed{handle, rig.gpu}; });
}

TEST_CASE("a borrow that fails at any driver call leaves nothing behind") {
  const Rig rig;
  const Pool pool = rig.pool("page_size=2MiB");
  const Block block = pool.allocate(70 * kMiB);
  const LoanHandle handle = pool.lend(block);
  for (int failing = 0, failures = 0;; failing += 1 + failing / 8) {
    std::atomic<int> calls{0};
    const ScopedHook hook{[&](std::string_view call) {
      const bool is_step =
          call == "cuMemMap" || call == "cuMemSetAccess" || contains(call, "Shareable");
      return is_step && calls++ == failing ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
    }};
    try {
      CHECK(Borrowed{handle, rig.gpu}.size() == block.size());
      CHECK(failures > 10);
      break;
    } catch (const Error&) {
      ++failures;
    }
  }
  pool.deallocate(block);
  CHECK(pool.stats().pinned_bytes == 0);
}

TEST_CASE("a pool that closes keeps a lent block until the loan ends") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Bytes before = Rig::used_memory();
  std::optional<Pool> pool = rig.pool();
  std::optional<Loan> loan = loan_of(*pool, pool->allocate(kMiB));
  pool.reset();
  CHECK(Rig::used_memory() > before);
  SUBCASE("returned") { loan->mark_returned(); }  // NOLINT(*-unchecked-optional-access)
  SUBCASE("forsaken") {}
  loan.reset();
  static_cast<void>(rig.pool());
  CHECK(Rig::used_memory() == before);
}

TEST_CASE("the end of a private pool's captures does not end its loans") {
  const Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = bridge::make_restorable(rig.pool());
  const Block block = pool.allocate(2 * kMiB, stream);
  const std::optional<Loan> loan = loan_of(pool, block);
  pool.deallocate(block);
  bridge::end_captures(pool);
  CHECK(!overlap(pool.allocate(2 * kMiB, stream), block));
}

TEST_CASE("a block whose borrower hung up, and that is freed, needs no room at the resume") {
  const Rig rig;
  const Pool pool = rig.pool("limit=128MiB");
  const Stream stream{rig.gpu};
  const NamedRegion region{pool, "lent"};
  const Block kept = allocate_in(region, pool, 4 * kMiB, stream);
  const std::array lent{allocate_in(region, pool, 96 * kMiB, stream),
                        allocate_in(region, pool, 512, stream)};
  rig.fill(kept, 1, stream);
  for (const Block& block : lent) hang_up_on(pool, block);
  region.pause();
  for (const Block& block : lent) pool.deallocate(block, stream);
  static_cast<void>(pool.allocate(96 * kMiB, stream));
  region.resume();
  CHECK(pool.stats().pinned_bytes == 0);
  rig.expect(kept, 1, stream);
  CHECK(rig.mismatch() == 0);
  validate(pool);
}

TEST_CASE("such a block is not reused if its page stayed during the pause") {
  const Rig rig;
  const Pool pool = rig.pool("limit=2MiB");
  const NamedRegion region{pool, "late"};
  static_cast<void>(pool.allocate(512 * kKiB));
  const Block lent = allocate_in(region, pool, 256 * kKiB);
  hang_up_on(pool, lent);
  region.pause();
  pool.deallocate(lent);
  region.resume();
  CHECK(!overlap(lent, allocate_in(region, pool, 256 * kKiB)));
  CHECK(pool.stats().pinned_bytes >= lent.size());
}

TEST_CASE("under random loans and hang-ups, no block gets bytes that a borrower may have") {
  const Rig rig;
  const Pool pool = rig.pool("limit=400MiB");
  Store& store = Access::inside(pool).core->store();
  const std::array streams{Stream{rig.gpu}, Stream{rig.gpu}};
  struct PartOfPage {
    std::weak_ptr<PhysicalMemory> memory;
    Range part;
  };
  const auto physical = [&](const Block& block) {
    const Range range{block.device_ptr(), block.device_ptr() + block.size()};
    std::vector<PartOfPage> parts;
    const StoreLock lock{store, Turn::none};
    for (const auto& [page, memory] : store.backing().pages_under(range)) {
      parts.push_back({memory,
                       {std::max(range.begin, page.begin) - page.begin,
                        std::min(range.end, page.end) - page.begin}});
    }
    return parts;
  };
  Random random{11};
  std::vector<Block> live;
  std::vector<PartOfPage> forbidden;
  for (int step = 0; step < (kSanitized ? 1500 : 6000); ++step) {
    if (live.size() < 40 || random.one_in(2)) {
      live.push_back(pool.allocate(random.size(24), streams.at(random.below(2))));
      std::erase_if(forbidden, [](const PartOfPage& page) { return page.memory.expired(); });
      for (const PartOfPage& got : physical(live.back())) {
        CHECK(std::ranges::none_of(forbidden, [&](const PartOfPage& page) {
          return page.memory.lock() == got.memory.lock() && page.part.overlaps(got.part);
        }));
      }
    }
    if (live.size() < 40) continue;
    const Block block = random.take_from(live);
    static_cast<void>(pool.lend(block));
    std::optional<Loan> loan = loan_of(pool, block);
    if (random.one_in(4)) {
      std::ranges::copy(physical(block), std::back_inserter(forbidden));
    } else {
      loan->mark_returned();  // NOLINT(*-unchecked-optional-access)
    }
    if (random.one_in(2)) loan.reset();
    pool.deallocate(block);
    loan.reset();
    if (random.one_in(50)) pool.trim();
    if (random.one_in(20)) validate(pool);
  }
  for (const Block& block : live) pool.deallocate(block);
  pool.trim();
  CHECK(pool.stats().held_bytes == 0);
}

}  // namespace millpond::test
