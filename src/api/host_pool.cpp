// The public HostPool and HostBuffer.

#include "api/defaults.hpp"
#include "api/host_handle.hpp"
#include "base/sized_struct.hpp"
#include "base/text.hpp"
#include "driver/device.hpp"
#include "driver/sanitizer.hpp"
#include "host/default_host_pool.hpp"
#include "host/host_pools.hpp"
#include "host/machine_memory.hpp"
#include "millpond/host_buffer.hpp"

namespace millpond {
namespace detail {
namespace {

HostSettings host_settings_of(const Settings& settings) {
  const Amount limit = settings.host_limit.value_or(Amount{0, 50});
  HostSettings host{limit.bytes, settings.host_limit.has_value()};
  if (limit.percent != 0) {
    const auto allowed = static_cast<double>(read_machine_memory().allowed);
    host.limit = std::max<Bytes>(1, static_cast<Bytes>(allowed * limit.percent / 100));
  }
  // Whoever looks for a memory bug wants each block to be the driver's own.
  host.stands_in = settings.cache && !settings.debug && !sanitizer::is_present();
  host.max_wait = settings.max_wait;
  host.release_after = settings.release_after;
  return host;
}

std::shared_ptr<HostHandle> open_host_handle(const ContextPtr& context, const Settings& settings) {
  require_alive(*context);
  const int device = context->device();
  if (attribute_of(device, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED) == 0) {
    fail(ErrorCode::not_supported, "device {} cannot register host memory", device);
  }
  // A registration belongs to the primary context, and outlives a green part of it.
  return std::make_shared<HostHandle>(
      open_host_pool(host_settings_of(settings)),
      context->is_green() ? DriverContext::retain_primary(device) : context);
}

/// A loader's thread often has no context, and must not start one on a device that the job does not
/// use.
const Stream& stream_for_host_memory() {
  load_driver();
  if (current_context() != nullptr) return current_default_stream();
  for (int device = 0, devices = device_count(); device < devices; ++device) {
    if (has_primary_context(device)) return default_stream(default_pool_of(device).context());
  }
  return current_default_stream();
}

}  // namespace

HostSettings default_host_settings() { return host_settings_of(settings_of(default_options())); }

void reconfigure_default_host_pool() {
  if (HostCore* core = default_host_core_if_open()) core->configure(default_host_settings());
}

HostHandle::HostHandle(std::shared_ptr<HostCore> core, const ContextPtr& context)
    : contexts_{context}, context_{context.get()}, core_{std::move(core)} {}

const DriverContext& HostHandle::context() {
  require_original_process();
  const DriverContext* own = context_;
  if (own == nullptr) {
    const Stream* current = find_default_stream(nullptr);
    return Access::inside(current != nullptr ? *current : stream_for_host_memory())
        .context()
        ->whole();
  }
  if (!own->gone()) [[likely]]
    return *own;
  ContextPtr fresh = DriverContext::retain_primary(own->device());
  const std::lock_guard lock{mutex_};
  if (context_ == own) context_ = contexts_.emplace_front(std::move(fresh)).get();
  return *context_;
}

void* HostHandle::allocate(const HostRequest& request) {
  if (request.size == 0) return nullptr;
  return core_->allocate(context(),
                         {{request.size, std::max(request.alignment, kGrain)}, request.owner});
}

void HostHandle::record(const void* pointer, StreamRef stream) {
  require_original_process();
  if (pointer == nullptr) return;
  const auto address = reinterpret_cast<Address>(pointer);
  const auto note = [&](const Caller& caller) {
    return core_->blocks().note_use(address, caller, WorkMeant::all_so_far);
  };
  const Attachment* attached =
      stream.attached() != nullptr ? &Access::inside(*stream.attached()) : nullptr;
  bool known = false;
  if (attached == nullptr) {
    known = note(Caller{stream.native_handle(), context().handle()});
  } else if (attached->context()->whole().gone()) {
    known = core_->blocks().find(address).value_or(HostBlock{}).address != 0;  // It has no work.
  } else {
    known = note(Caller{*attached}) &&
            (!attached->green_in_its_place() || note(Caller{CU_STREAM_LEGACY, nullptr}));
  }
  if (!known) {
    fail(ErrorCode::invalid_value, "{:#x} is in no live block of this host pool", address);
  }
}

void HostHandle::free(void* pointer, HostOwner owner, const StreamRef* stream) {
  if (pointer == nullptr || in_forked_child()) return;
  const auto address = reinterpret_cast<Address>(pointer);
  HostBlocks& blocks = core_->blocks();
  if (stream == nullptr && blocks.free(address, owner)) return;
  const std::optional<HostBlock> block = blocks.find(address);
  const char* why = "it was already freed";
  if (!block) {
    why = "it is not from this host pool";
  } else if (block->address != 0 && block->address != address) {
    why = "it is inside a block, and not at its start";
  } else if (block->address != 0 && block->owner != owner) {
    why = "a buffer or another library owns it";
  } else if (block->address != 0 && stream != nullptr) {
    record(pointer, *stream);
    if (blocks.free(address, owner)) return;
  }
  fail(ErrorCode::invalid_value, "cannot free {:#x}: {}", address, why);
}

}  // namespace detail

HostPool::HostPool(std::shared_ptr<detail::HostHandle> handle) noexcept
    : handle_{std::move(handle)} {}

HostPool::HostPool(const Context& context, const Options& options)
    : handle_{detail::open_host_handle(detail::Access::inside(context),
                                       detail::settings_of(options))} {}

void* HostPool::allocate(std::size_t bytes, Alignment alignment) const {
  return handle_->allocate({{bytes, alignment.bytes()}, detail::HostOwner::caller});
}

void HostPool::deallocate(void* pointer, StreamRef stream) const {
  handle_->free(pointer, detail::HostOwner::caller, &stream);
}

void HostPool::deallocate(void* pointer) const {
  handle_->free(pointer, detail::HostOwner::caller, nullptr);
}

void HostPool::record_stream(const void* pointer, StreamRef stream) const {
  handle_->record(pointer, stream);
}

std::size_t HostPool::trim(std::size_t keep_bytes) const {
  detail::require_original_process();
  return handle_->core().trim(keep_bytes);
}

void HostPool::read(HostStats& stats) const { detail::fill_sized(stats, handle_->core().stats()); }

void HostPool::reset_peaks() const {
  detail::require_original_process();
  handle_->core().blocks().reset_peaks();
}

const HostPool& default_host_pool() {
  detail::require_original_process();
  static const HostPool* const pool = [] {
    const std::shared_ptr<detail::HostCore> core{std::shared_ptr<void>{},
                                                 &detail::default_host_core()};
    return new HostPool{
        detail::HostHandle::wrap(std::make_shared<detail::HostHandle>(core, nullptr))};
  }();
  return *pool;
}

impl::RawHostBuffer::RawHostBuffer(const HostPool& pool, std::size_t bytes, Alignment alignment)
    : pool_{pool},
      data_{detail::HostHandle::of(pool).allocate(
          {{bytes, alignment.bytes()}, detail::HostOwner::buffer})},
      size_{bytes} {}

impl::RawHostBuffer::~RawHostBuffer() {
  try {
    if (pool_) detail::HostHandle::of(*pool_).free(data_, detail::HostOwner::buffer, nullptr);
  } catch (const std::exception& error) {
    detail::warn_noexcept("a host buffer's block stays live until its pool closes", error);
  }
}

}  // namespace millpond
