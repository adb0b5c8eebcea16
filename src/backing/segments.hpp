// The backings whose memory stays where the driver put it: mempool and direct.
#pragma once

#include <map>
#include <memory>

#include "backing/backing.hpp"

namespace millpond::detail {

/// A segment is one driver allocation. It goes back only when all of it is idle.
class SegmentBacking : public Backing {
 public:
  [[nodiscard]] Plan plan(Request request, const Offers& offers, const Terms& terms) const final;
  Range carry_out(const Plan& plan) final;
  std::vector<Range> release(std::span<const Range> idle, Bytes goal) final;
  [[nodiscard]] std::vector<Range> ranges() const final;

 protected:
  /// At least `least`, and above `room` only if no size within it will do.
  [[nodiscard]] virtual Bytes segment_size(Bytes least, Bytes room) const = 0;
  virtual Address allocate_segment(Bytes size) = 0;
  /// False if the driver refused.
  virtual bool free_segment(Address begin) = 0;

  void forget_segments() noexcept;

 private:
  std::map<Address, Bytes> segments_;
};

std::unique_ptr<Backing> make_mempool_backing(const ContextPtr& context);
std::unique_ptr<Backing> make_direct_backing(const ContextPtr& context);

}  // namespace millpond::detail
