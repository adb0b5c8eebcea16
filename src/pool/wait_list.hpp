// Things that wait for fences, queued by stream so that a slow one holds up no other.
#pragma once

#include <map>
#include <utility>
#include <vector>

#include "pool/timeline.hpp"

namespace millpond::detail {

template <typename Item>
class WaitList {
 public:
  void add(const Ticket& ticket, Item item) {
    queues_[ticket.timeline].emplace(ticket.stamp, std::move(item));
  }

  /// Takes out the items whose fence has passed.
  std::vector<Item> take_passed() {
    std::vector<Item> items;
    for (auto position = queues_.begin(); position != queues_.end();) {
      auto& [timeline, queue] = *position;
      timeline->poll(queue.rbegin()->first);
      const auto end = queue.upper_bound(timeline->passed());
      for (auto item = queue.begin(); item != end; ++item) items.push_back(std::move(item->second));
      queue.erase(queue.begin(), end);
      position = queue.empty() ? queues_.erase(position) : std::next(position);
    }
    return items;
  }

  /// Takes out all that wait for one stream.
  std::multimap<Stamp, Item> take_all(const TimelinePtr& timeline) {
    auto node = queues_.extract(timeline);
    return node ? std::move(node.mapped()) : std::multimap<Stamp, Item>{};
  }

  template <typename Predicate>
  void erase_if(Predicate predicate) {
    for (auto& [timeline, queue] : queues_) {
      std::erase_if(queue, [&](const auto& entry) { return predicate(entry.second); });
    }
    std::erase_if(queues_, [](const auto& entry) { return entry.second.empty(); });
  }

  /// For each stream, the stamp of its first item or of its last.
  void list_tickets(std::vector<Ticket>& tickets, bool last) const {
    for (const auto& [timeline, queue] : queues_) {
      tickets.push_back({timeline, last ? queue.rbegin()->first : queue.begin()->first});
    }
  }

  template <typename Change>
  void change_each(Change change) {
    for (auto& [timeline, queue] : queues_) {
      for (auto& [stamp, item] : queue) change(item);
    }
  }

  template <typename Visit>
  void for_each(Visit visit) const {
    for (const auto& [timeline, queue] : queues_) {
      for (const auto& [stamp, item] : queue) visit(item);
    }
  }

 private:
  std::map<TimelinePtr, std::multimap<Stamp, Item>> queues_;
};

}  // namespace millpond::detail
