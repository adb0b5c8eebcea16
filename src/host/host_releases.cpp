// Beginning a host pool's releases, and waiting for them.
#include "host/host_releases.hpp"

#include <algorithm>
#include <thread>

#include "driver/errand.hpp"

namespace millpond::detail {

class HostReleases::Release {
 public:
  explicit Release(Count count) noexcept : count_{std::move(count)} { ++*count_; }
  Release(const Release&) = delete;
  Release& operator=(const Release&) = delete;
  ~Release() {
    segments.clear();
    --*count_;
  }

  HostSegments segments;

 private:
  Count count_;
};

Bytes HostReleases::begin(const std::function<HostSegments()>& take) {
  auto release = std::make_shared<Release>(under_way_);
  const HostSegments& segments = release->segments = take();
  Bytes bytes = 0;
  for (const auto& segment : segments) bytes += segment->size();
  const auto registered = std::ranges::find_if(
      segments, [](const auto& segment) { return !segment->context()->was_seen_gone(); });
  if (registered == segments.end()) return bytes;
  const ContextPtr context = (*registered)->context();
  run_errand(context, [release = std::move(release)] {
    for (const auto& segment : release->segments) segment->release();
    return true;
  });
  return bytes;
}

bool HostReleases::wait(Deadline deadline) const {
  if (!any_under_way()) return true;
  const WithoutHostLock unlocked;
  while (any_under_way()) {
    if (Deadline::clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds{100});
  }
  return true;
}

}  // namespace millpond::detail
