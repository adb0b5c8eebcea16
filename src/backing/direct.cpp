// The direct backing: one cuMemAlloc for each block.
#include "backing/segments.hpp"
#include "millpond/error.hpp"

namespace millpond::detail {
namespace {

class DirectBacking final : public SegmentBacking {
 public:
  explicit DirectBacking(ContextPtr context) : context_{std::move(context)} {}

  [[nodiscard]] BackingKind kind() const noexcept override { return BackingKind::direct; }

  void enable_peer_access(const ContextPtr& peer) override {
    const ContextScope scope{peer->handle()};
    const CUresult status = api().cuCtxEnablePeerAccess(context_->handle(), 0);
    if (status != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) check(status, "cuCtxEnablePeerAccess");
  }

  bool move_to(const ContextPtr& context) override {
    context_ = context;
    forget_segments();
    return false;
  }

 private:
  [[nodiscard]] Bytes segment_size(Bytes least, Bytes /*room*/) const override { return least; }

  Address allocate_segment(Bytes size) override {
    const ContextScope scope{context_->handle()};
    CUdeviceptr begin = 0;
    check(api().cuMemAlloc(&begin, size), "cuMemAlloc");
    return begin;
  }

  bool free_segment(Address begin) override {
    if (context_->gone()) return true;
    try {
      const ContextScope scope{context_->handle()};
      return api().cuMemFree(begin) == CUDA_SUCCESS;
    } catch (const Error&) {
      return false;
    }
  }

  ContextPtr context_;
};

}  // namespace

std::unique_ptr<Backing> make_direct_backing(const ContextPtr& context) {
  return std::make_unique<DirectBacking>(context);
}

}  // namespace millpond::detail
