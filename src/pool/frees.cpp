// The slow path of a free.
#include "pool/frees.hpp"

#include "millpond/error.hpp"
#include "pool/overflow.hpp"
#include "store/tidy.hpp"

namespace millpond::detail {
namespace {

// A lasting block may be used on a new stream for every request, and we cannot see one end. Past
// this many, their whole context stands for the rest.
constexpr std::size_t kMostBareUsers = 256;

/// The capture in which the block's other users may have used it, if there is one. `unknown` is set
/// if one of them cannot be asked.
std::optional<Capture> capture_among(const std::vector<TimelinePtr>& users, const Caller* caller,
                                     bool& unknown) {
  for (const TimelinePtr& user : users) {
    if (caller != nullptr && user->key() == caller->key()) continue;
    unknown = unknown || user->awaits_handle(user->now());
    if (auto capture = user->capture()) return capture;
  }
  return std::nullopt;
}

}  // namespace

void Frees::free(const BlockRef& block, const Caller* caller, Holder holder,
                 std::uint64_t only_in) {
  const DeferredTimelines deferred;
  const CachePtr home = ownership_.home_of(block);
  if (!home) return ownership_.reject(block, "free");
  const std::uint64_t capture = note_captures(*home, block, caller);
  const StreamCache::Freeing how{caller != nullptr ? caller->timeline() : nullptr, holder,
                                 only_in != 0 ? only_in : capture};
  std::optional<StreamCache::Freed> freed;
  if (holder == Holder::growable) {
    const StoreLock lock{store_, Turn::none};
    freed = home->free(block, how);
    if (freed) store_.backing().drop_spare(freed->range.end);
  } else {
    freed = home->free(block, how);
  }
  if (!freed) return ownership_.reject(block, "free");  // A buffer has it, or another thread won.
  // The caller has a Pool, so this is not the last of what keeps it open.
  if (freed->was_leaked) static_cast<void>(home->let_go());

  // Recorded now rather than lazily, so that reuse waits for the free and no later work.
  if (caller != nullptr && caller->is_bare())
    how.user->fence_bare(caller->handle(), !freed->tickets.empty());
  for (const Ticket& ticket : freed->tickets) ticket.timeline->fence_attached(ticket.stamp);
  if (freed->own.timeline) freed->own.timeline->fence_attached(freed->own.stamp, false);

  if (freed->is_inspected) inspect(*home, std::move(freed->tickets));
  if (freed->is_on_host || store_.caches().commons().wants_tidying()) tidy();
}

/// For a pinned block: returns the capture that it is freed in, or 0. If another stream has used it
/// in a capture, its own stream must not reuse it, since their branches of the graph may run side
/// by side. So it is kept out of use for that graph.
std::uint64_t Frees::note_captures(StreamCache& home, const BlockRef& block, const Caller* caller) {
  std::unique_lock lock{home};
  const ScopePtr scope = home.scope();
  if (!scope) return 0;
  const TimelinePtr own = home.timeline();
  const bool elsewhere = caller != nullptr && caller->key() != home.key().stream;
  lock.unlock();

  const RelaxedCaptureMode relaxed;
  const std::vector<TimelinePtr> users = home.users_of(block);
  std::optional<Capture> here;
  // If we cannot tell which graph, the block waits for its scope's end, which comes after them all.
  ScopePtr graph = scope;
  try {
    here = caller != nullptr ? caller->capture() : own->capture();
    if (!scope->rules().one_graph) {
      // A private pool may outlive the graph, and gets the block back then.
      bool unknown = false;
      const auto capture = elsewhere && here ? here : capture_among(users, caller, unknown);
      const bool is_open = capture && capture->graph != nullptr;
      if (!unknown) graph = is_open ? store_.scopes().of_graph(*capture) : nullptr;
    }
  } catch (const Error&) {
    here.reset();
  }
  if (graph && (elsewhere || !users.empty())) home.add_graph(block, graph);
  return here ? here->id : 0;
}

/// So that a report comes at the free. Otherwise it comes with a later miss or trim.
void Frees::inspect(StreamCache& home, std::vector<Ticket> tickets) noexcept try {
  observer_.wait({std::move(tickets)}, Until::all, Deadline::clock::now() + settings_.max_wait);
  StoreLock lock{store_, Turn::shared};
  collect_blocks(lock, home, kAll);
} catch (const std::exception& error) {
  warn_noexcept("could not inspect a freed block yet", error);
}

void Frees::tidy() noexcept try {
  release_overflow(store_, observer_, {});
  StoreLock lock{store_, Turn::shared};
  const Observer::Report report{observer_, lock};
  tidy_after_frees(lock);
} catch (const std::exception&) {
  return;  // The free stands, and a later miss or trim tidies.
}

std::vector<Range> Frees::free_leftovers(StreamCache& cache, std::optional<Holder> holder) {
  const DeferredTimelines deferred;
  std::vector<Range> ranges;
  for (const BlockRef& block : cache.blocks_left()) {
    if (const auto freed = cache.free(block, {nullptr, holder})) ranges.push_back(freed->range);
  }
  return ranges;
}

void Frees::record_stream(const BlockRef& block, const Attachment& stream) {
  if (block.address == 0) return;
  require_alive(*stream.context());
  add_user(block, stream.timeline());
}

void Frees::record_stream(const BlockRef& block, const Caller& bare) {
  if (block.address == 0) return;
  const TimelinePtr user = bare.timeline();
  if (!bare.is_bare() || user->is_attached()) return add_user(block, user);
  user->fence_bare(bare.handle(), true);
  const CachePtr home = ownership_.home_of(block);
  const bool has_many = home && home->users_of(block).size() >= kMostBareUsers;
  add_user(block, has_many ? unknown_timeline(*user->context()) : user);
}

void Frees::add_user(const BlockRef& block, const TimelinePtr& user) {
  const CachePtr home = ownership_.home_of(block);
  if (!home || !home->add_user(block, user)) ownership_.reject(block, "record a stream for");
}

}  // namespace millpond::detail
