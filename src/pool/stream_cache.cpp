// The rarer things that happen to a stream's cache.
#include "pool/stream_cache.hpp"

#include <algorithm>

#include "placement/invariant.hpp"

namespace millpond::detail {

bool StreamCache::try_free_in_capture(const BlockRef& block, CacheKey key) {
  const std::lock_guard lock{lock_};
  const Index record = key == key_ ? find(block) : kNone;
  if (record == kNone || heap_.records()[record].life != Life::live) return false;
  release(record, kPassed);
  return true;
}

bool StreamCache::holds(const BlockRef& block) {
  const BiasedLock::Hit lock{lock_};
  return find(block) != kNone;
}

bool StreamCache::add_user(const BlockRef& block, const TimelinePtr& user) {
  const std::lock_guard lock{lock_};
  const Index record = find(block);
  if (record == kNone) return false;
  if (user == timeline_) return true;
  std::vector<TimelinePtr>& users = users_[record];
  if (std::find(users.begin(), users.end(), user) == users.end()) users.push_back(user);
  heap_.records()[record].life = Life::shared;
  return true;
}

void StreamCache::open(CacheKey key, TimelinePtr timeline, const PinPtr& pin) {
  const std::lock_guard lock{lock_};
  key_ = key;
  timeline_ = std::move(timeline);
  pin_ = pin;
  idle_misses = 0;
  heap_.forget_stamps();
}

bool StreamCache::try_close() {
  TimelinePtr old;  // Dropped after the lock, since it may destroy events.
  const std::lock_guard lock{lock_};
  if (heap_.extents().owned_bytes() != 0 || usage_.allocations != 0) return false;
  key_ = {};
  pin_.reset();
  old.swap(timeline_);
  return true;
}

void StreamCache::abandon() {
  decltype(users_) old_users;
  TimelinePtr old;
  const std::lock_guard lock{lock_};
  heap_ = Heap{heap_.carving()};
  usage_ = {};
  key_ = {};
  abandoned_ = true;
  old.swap(timeline_);
  old_users.swap(users_);
}

std::optional<PendingBlock> StreamCache::make_pending(const BlockRef& block,
                                                      const TimelinePtr& user) {
  const std::lock_guard lock{lock_};
  const Index index = find(block);
  if (index == kNone) return std::nullopt;
  Record& record = heap_.records()[index];
  PendingBlock pending{index_, index, heap_.taken_by(record), timeline_->now(), {}};
  if (user && user != timeline_) pending.tickets.push_back({user, user->now()});
  if (const auto declared = users_.find(index); declared != users_.end()) {
    for (const TimelinePtr& other : declared->second) {
      if (other != user) pending.tickets.push_back({other, other->now()});
    }
    users_.erase(declared);
  }
  record.life = Life::pending;
  usage_.make_pending(record.size, pending.taken);
  heap_.note(pending.stamp);
  return pending;
}

void StreamCache::settle(const PendingBlock& block) {
  const std::lock_guard lock{lock_};
  usage_.settle(block.taken);
  heap_.free(block.record, block.stamp);
}

std::vector<BlockRef> StreamCache::live_blocks() {
  const std::lock_guard lock{lock_};
  std::vector<BlockRef> blocks;
  const Records& records = heap_.records();
  for (Index i = 0; i < records.capacity(); ++i) {
    if (records[i].is_live()) blocks.push_back({records[i].address, index_, i, records[i].serial});
  }
  return blocks;
}

void StreamCache::validate() const {
  heap_.validate();
  Usage sum;
  const Records& records = heap_.records();
  for (Index index = 0; index < records.capacity(); ++index) {
    const Record& record = records[index];
    if (record.is_live()) sum.allocate(record.size, heap_.taken_by(record));
    if (record.life == Life::pending) sum.pending += heap_.taken_by(record);
    invariant((record.life == Life::shared) == users_.contains(index), "shared blocks have users");
  }
  invariant(sum.live == usage_.live && sum.wasted == usage_.wasted && sum.pending == usage_.pending,
            "a cache's counters match its records");
}

}  // namespace millpond::detail
