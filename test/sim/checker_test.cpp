// The simulated driver reports what a real one would let through.
#include "driver/device.hpp"
#include "driver/virtual_memory.hpp"
#include "support/rig.hpp"

namespace millpond::test {
namespace {

constexpr Bytes kSimPage = 2 * kMiB;

bool reported(std::string_view words) {
  const auto violations = g_simulator->take_violations();
  return violations.size() == 1 && contains(violations[0], words);
}

/// One page at two addresses.
struct Aliased {
  Aliased() {
    const CUmemAccessDesc access = read_write_for(0);
    first.set_access({&access, 1});
    second.set_access({&access, 1});
  }

  void write(int alias, Bytes offset, AnyStream stream) const {
    const Address at = addresses->begin() + static_cast<Bytes>(alias) * kSimPage + offset;
    ok(cu().cuMemsetD8Async(at, 1, 16, stream.handle));
  }

  std::unique_ptr<Reservation> addresses = Reservation::make(2 * kSimPage);
  std::shared_ptr<PhysicalMemory> memory =
      std::make_shared<PhysicalMemory>(kSimPage, plain_memory_of(0));
  Mapping first{addresses->begin(), memory};
  Mapping second{addresses->begin() + kSimPage, memory};
};

}  // namespace

TEST_CASE("two streams on the same physical bytes need an order, through any alias") {
  const Rig rig;
  const Stream a{rig.gpu};
  const Stream b{rig.gpu};
  const Aliased page;
  page.write(0, 0, a);
  page.write(1, 16, b);
  CHECK(g_simulator->take_violations().empty());

  SUBCASE("none") {
    page.write(1, 8, b);
    CHECK(reported("no order between them"));
  }
  SUBCASE("an event") {
    Rig::order(a, b);
    page.write(1, 8, b);
  }
  SUBCASE("the host saw the first end") {
    CHECK(!Rig::is_busy(a));
    page.write(1, 8, b);
  }
  rig.mismatch();
}

TEST_CASE("unmapping under work is reported, whether or not it has run") {
  Rig rig;
  const Stream stream{rig.gpu};
  Aliased page;
  page.write(0, 0, stream);
  page.first.unmap();
  CHECK(reported("may still be using"));

  const Gate gate = rig.gate(stream);
  page.write(1, 0, stream);
  page.second.unmap();
  gate.open();
  stream.synchronize();
  CHECK(reported("used unmapped memory"));
}

TEST_CASE("a destroyed stream's handle is reported when used, and comes round again") {
  const Rig rig;
  const BareStream first = Rig::make_bare();
  Rig::destroy(first);
  CHECK(cu().cuStreamQuery(first.native_handle()) == CUDA_ERROR_INVALID_HANDLE);
  CHECK(reported("dead or unknown stream"));
  const BareStream second = Rig::make_bare();
  CHECK(second.native_handle() == first.native_handle());
  Rig::destroy(second);
}

TEST_CASE("with a lag, work runs some calls later") {
  const Rig rig{{.lag = 5}};
  const Stream stream{rig.gpu};
  const Aliased page;
  page.write(0, 0, stream);
  int polls = 0;
  while (Rig::is_busy(stream)) ++polls;
  CHECK(polls == 4);
}

}  // namespace millpond::test
