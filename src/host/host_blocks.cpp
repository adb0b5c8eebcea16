// Handing out, freeing and taking back host blocks.
#include "host/host_blocks.hpp"

#include <algorithm>
#include <mutex>

#include "driver/context_use.hpp"
#include "placement/invariant.hpp"

namespace millpond::detail {

HostArena* HostBlocks::arena_for(const DriverContext& context, HostOwner owner) const noexcept {
  for (const auto& arena : arenas_) {
    if (arena->serves(context, owner)) return arena.get();
  }
  return nullptr;
}

void* HostBlocks::take_from(HostArena& arena, const HostRequest& request, bool in_any_zone) {
  const Placement placement = arena.take(request, books_.live.count_ever + 1, in_any_zone);
  if (!placement) return nullptr;
  books_.live.add(request.size);
  books_.by_owner[static_cast<std::size_t>(request.owner)].add(request.size);
  books_.wasted += placement.taken - request.size;
  return host_pointer(placement.address);
}

void* HostBlocks::take(const DriverContext& context, const HostRequest& request, bool in_any_zone) {
  const std::lock_guard lock{lock_};
  HostArena* arena = arena_for(context, request.owner);
  return arena != nullptr ? take_from(*arena, request, in_any_zone) : nullptr;
}

void* HostBlocks::take_with(std::shared_ptr<HostSegment>& segment, const HostRequest& request) {
  const DriverContext& context = *segment->context();
  const std::lock_guard lock{lock_};
  HostArena* arena = arena_for(context, request.owner);
  if (arena == nullptr) {
    auto made = std::make_unique<HostArena>(context, in_child_for(request.owner));
    arena = arenas_.emplace_back(std::move(made)).get();
  }
  arena->add(segment, request.zone());
  books_.segments.add(std::exchange(segment, nullptr)->size());
  return take_from(*arena, request, false);
}

HostBlocks::Found HostBlocks::look_up(Address address, Index (HostArena::*how)(Address)) {
  for (const auto& arena : arenas_) {
    if (const Index block = (*arena.*how)(address); block != kNone) return {arena.get(), block};
  }
  return {};
}

/// Returns the bytes that the block takes.
Bytes HostBlocks::end_life(Found found) noexcept {
  const Bytes size = found.arena->record(found.block).size();
  const Bytes taken = found.arena->taken_by(found.block);
  books_.live.remove(size);
  books_.by_owner[static_cast<std::size_t>(found.note().owner)].remove(size);
  books_.wasted -= taken - size;
  return taken;
}

bool HostBlocks::free(Address address, HostOwner owner) {
  std::unique_lock lock{lock_};
  const Found found = look_up(address, &HostArena::block_at);
  if (!found || found.note().owner != owner) return false;
  if (found.note().uses) {
    lock.unlock();
    return free_after_uses(address, owner);
  }
  end_life(found);
  found.arena->give_back(found.block);
  return true;
}

/// The block stays live while its streams are fenced, so a failure leaves it as it was.
bool HostBlocks::free_after_uses(Address address, HostOwner owner) {
  const DeferredTimelines deferred;
  std::unique_lock lock{lock_};
  Found found = look_up(address, &HostArena::block_at);
  if (!found || found.note().owner != owner || !found.note().uses) return false;
  const std::uint64_t id = found.note().id;
  HostUses uses = *found.note().uses;
  lock.unlock();
  uses.close();
  lock.lock();
  found = look_up(address, &HostArena::block_at);
  if (!found || found.note().id != id) return false;  // Another thread freed it too.
  queue_.add(*found.arena, found.block, std::move(uses));
  any_pending_.store(true, std::memory_order_relaxed);
  found.note().uses.reset();
  found.arena->record(found.block).life = Life::pending;
  books_.pending += end_life(found);
  return true;
}

void HostBlocks::free_all(const std::function<bool(const DriverContext&, HostOwner)>& chosen) {
  std::vector<std::pair<Address, HostOwner>> blocks;
  std::unique_lock lock{lock_};
  for (const auto& arena : arenas_) {
    for (const Index block : arena->live_blocks()) {
      const HostOwner owner = arena->note(block).owner;
      if (chosen(*arena->context(), owner))
        blocks.emplace_back(arena->record(block).address, owner);
    }
  }
  lock.unlock();
  for (const auto& [address, owner] : blocks) free(address, owner);
}

bool HostBlocks::note_use(Address address, const Caller& stream, WorkMeant meant) {
  // A block that outlives many streams must not remember them all.
  constexpr std::size_t kManyStreams = 16;
  const DeferredTimelines deferred;
  std::unique_lock lock{lock_};
  Found found = look_up(address, &HostArena::block_around);
  if (!found) return false;
  HostUses many;
  if (const auto& uses = found.note().uses; uses && uses->tickets.size() % kManyStreams == 0)
    many.tickets = uses->tickets;
  lock.unlock();
  if (!many.tickets.empty()) many.poll_detached();
  HostUses use = HostUses::by(stream, meant);
  lock.lock();
  found = look_up(address, &HostArena::block_around);
  if (!found) return false;
  if (auto& uses = found.note().uses) {
    uses->add(use);
  } else {
    uses = std::make_unique<HostUses>(std::move(use));
  }
  return true;
}

std::optional<HostBlock> HostBlocks::find(Address address) {
  const std::lock_guard lock{lock_};
  if (const Found found = look_up(address, &HostArena::block_around)) {
    const Record& record = found.arena->record(found.block);
    const HostArena::Note& note = found.note();
    return HostBlock{record.address, record.size(), note.owner,
                     note.flags,     note.id,       found.arena->context()};
  }
  const auto has_it = [address](const auto& arena) { return arena->contains(address); };
  return std::ranges::any_of(arenas_, has_it) ? std::optional{HostBlock{}} : std::nullopt;
}

void HostBlocks::collect() {
  if (!any_pending_.load(std::memory_order_relaxed)) [[likely]]
    return;
  const DeferredTimelines deferred;
  const RelaxedCaptureMode relaxed;
  std::unique_lock lock{lock_};
  for (bool again = true; again;) {
    const std::vector<Ticket> tickets = queue_.awaited(false);
    lock.unlock();
    for (const auto& [stream, stamp] : tickets) stream->poll(stamp);
    lock.lock();
    again = queue_.take_ready([this](HostArena& arena, Index block) {
      books_.pending -= arena.taken_by(block);
      arena.give_back(block);
    });
  }
  any_pending_.store(!queue_.empty(), std::memory_order_relaxed);
}

std::vector<Ticket> HostBlocks::awaited() const {
  const std::lock_guard lock{lock_};
  return queue_.awaited(true);
}

HostSegments HostBlocks::remove_idle(
    const std::function<void(IdleSegments&, const HostBooks&)>& choose) {
  HostSegments removed;  // If this throws they are released here, after the lock.
  IdleSegments idle;
  const std::lock_guard lock{lock_};
  for (const auto& arena : arenas_) arena->list_idle(idle);
  std::ranges::sort(idle, {}, [](const auto& segment) { return segment.extent.range.size(); });
  choose(idle, books_);
  removed.reserve(idle.size());
  for (const auto& segment : idle) {
    removed.push_back(segment.arena->remove(segment.extent));
    books_.segments.remove(segment.extent.range.size());
  }
  std::erase_if(arenas_, [](const auto& arena) { return arena->empty(); });
  return removed;
}

void HostBlocks::look_at_idle(const std::function<void(IdleSegments&)>& look) {
  remove_idle([&](IdleSegments& idle, const HostBooks& /*books*/) { look(idle), idle.clear(); });
}

void HostBlocks::tick() noexcept {
  const std::lock_guard lock{lock_};
  for (const auto& arena : arenas_) arena->tick();
}

void HostBlocks::notice_ended_contexts() const {
  std::vector<ContextPtr> contexts;
  std::unique_lock lock{lock_};
  contexts.reserve(arenas_.size());
  for (const auto& arena : arenas_) contexts.push_back(arena->context());
  lock.unlock();
  for (const ContextPtr& context : contexts)
    static_cast<void>(static_cast<bool>(ContextUse{*context}));
}

Bytes HostBlocks::held_for(const DriverContext& context, const HostRequest& request) const {
  const std::lock_guard lock{lock_};
  const HostArena* arena = arena_for(context, request.owner);
  return arena != nullptr ? arena->held(request.zone()) : 0;
}

HostBooks HostBlocks::books() const noexcept {
  const std::lock_guard lock{lock_};
  return books_;
}

void HostBlocks::reset_peaks() noexcept {
  const std::lock_guard lock{lock_};
  raise_to(books_.earlier_peak_live, books_.live.peak_bytes);
  raise_to(books_.earlier_peak_held, books_.segments.peak_bytes);
  books_.live.reset_peaks();
  books_.segments.reset_peaks();
  for (HostTally& tally : books_.by_owner) tally.reset_peaks();
}

void HostBlocks::validate() const {
  const std::lock_guard lock{lock_};
  Bytes taken = 0;
  Bytes held = 0;
  for (const auto& arena : arenas_) {
    taken += arena->validate();
    held += arena->held(Zone::fine) + arena->held(Zone::coarse);
  }
  invariant(taken == books_.live.bytes + books_.wasted + books_.pending, "host blocks add up");
  invariant(held == books_.segments.bytes, "host segments add up");
  invariant(queue_.empty() == (books_.pending == 0), "pending host blocks are queued");
}

}  // namespace millpond::detail
