// The order of the steps in a pause and a resume, and how each is undone.
#include "pool/pause.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "driver/context_use.hpp"
#include "pool/frozen_caches.hpp"

namespace millpond::detail {
namespace {

/// Holds the pause mutexes, and keeps of the regions those that are closed, or those that are open.
class RegionsAtWork {
 public:
  RegionsAtWork(std::vector<RegionPtr> regions, bool closed) : all_{std::move(regions)} {
    std::ranges::sort(all_);
    for (const RegionPtr& region : all_) {
      locks_.emplace_back(region->pause_mutex());
      if (region->mark()->is_closed == closed) chosen_.push_back(region.get());
    }
  }

  [[nodiscard]] const std::vector<RegionCore*>& chosen() const noexcept { return chosen_; }
  void set_closed(bool closed) const noexcept {
    for (const RegionCore* region : chosen_) region->mark()->is_closed = closed;
  }

 private:
  // Left in reverse: the log's handler and the interpreter's lock come after the mutexes.
  WithoutHostLock unlocked_;
  HeldMessages messages_;
  std::vector<RegionPtr> all_;
  std::vector<std::unique_lock<std::mutex>> locks_;
  std::vector<RegionCore*> chosen_;
};

/// One part on its way to being paused.
struct PartToPause {
  PartToPause(RegionCore::Part& part, RegionCore& owner)
      : region{owner}, caches{part, owner.mark()} {}
  PartToPause(const PartToPause&) = delete;
  PartToPause& operator=(const PartToPause&) = delete;
  ~PartToPause() {
    stream.reset();
    if (!is_done) caches.part().saved.clear();
  }

  RegionCore& region;
  FrozenCaches caches;
  std::optional<CopyStream> stream;
  bool is_done = false;
};

[[noreturn]] void refuse_pause(const RegionCore& region, ErrorCode code, std::string_view why) {
  fail(code, "cannot pause region {}: {}", quote(region.mark()->name), why);
}

bool has_open_capture(const DriverContext& context) {
  const ContextUse use{context};
  return use && std::ranges::any_of(timelines_in(context), [](const TimelinePtr& stream) {
           return can_capture(stream->key()) && stream->capture();
         });
}

void wait_for_users(PartToPause& part, std::set<std::uint64_t>& waited_for) {
  // We cannot see which work uses a region, so it may be that of any of these.
  const auto contexts = part.caches.part().pool->binding().contexts_with_access();
  if (captures::any_open() ||
      std::ranges::any_of(contexts, [](const ContextPtr& one) { return has_open_capture(*one); })) {
    refuse_pause(part.region, ErrorCode::invalid_value, "a graph is being captured");
  }
  for (const ContextPtr& context : contexts) {
    if (!context->is_green() && waited_for.insert(context->id()).second) wait_for_context(*context);
  }
}

void start_saving(PartToPause& part, const std::vector<Range>& bytes) try {
  if (bytes.empty()) return;
  RegionCore::Part& own = part.caches.part();
  own.saved.save(bytes, part.stream.emplace(own.pool->binding().context()));
} catch (const OutOfMemory& error) {
  throw OutOfMemory{text("cannot pause region {} with its contents: {}",
                         quote(part.region.mark()->name), error.what())};
}

void pause_closed(const std::vector<RegionCore*>& regions, std::optional<Contents> contents) {
  std::optional<RelaxedCaptureMode> relaxed;
  std::list<PartToPause> parts;
  for (RegionCore* region : regions) {
    for (RegionCore::Part* part : region->parts()) {
      if (part->pool->settings().backing != BackingKind::vmm)
        refuse_pause(*region, ErrorCode::not_supported, "only backing=vmm has pages to take");
      if (!relaxed) relaxed.emplace();
      if (parts.emplace_back(*part, *region).caches.has_open_loan())
        refuse_pause(*region, ErrorCode::invalid_value,
                     "another process has borrowed one of its blocks");
    }
  }
  std::set<std::uint64_t> waited_for;
  for (PartToPause& part : parts) wait_for_users(part, waited_for);
  for (PartToPause& part : parts) {
    const std::vector<Range> bytes = part.caches.choose_pages();
    if (contents.value_or(part.region.contents) == Contents::keep) start_saving(part, bytes);
  }

  // Nothing fails from here on.
  for (PartToPause& part : parts) {
    part.caches.take_pages(part.stream ? &*part.stream : nullptr);
    part.is_done = true;
  }
}

void refill_all(const std::vector<RegionCore*>& regions) {
  std::list<FrozenCaches> parts;
  for (RegionCore* region : regions) {
    for (RegionCore::Part* part : region->parts()) parts.emplace_back(*part, region->mark());
  }
  auto next = parts.begin();
  try {
    for (; next != parts.end(); ++next) next->refill();
  } catch (...) {
    // Nothing has used the pages yet, so the saved contents still hold.
    std::for_each(parts.begin(), next, [](FrozenCaches& part) { part.take_pages(nullptr); });
    throw;
  }
  for (const FrozenCaches& part : parts) part.part().saved.clear();
}

}  // namespace

void pause_regions(std::vector<RegionPtr> regions, std::optional<Contents> contents) {
  require_original_process();
  const RegionsAtWork open{std::move(regions), false};
  open.set_closed(true);
  try {
    pause_closed(open.chosen(), contents);
  } catch (...) {
    open.set_closed(false);
    throw;
  }
}

void resume_regions(std::vector<RegionPtr> regions) {
  require_original_process();
  const RegionsAtWork closed{std::move(regions), true};
  refill_all(closed.chosen());
  closed.set_closed(false);
}

}  // namespace millpond::detail
