// The library's side of the Python package.
#include "python/bridge.hpp"

#include "api/defaults.hpp"
#include "base/messages.hpp"
#include "driver/device.hpp"
#include "millpond/error.hpp"
#include "pool/restore.hpp"

namespace millpond::detail::bridge {
namespace {

static_assert(kMostDevices == g_default_pools.size());

constexpr KeptStreams kPyTorchStreams;

std::atomic<TagId> g_shared_tag{0};

struct Sharers {
  std::mutex mutex;  // Before the pools' own.
  std::array<std::atomic<bool>, kMostDevices> devices{};
};

PoolCore& core_of(const Pool& pool) noexcept { return *Access::inside(pool).core; }

void grant_if_possible(int owner, int accessor) {
  if (can_access_peer(accessor, owner)) {
    default_pool(owner).enable_peer_access(default_pool(accessor).context());
  }
}

}  // namespace

bool is_forked_child() noexcept { return in_forked_child(); }

void have_neighbours() { have_neighbours_by_default(); }

void warn(std::string_view message) { detail::warn(std::string{message}); }

void check_environment() { static_cast<void>(environment_options()); }

const Pool* open_default_pool(int device) noexcept { return find_default_pool(device); }

int usual_device() {
  CUdevice current = 0;
  if (load_driver().cuCtxGetDevice(&current) == CUDA_SUCCESS) return current;
  const PoolCore* first = first_default_pool([](PoolCore& /*any*/) { return true; });
  return first != nullptr ? first->device() : 0;
}

const Pool& pool_shared_with_peers(int device) {
  const Pool& pool = default_pool(device);
  auto& sharers = immortal<Sharers>();
  std::atomic<bool>& shares = sharers.devices.at(static_cast<std::size_t>(device));
  if (shares) [[likely]]
    return pool;
  const std::lock_guard lock{sharers.mutex};
  for (int other = 0; const std::atomic<bool>& other_shares : sharers.devices) {
    if (other_shares && other != device) {
      grant_if_possible(device, other);
      grant_if_possible(other, device);
    }
    ++other;
  }
  shares = true;
  return pool;
}

Alignment usual_alignment(const Pool& pool) noexcept {
  return core_of(pool).settings().backing == BackingKind::direct ? Alignment{}
                                                                 : Alignment{2 * kGrain};
}

std::size_t most_held(const Pool& pool) noexcept {
  return core_of(pool).store().budget().ceiling();
}

std::size_t total_memory(const Pool& pool) noexcept {
  const Settings& settings = core_of(pool).settings();
  return std::min(settings.limit.bytes, settings.device_memory);
}

void give_thread_a_context(const Pool& pool) noexcept {
  CUcontext current = nullptr;
  if (api().cuCtxGetCurrent(&current) == CUDA_SUCCESS && current == nullptr)
    api().cuCtxPushCurrent(core_of(pool).binding().handle());
}

void count_cached_as_reserved(int device) {
  g_cached_is_reserved.at(static_cast<std::size_t>(device)) = true;
}

void set_cap(const Pool& pool, std::size_t bytes) {
  Budget& budget = core_of(pool).store().budget();
  budget.set_cap(bytes);
  core_of(pool).trim(budget.limit());
}

std::size_t empty_cache(const Pool& pool) { return core_of(pool).trim(0); }

void release_without_waiting(const Pool& pool, std::size_t bytes) {
  core_of(pool).trimmer().trim(excess(pool.stats().held_bytes, bytes), {});
}

Stream attach_in_group(const Context& context, CUstream_st* handle) {
  // The program may have made the stream in a context of its own.
  const bool is_default = BareStream{handle}.native_handle() == CU_STREAM_LEGACY;
  const Stream plain = Stream::attach(is_default ? context : Context{context_of(handle)}, handle);
  return Access::wrap(std::make_shared<const Attachment>(Access::share(plain)));
}

const Stream& keep_in_group(const Context& context, CUstream_st* handle) {
  return kPyTorchStreams.keep(KeptStreams::name_of(handle), attach_in_group(context, handle));
}

const Stream* find_kept(CUstream_st* handle) {
  return kPyTorchStreams.find(KeptStreams::name_of(handle));
}

bool is_alive(const Stream& stream) noexcept { return !Access::inside(stream).context()->gone(); }

bool is_capturing(const Stream& stream) {
  return is_alive(stream) && !Access::inside(stream).is_ordinary();
}

void record_stream(const Pool& pool, const Block& block, const Stream& stream) {
  core_of(pool).frees().record_stream(Access::ref(block), Access::inside(stream).plain());
}

void record_stream(const Pool& pool, const Block& block, BareStream stream) {
  require_original_process();
  PoolCore& core = core_of(pool);
  core.frees().record_stream(Access::ref(block),
                             Caller{stream.native_handle(), core.binding().handle()});
}

void set_host_lock(void* (*release)(), void (*restore)(void* released)) {
  static const HostLock lock{release, restore};  // A process has one interpreter's lock.
  g_host_lock = &lock;
}

bool is_replaced(const Stream& legacy) {
  const Attachment& attachment = Access::inside(legacy);
  if (!attachment.is_legacy() || attachment.context()->is_current()) return false;
  CUdevice device = 0;
  return api().cuCtxGetDevice(&device) == CUDA_SUCCESS &&
         device == attachment.context()->device() && is_alive(legacy);
}

Block allocate_unless_replaced(const Pool& pool, std::size_t bytes, const Stream& stream,
                               Alignment alignment) {
  require_original_process();
  const Attachment& attachment = Access::inside(stream);
  // For the legacy stream, the one driver call of a hit answers both questions.
  const bool is_here = attachment.is_legacy() && attachment.context()->is_current();
  Block block = Access::null_block(alignment);
  if (bytes != 0 && (is_here || !is_replaced(stream))) [[likely]] {
    core_of(pool).allocate({bytes, block.alignment().bytes()}, Holder::caller, attachment,
                           Access::inside(pool).scope, block, is_here);
  }
  return block;
}

void deallocate_on_null_handle(const Pool& pool, const Block& block, const Stream& legacy,
                               bool was_replaced) {
  if (!block || in_forked_child()) return;
  try {
    if (is_replaced(legacy)) [[unlikely]]
      return pool.deallocate(block, BareStream{CU_STREAM_LEGACY});
    // The block's context may be gone, or current on another thread, so it is not touched.
    // Its stream is fenced by the next call in that context, or else with the whole device.
    if (was_replaced) [[unlikely]]
      record_stream(pool, block, legacy);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The context has failed or ended, so it runs nothing more; and the block must still be freed.
  }
  pool.deallocate(block);
}

Pool make_restorable(const Pool& pool) {
  const std::shared_ptr<PoolCore>& core = Access::inside(pool).core;
  return Access::wrap(std::make_shared<const PoolHandle>(
      PoolHandle{core, core->store().scopes().make_private(true)}));
}

Block restore(const Pool& restorable, const Block& earlier) {
  Block block = Access::null_block(earlier.alignment());
  detail::restore(core_of(restorable), earlier, Access::inside(restorable).scope, block);
  return block;
}

void begin_capture(const Pool& pool) { fence_frees(core_of(pool).store()); }

void end_captures(const Pool& restorable) {
  detail::end_captures(core_of(restorable).store(), *Access::inside(restorable).scope);
}

std::uint64_t scope_of(const Pool& pool) noexcept {
  const ScopePtr& scope = Access::inside(pool).scope;
  return scope ? scope->id() : kMainScope;
}

void note_released(const Pool& private_pool) {
  core_of(private_pool).allocations().released_pools().add(Access::inside(private_pool).scope);
}

void end_released_pools(const Pool& parent) {
  core_of(parent).allocations().released_pools().end(core_of(parent).deadline());
}

std::vector<Segment> segments(const Pool& pool) {
  const Layout layout = core_of(pool).observer().layout();
  std::vector<Segment> found;
  auto block = layout.blocks.begin();
  for (const auto& [run, stream, scope] : layout.runs) {
    std::vector<Piece> pieces;
    Address at = run.begin;
    for (; block != layout.blocks.end() && block->range.begin < run.end; ++block) {
      if (at < block->range.begin) pieces.push_back({at, block->range.begin - at});
      pieces.push_back({block->range.begin, block->range.size(), block->size, block->is_live});
      at = block->range.end;
    }
    if (at < run.end) pieces.push_back({at, run.end - at});
    found.push_back({run.begin, run.size(), stream, scope, std::move(pieces)});
  }
  return found;
}

const std::atomic<std::uint64_t>& page_changes(const Pool& pool) noexcept {
  return core_of(pool).store().page_changes();
}

Stats settled_stats(const Pool& pool) { return core_of(pool).observer().settled_stats(); }

std::size_t stranded_bytes(const Pool& pool) {
  return core_of(pool).observer().census({.ask_driver = false}).stranded;
}

std::size_t largest_request(const Pool& pool) {
  return core_of(pool).observer().census({}).largest_request;
}

std::uint32_t set_tag(std::string_view name) { return set_current_tag(name); }

std::uint32_t set_tag(std::uint32_t tag) noexcept {
  const TagId before = current_tag();
  if (tag < tag_count()) restore_tag(static_cast<TagId>(tag));
  return before;
}

void share_tag() noexcept { g_shared_tag = current_tag(); }

std::uint32_t shared_tag() noexcept { return g_shared_tag.load(); }

}  // namespace millpond::detail::bridge
