// The backings whose memory stays where the driver put it: mempool and direct.
#pragma once

#include <memory>

#include "backing/backing.hpp"

namespace millpond::detail {

/// A segment is one driver allocation. It goes back only when all of it is idle.
class SegmentBacking : public Backing {
 public:
  [[nodiscard]] Plan plan(Request request, const Offers& offers, const Terms& terms) const final;
  Range carry_out(const Plan& plan) final;
  void release(std::span<const Range> idle, Bytes goal, RangeSet& listed) final;
  [[nodiscard]] Bytes tradable(std::span<const Range> idle) const final;
  [[nodiscard]] Bytes bytes_touched_by(std::span<const Range> ranges) const final {
    return bytes_touched(segments_, ranges, [](Bytes size) { return size; });
  }
  [[nodiscard]] bool owns(Address address) const final;
  [[nodiscard]] std::vector<Range> ranges() const final;

 protected:
  /// At least `least`, and above `room` only if no size within it will do.
  [[nodiscard]] virtual Bytes segment_size(Bytes least, Bytes room) const = 0;
  virtual Address allocate_segment(Bytes size) = 0;
  /// Takes over those that it can, and leaves the rest out of `segments`. It calls count_releases
  /// once the driver has them.
  virtual void free_segments(std::vector<Range>& segments) = 0;
  [[nodiscard]] virtual Bytes releasing_bytes() const noexcept { return 0; }

  void count_releases(std::size_t count, Bytes size) noexcept;
  void forget_segments() noexcept;

 private:
  [[nodiscard]] bool is_segment(const Range& range) const;

  NodeMap<Address, Bytes> segments_;
};

std::unique_ptr<Backing> make_mempool_backing(const ContextPtr& context);
/// With `shows_blocks`, compute-sanitizer takes the bytes outside the blocks for out of bounds.
std::unique_ptr<Backing> make_direct_backing(const ContextPtr& context, bool shows_blocks = false);

}  // namespace millpond::detail
