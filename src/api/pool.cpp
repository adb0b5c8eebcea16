// The public Pool.
#include "millpond/pool.hpp"

#include "api/lending.hpp"
#include "api/options.hpp"
#include "base/sized_struct.hpp"
#include "pool/neighbours.hpp"
#include "pool/pools.hpp"
#include "pool/saved_contents.hpp"
#include "sharing/asking.hpp"
#include "sharing/endpoint.hpp"
#include "stats/counters.hpp"

namespace millpond {
namespace {

using detail::Access;

/// `stream` is what PoolCore::allocate takes between the request and the scope.
template <typename... StreamName>
[[gnu::always_inline]] inline Block allocate_on(const detail::PoolHandle& pool, std::size_t bytes,
                                                Alignment alignment, const StreamName&... stream) {
  Block block = Access::null_block(alignment);
  if (bytes != 0) [[likely]] {
    pool.core->allocate({bytes, block.alignment().bytes()}, stream..., pool.scope, block);
  }
  return block;
}

std::string describe(const detail::Settings& settings) {
  return to_string(Access::wrap(std::make_shared<const detail::Settings>(settings)));
}

Block allocate_whole(const detail::PoolHandle& pool, std::size_t bytes,
                     const detail::Caller* stream) {
  Block block;
  if (bytes != 0) pool.core->allocations().allocate_shareable(bytes, stream, block);
  return block;
}

Snapshot take_snapshot(const detail::PoolHandle& pool, std::size_t stats_size) {
  detail::Reading reading = pool.core->observer().census({.blocks = true});
  // The caller copies only as much as it knows of, and may give to_string the copy.
  reading.stats.struct_size = std::min(stats_size, sizeof(Stats));
  return Access::wrap(std::make_shared<const detail::Reading>(std::move(reading)));
}

}  // namespace

Pool::Pool(std::shared_ptr<const detail::PoolHandle> handle) noexcept
    : handle_{std::move(handle)} {}

Pool::Pool(const Context& context, const Options& options)
    : handle_{std::make_shared<detail::PoolHandle>(detail::PoolHandle{
          detail::open_pool(Access::inside(context),
                            detail::with_environment_outputs(detail::settings_of(options)),
                            describe),
          nullptr})} {
  if (!handle_->core->settings().has_neighbours()) return;
  detail::g_ask_neighbours = detail::ask_for_idle_memory;
  detail::start_endpoint(true);
}

Block Pool::allocate(std::size_t bytes, const Stream& stream, Alignment alignment) const {
  return allocate_on(*handle_, bytes, alignment, detail::Holder::caller, Access::inside(stream));
}

Block Pool::allocate(std::size_t bytes, BareStream stream, Alignment alignment) const {
  return allocate_on(*handle_, bytes, alignment, stream.native_handle());
}

Block Pool::allocate(std::size_t bytes, Alignment alignment) const {
  return allocate_on(*handle_, bytes, alignment);
}

Block Pool::allocate_shareable(std::size_t bytes, const Stream& stream) const {
  detail::require_alive(*Access::inside(stream).context());
  const detail::Caller caller{Access::inside(stream)};
  return allocate_whole(*handle_, bytes, &caller);
}

Block Pool::allocate_shareable(std::size_t bytes, BareStream stream) const {
  detail::require_original_process();
  const detail::Caller caller{stream.native_handle(), handle_->core->binding().handle()};
  return allocate_whole(*handle_, bytes, &caller);
}

Block Pool::allocate_shareable(std::size_t bytes) const {
  return allocate_whole(*handle_, bytes, nullptr);
}

void Pool::deallocate(const Block& block, const Stream& stream) const {
  handle_->core->deallocate(Access::ref(block), Access::inside(stream));
}

void Pool::deallocate(const Block& block, BareStream stream) const {
  handle_->core->deallocate(Access::ref(block), stream.native_handle());
}

void Pool::deallocate(void* pointer, const Stream& stream) const {
  handle_->core->deallocate(Access::ref(pointer), Access::inside(stream));
}

void Pool::deallocate(void* pointer, BareStream stream) const {
  handle_->core->deallocate(Access::ref(pointer), stream.native_handle());
}

void Pool::deallocate(const Block& block) const { handle_->core->deallocate(Access::ref(block)); }

void Pool::deallocate(void* pointer) const { handle_->core->deallocate(Access::ref(pointer)); }

void Pool::record_stream(const Block& block, const Stream& stream) const {
  handle_->core->frees().record_stream(Access::ref(block), Access::inside(stream));
}

void Pool::record_stream(void* pointer, const Stream& stream) const {
  handle_->core->frees().record_stream(Access::ref(pointer), Access::inside(stream));
}

std::size_t Pool::trim(std::size_t keep_bytes) const {
  const std::size_t released = handle_->core->trim(keep_bytes);
  if (keep_bytes == 0) detail::SavedContents::release_idle_memory();
  return released;
}

void Pool::set_out_of_memory_handler(OutOfMemoryHandler handler) const {
  handle_->core->allocations().set_handler(std::move(handler));
}

void Pool::enable_peer_access(const Context& peer) const {
  handle_->core->binding().enable_peer_access(Access::inside(peer));
  detail::open_borrowed_to_peers(handle_->core->device());
}

Pool Pool::make_private() const {
  detail::require_original_process();
  return Pool{std::make_shared<detail::PoolHandle>(
      detail::PoolHandle{handle_->core, handle_->core->store().scopes().make_private(false)})};
}

void Pool::read(Stats& stats) const {
  detail::fill_sized(stats, handle_->core->observer().stats());
}

Snapshot Pool::snapshot_for(std::size_t stats_size) const {
  return take_snapshot(*handle_, stats_size);
}

// The first release's Pool::snapshot, which was not inline. The ABI tag keeps this name free.
// NOLINTNEXTLINE(misc-use-internal-linkage)
MILLPOND_API Snapshot first_snapshot(const Pool& pool) asm("_ZNK8millpond4Pool8snapshotEv");
Snapshot first_snapshot(const Pool& pool) {
  return take_snapshot(Access::inside(pool), detail::kFirstStatsSize);
}

void Pool::reset_peaks() const { handle_->core->observer().reset_peaks(); }

Context Pool::context() const { return Access::wrap(handle_->core->binding().context()); }

Options Pool::options() const {
  return Access::wrap(std::make_shared<const detail::Settings>(handle_->core->settings()));
}

}  // namespace millpond
