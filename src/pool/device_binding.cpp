// Following a reset, and granting peers access.
#include "pool/device_binding.hpp"

#include "base/text.hpp"
#include "driver/context_use.hpp"

namespace millpond::detail {
namespace {

bool is_gone(const DriverContext& context) noexcept { return !ContextUse{context}; }

}  // namespace

ContextPtr DeviceBinding::last_context() const noexcept {
  const std::lock_guard lock{lock_};
  return context_;
}

bool DeviceBinding::has_gone() const noexcept { return is_gone(*last_context()); }

void DeviceBinding::follow_reset(ContextPtr fresh) {
  require_original_process();
  if (!has_gone()) return;
  std::shared_ptr<const Attachment> old_stream;  // These end after the lock.
  std::vector<StreamCache::UsersByRecord> leftovers;
  StoreLock lock{store_, Turn::exclusive};
  if (!last_context()->was_seen_gone()) return;  // Another thread was first.
  store_.forget_lost_memory(leftovers);
  lock.unlocked([&] {
    if (!fresh) fresh = DriverContext::retain_primary(device_);
    store_.backing().move_to(fresh);
    store_.shareable().move_to(fresh);
    store_.inspector().move_to(fresh);
  });
  const std::lock_guard own_lock{lock_};
  handle_ = fresh->handle();
  context_.swap(fresh);
  idle_stream_.swap(old_stream);
}

std::shared_ptr<const Attachment> DeviceBinding::idle_stream() {
  require_original_process();
  for (;;) {
    std::unique_lock lock{lock_};
    std::shared_ptr<const Attachment> stream = idle_stream_;
    lock.unlock();
    if (stream && !stream->context()->gone()) [[likely]]
      return stream;
    stream = std::make_shared<Attachment>(context(), Attachment::Idle{});
    lock.lock();
    if (stream->context() == context_) return idle_stream_ ? idle_stream_ : idle_stream_ = stream;
    lock.unlock();
  }
}

void DeviceBinding::enable_peer_access(const ContextPtr& peer) {
  require_alive(*peer);
  if (peer->device() == device_) return;
  if (!can_access_peer(peer->device(), device_)) {
    fail(ErrorCode::not_supported, "device {} cannot access the memory of device {}",
         peer->device(), device_);
  }
  follow_reset();
  StoreLock lock{store_, Turn::exclusive};
  const bool has_shareable = store_.shareable().counters().held != 0;
  lock.unlocked([&] {
    const ContextPtr whole = DriverContext::borrow(peer->whole().handle());
    store_.backing().enable_peer_access(whole);
    store_.overflow().enable_peer_access(whole);
    std::vector<ContextPtr> list = peers();
    std::erase_if(list, [&](const ContextPtr& other) { return other == whole || is_gone(*other); });
    list.push_back(whole);
    std::unique_lock own_lock{lock_};
    peers_.swap(list);
    own_lock.unlock();
    if (has_shareable) store_.shareable().enable_peer_access(whole);
  });
}

void DeviceBinding::open_shareable_to_peers() {
  if (peers().empty()) return;
  StoreLock lock{store_, Turn::exclusive};
  lock.unlocked([&] {
    for (const ContextPtr& peer : peers()) {
      if (const ContextUse use{*peer}) store_.shareable().enable_peer_access(peer);
    }
  });
}

std::vector<ContextPtr> DeviceBinding::peers() const {
  const std::lock_guard lock{lock_};
  return peers_;
}

std::vector<ContextPtr> DeviceBinding::contexts_with_access() {
  follow_reset();  // This makes the new context known.
  std::vector<ContextPtr> contexts = DriverContext::all_known();
  std::erase_if(contexts, [](const ContextPtr& context) { return is_gone(*context); });
  std::vector<ContextPtr> found;  // The rest are dropped after the lock.
  const StoreLock lock{store_, Turn::shared};
  for (const ContextPtr& context : contexts) {
    if (lock->backing().is_open_to(context->device())) found.push_back(context);
  }
  return found;
}

}  // namespace millpond::detail
