// The process's default pools and default streams.
#include "pool/defaults.hpp"

#include <map>

#include "base/text.hpp"

namespace millpond {
namespace detail {
namespace {

struct DefaultPools {
  std::mutex mutex;  // Not held while a pool opens, which may call the log handler.
  std::map<int, Pool> pools;
};

}  // namespace

const Stream& default_stream(const Context& context) {
  require_alive(*Access::inside(context));
  if (const Stream* found = find_default_stream(context.native_handle())) return *found;
  // Two threads may each add one, which does no harm: both name the same stream.
  auto* entry = new DefaultStream{context.id(), Stream::legacy(Context{context.native_handle()}),
                                  g_default_streams.load()};
  while (!g_default_streams.compare_exchange_weak(entry->next, entry)) {
  }
  return entry->stream;
}

const Stream& current_default_stream() {
  if (g_default_streams.load() == nullptr) load_driver();
  CUcontext current = current_context();
  int device = 0;
  if (current != nullptr) {
    unsigned long long id = 0;
    if (api().cuCtxGetId(current, &id) == CUDA_SUCCESS) return default_stream(Context{current});
    // A primary context stays current through a reset, and starts again when it is next retained.
    const DefaultStream* entry = g_default_streams.load();
    while (entry != nullptr && entry->stream.context().native_handle() != current) {
      entry = entry->next;
    }
    if (entry == nullptr) {
      fail(ErrorCode::invalid_value, "the current context was reset or destroyed");
    }
    device = entry->stream.context().device();
  }
  const Pool& pool = default_pool_of(device);
  const Stream* found = find_default_stream(Access::inside(pool).core->context_handle());
  return found != nullptr ? *found : default_stream(pool.context());
}

}  // namespace detail

const Pool& default_pool(int device) {
  detail::require_original_process();
  const auto index = static_cast<std::size_t>(device);
  auto* quick = index < detail::g_default_pools.size() ? &detail::g_default_pools[index] : nullptr;
  if (quick != nullptr && quick->load() != nullptr) return *quick->load();

  auto& defaults = detail::immortal<detail::DefaultPools>();
  {
    const std::lock_guard lock{defaults.mutex};
    if (const auto found = defaults.pools.find(device); found != defaults.pools.end()) {
      return found->second;
    }
  }
  const Options options = Options::parse(detail::environment_options());
  const Pool opened{Context{device}, options};
  const std::lock_guard lock{defaults.mutex};
  const Pool& pool = defaults.pools.try_emplace(device, opened).first->second;
  if (quick != nullptr) *quick = &pool;
  return pool;
}

}  // namespace millpond
