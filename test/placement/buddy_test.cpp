// The buddy, and the slabs carved from it, against a model.
#include "placement/buddy.hpp"

#include "placement/slabs.hpp"
#include "support/check.hpp"
#include "support/occupancy.hpp"

namespace millpond::test {
namespace {

constexpr Address kRegionBase = kGiB;
constexpr Bytes kRegion = Buddy::kLargestRegion;

Buddy with_regions(Index count) {
  Buddy buddy;
  for (Index i = 0; i < count; ++i) {
    buddy.reserve_region();
    buddy.add_region({kRegionBase + i * kRegion, kRegionBase + (i + 1) * kRegion, kRegionBase}, i);
  }
  return buddy;
}

}  // namespace

TEST_CASE("the buddy follows a model, and fails only when no aligned power of two is free") {
  for (const unsigned seed : {1U, 2U, 3U}) {
    Random random{seed};
    Buddy buddy = with_regions(3);
    Occupancy model;
    std::vector<Buddy::Piece> taken;
    Bytes taken_bytes = 0;
    for (int step = 0; step < 3000 || !taken.empty(); ++step) {
      if (step < 3000 && (taken.empty() || random.below(9) < 5)) {
        const Request request{random.size(8) * Buddy::kUnit,
                              random.one_in(5) ? Buddy::kUnit << random.below(8) : kGrain};
        if (const Buddy::Spot spot = buddy.take(request)) {
          REQUIRE(spot.address % request.alignment == 0);
          REQUIRE((spot.address >= kRegionBase &&
                   spot.address + request.size <= kRegionBase + 3 * kRegion));
          REQUIRE(model.take(spot.address, request.size));
          taken.push_back({spot, request.size});
          taken_bytes += request.size;
        } else {
          const Bytes span = std::bit_ceil(std::max(request.size, request.alignment));
          for (Address at = kRegionBase; at < kRegionBase + 3 * kRegion; at += span) {
            REQUIRE(!model.is_free(at, span));
          }
        }
      } else {
        const Buddy::Piece piece = random.take_from(taken);
        buddy.give_back(piece.spot, piece.size);
        model.give_back(piece.spot.address);
        taken_bytes -= piece.size;
      }
      buddy.validate();
      REQUIRE(buddy.free_bytes() == 3 * kRegion - taken_bytes);
    }
    for (int i = 0; i < 3; ++i) CHECK(buddy.take({kRegion}));
  }
}

TEST_CASE("the unused tail of a buddy block serves other blocks") {
  Buddy buddy = with_regions(1);
  CHECK(buddy.take({kMiB + Buddy::kUnit}).address == kRegionBase);
  CHECK(buddy.free_bytes() == kMiB - Buddy::kUnit);
  CHECK(buddy.take({Buddy::kUnit}).address == kRegionBase + kMiB + Buddy::kUnit);
  CHECK(buddy.take({kMiB / 2}).address == kRegionBase + 3 * kMiB / 2);
}

TEST_CASE("every small size has a class that wastes under 1 KiB") {
  for (Bytes size = 1; size <= kLargestSlot; ++size) {
    const SizeClass& shape = kSizeClasses.at(class_of(size));
    const auto slots = static_cast<Bytes>(std::popcount(shape.all_slots));
    REQUIRE((shape.slot_bytes >= size && shape.slot_bytes - size < kKiB));
    REQUIRE((shape.slot_bytes % kGrain == 0 && slots * shape.slot_bytes <= shape.slab_bytes));
  }
}

TEST_CASE("slabs follow a model, and keep one empty slab for each class") {
  Random random{4};
  Buddy buddy = with_regions(32);
  Slabs slabs;
  Occupancy model;
  std::vector<Slabs::Slot> taken;
  constexpr std::array<unsigned, 4> kClasses{0, 2, 37, 63};
  for (int step = 0; step < 4000 || !taken.empty(); ++step) {
    if (step < 4000 && (taken.empty() || random.below(9) < 5)) {
      const unsigned size_class = kClasses.at(random.below(kClasses.size()));
      const SizeClass& shape = kSizeClasses.at(size_class);
      if (!slabs.has_slot(size_class)) {
        slabs.reserve_slab();
        slabs.add_slab(size_class, buddy.take({shape.slab_bytes}), kRegionBase);
      }
      taken.push_back(slabs.take(size_class));
      REQUIRE(model.take(taken.back().address, shape.slot_bytes));
    } else {
      const Slabs::Slot slot = random.take_from(taken);
      model.give_back(slot.address);
      if (slabs.give_back(slot.slab, slot.number)) {
        const Buddy::Piece source = slabs.remove_slab(slot.slab);
        REQUIRE(model.is_free(source.spot.address, source.size));
        buddy.give_back(source.spot, source.size);
      }
    }
    REQUIRE(slabs.validate() == taken.size());
  }
  for (const unsigned size_class : kClasses) slabs.remove_slab(slabs.kept_slab(size_class));
  CHECK(slabs.slab_bytes() == 0);
}

}  // namespace millpond::test
