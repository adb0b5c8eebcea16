// Making and unmaking slabs.
#include "placement/slabs.hpp"

#include "placement/invariant.hpp"

namespace millpond::detail {

void Slabs::open(Index index) noexcept {
  Index& head = open_[slabs_[index].size_class];
  const auto link_of = [this](Index i) -> Link& { return slabs_[i].link; };
  push_front(head, index, link_of);
}

void Slabs::close(Index index) noexcept {
  Index& head = open_[slabs_[index].size_class];
  const auto link_of = [this](Index i) -> Link& { return slabs_[i].link; };
  unlink(head, index, link_of);
}

void Slabs::add_slab(unsigned size_class, Buddy::Spot spot, Address base) noexcept {
  const SizeClass& shape = kSizeClasses[size_class];
  const Index index = slabs_.acquire();
  slabs_[index] = Slab{spot.address, base, shape.all_slots, {}, spot.region, kNone, size_class};
  open(index);
  kept_[size_class] = index;
  slab_bytes_ += shape.slab_bytes;
}

Buddy::Piece Slabs::remove_slab(Index index) noexcept {
  Slab& slab = slabs_[index];
  const Buddy::Piece source{{slab.region, slab.begin}, kSizeClasses[slab.size_class].slab_bytes};
  close(index);
  if (kept_[slab.size_class] == index) kept_[slab.size_class] = kNone;
  slab.size_class = kClassCount;
  slabs_.release(index);
  slab_bytes_ -= source.size;
  return source;
}

Index Slabs::kept_slab(unsigned size_class) const noexcept {
  const Index index = kept_[size_class];
  return index != kNone && is_empty(slabs_[index]) ? index : kNone;
}

std::uint64_t Slabs::validate() const {
  std::uint64_t taken = 0;
  Bytes bytes = 0;
  Index open_slabs = 0;
  for (Index index = 0; index < slabs_.capacity(); ++index) {
    const Slab& slab = slabs_[index];
    if (slab.size_class == kClassCount) continue;
    const SizeClass& shape = kSizeClasses[slab.size_class];
    invariant((slab.free & ~shape.all_slots) == 0, "only real slots are free");
    taken += static_cast<unsigned>(std::popcount(shape.all_slots & ~slab.free));
    bytes += shape.slab_bytes;
    if (slab.free != 0) ++open_slabs;
  }
  for (unsigned size_class = 0; size_class < kClassCount; ++size_class) {
    for (Index index = open_[size_class]; index != kNone; index = slabs_[index].link.after) {
      const Slab& slab = slabs_[index];
      invariant(slab.size_class == size_class && slab.free != 0, "an open slab has a slot");
      invariant(!is_empty(slab) || index == kept_slab(size_class), "only the kept slab is empty");
      --open_slabs;
    }
  }
  invariant(open_slabs == 0, "every slab with a free slot is open");
  invariant(bytes == slab_bytes_, "slabs add up");
  return taken;
}

}  // namespace millpond::detail
