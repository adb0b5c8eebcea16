// The whole pool against a simple model, validated after every step.
#include <list>

#include "support/hooks.hpp"
#include "support/occupancy.hpp"

namespace millpond::test {
namespace {

constexpr Bytes kLimit = 512 * kMiB;

class Scenario {
 public:
  Scenario(const Rig& rig, const std::string& backing, unsigned seed)
      : rig_{rig}, pool_{rig.pool(backing + ",limit=512MiB")}, random_{seed} {
    for (int i = 0; i < 4; ++i) lanes_.push_back(make_lane());
  }

  void step() {
    const auto choice = random_.below(100);
    if (choice < 48 && live_bytes_ < kLimit * 3 / 4) {
      allocate();
    } else if (choice < 92) {
      if (!live_.empty()) free(random_.take_from(live_));
    } else if (choice < 95) {
      replace_stream();
    } else if (choice < 98) {
      capture();
    } else if (choice < 99) {
      pool_.trim(random_.below(kLimit));
    } else {
      graphs_.clear();
    }
    compare();
  }

  void finish() {
    while (!live_.empty()) free(random_.take_from(live_));
    rig_.mismatch();
    graphs_.clear();
    CHECK(eventually([&] { return pool_.stats().pinned_bytes == 0; }));
    pool_.trim();
    compare();
    CHECK(pool_.stats().held_bytes == 0);
    CHECK(pool_.stats().peak_live_bytes >= peak_live_);
    CHECK(pool_.stats().peak_live_bytes <= pool_.stats().peak_held_bytes);
    CHECK(pool_.stats().peak_held_bytes <= kLimit);
  }

 private:
  struct Lane {
    std::shared_ptr<CUstream_st> handle;
    std::optional<Stream> attached;
  };

  struct Live {
    Block block;
    std::uint32_t word = 0;
    std::weak_ptr<CUstream_st> stream;
  };

  Lane make_lane() {
    Lane lane{{Rig::make_bare().native_handle(), cu().cuStreamDestroy}, {}};
    if (random_.one_in(2)) lane.attached = Stream::attach(rig_.gpu, lane.handle.get());
    return lane;
  }

  Lane& any_lane() { return lanes_[random_.below(lanes_.size())]; }

  void replace_stream() {
    Lane& lane = any_lane();
    lane.attached.reset();
    lane = make_lane();
  }

  Block allocate_on(const Lane& lane, Bytes size, Alignment alignment = {}) try {
    const Block block = lane.attached
                            ? pool_.allocate(size, *lane.attached, alignment)
                            : pool_.allocate(size, BareStream{lane.handle.get()}, alignment);
    REQUIRE(block.device_ptr() % alignment.bytes() == 0);
    REQUIRE(taken_.is_free(block.device_ptr(), size));
    peak_live_ = std::max(peak_live_, live_bytes_ + size);
    return block;
  } catch (const OutOfMemory&) {
    // Segments can strand anything. Pages strand a little beside each block.
    if (contains(to_string(pool_.options()), "vmm")) {
      REQUIRE(live_bytes_ + size + pool_.stats().pinned_bytes > kLimit * 3 / 4);
    }
    return {};
  }

  void free_on(const Lane& lane, const Block& block) const {
    lane.attached ? pool_.deallocate(block, *lane.attached)
                  : pool_.deallocate(block, BareStream{lane.handle.get()});
  }

  void allocate() {
    const Lane& lane = any_lane();
    const Bytes size = random_.one_in(3) ? 1 + random_.below(64 * kMiB) : random_.size(22);
    const Block block =
        allocate_on(lane, size, Alignment{random_.one_in(8) ? Bytes{1} << random_.below(23) : 256});
    if (!block) return;
    REQUIRE(taken_.take(block.device_ptr() - block.offset(), size + block.wasted_bytes()));
    rig_.fill(block, ++word_, lane.handle.get());
    live_.push_back({block, word_, lane.handle});
    live_bytes_ += size;
    wasted_bytes_ += block.wasted_bytes();
  }

  void free(const Live& live) {
    const Lane& lane = any_lane();
    const auto own = live.stream.lock();
    const auto read_on = [&](const Lane& reader) {
      if (!own) return;
      Rig::order(own.get(), reader.handle.get());
      rig_.expect(live.block, live.word, reader.handle.get());
    };
    if (const Lane& user = any_lane(); user.attached && random_.one_in(4)) {
      pool_.record_stream(live.block, *user.attached);
      read_on(user);
    }
    const bool alone = random_.one_in(2);
    if (!alone) read_on(lane);
    if (own) rig_.expect(live.block, live.word, own.get());  // Last, so that no reader covers it.
    alone ? pool_.deallocate(live.block.data()) : free_on(lane, live.block);
    taken_.give_back(live.block.device_ptr() - live.block.offset());
    live_bytes_ -= live.block.size();
    wasted_bytes_ -= live.block.wasted_bytes();
  }

  void capture() {
    const Lane& lane = any_lane();
    Graph& graph = graphs_.emplace_back(lane.handle.get());
    for (int i = 0; i < 3; ++i) {
      const Block block = allocate_on(lane, random_.size(24));
      rig_.fill(block, ++word_, lane.handle.get());
      if (block) rig_.expect(block, word_, lane.handle.get());
      free_on(lane, block);
    }
    REQUIRE(graph.end());
    graph.launch(any_lane().handle.get());
    if (random_.one_in(2)) graphs_.pop_back();
  }

  void compare() const {
    validate(pool_);
    const Stats stats = pool_.stats();
    REQUIRE(stats.live_bytes == live_bytes_);
    REQUIRE(stats.wasted_bytes == wasted_bytes_);
    REQUIRE(stats.cached_bytes <= stats.held_bytes);
    if (g_simulator != nullptr) REQUIRE(stats.held_bytes == g_simulator->tally(0).memory);
  }

  const Rig& rig_;
  Pool pool_;
  Random random_;
  std::vector<Lane> lanes_;
  std::list<Graph> graphs_;
  std::vector<Live> live_;
  Occupancy taken_;
  std::uint32_t word_ = 0;
  Bytes live_bytes_ = 0;
  Bytes wasted_bytes_ = 0;
  Bytes peak_live_ = 0;
};

}  // namespace

CONTRACT_TEST("the pool follows a model through streams, captures and trims under a limit") {
  const std::string backing = each_backing();
  for (unsigned seed = 1; seed <= (kSanitized ? 2 : 4); ++seed) {
    INFO("seed ", seed);
    const Rig rig{{.lag = std::uint64_t{1} << (2 * seed)}};
    Scenario scenario{rig, backing, seed};
    for (int step = 0; step < 1500; ++step) scenario.step();
    scenario.finish();
  }
}

}  // namespace millpond::test
