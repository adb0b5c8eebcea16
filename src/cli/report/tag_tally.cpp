// Keeps live bytes by tag.
#include "cli/report/tag_tally.hpp"

namespace millpond::cli {

TagTally::Tag& TagTally::add(const std::string& name, Bytes size) {
  if (tags_.size() >= crowded_at_) forget_idle();
  auto& [key, tag] = *tags_.try_emplace(name).first;
  tag.name = &key;
  before_change(tag);
  tag.live += size;
  ++tag.blocks;
  if (!tag.leads) promote(tag);
  return tag;
}

void TagTally::remove(Tag& tag, Bytes size) {
  before_change(tag);
  tag.live -= size;
  --tag.blocks;
}

void TagTally::before_change(Tag& tag) const {
  tag.live_at_peak = live_at_peak(tag);
  tag.peak = peak_;
}

void TagTally::promote(Tag& tag) {
  if (leaders_.size() < kChartTags) {
    leaders_.push_back(&tag);
  } else {
    Tag*& least = *std::min_element(leaders_.begin(), leaders_.end(),
                                    [](const Tag* a, const Tag* b) { return a->live < b->live; });
    if (least->live >= tag.live) return;
    least->leads = false;
    least = &tag;
  }
  tag.leads = true;
}

/// A server may give every request a tag of its own.
void TagTally::forget_idle() {
  std::erase_if(tags_, [&](const auto& entry) {
    const Tag& tag = entry.second;
    return tag.blocks == 0 && !tag.leads && live_at_peak(tag) == 0;
  });
  crowded_at_ = 2 * tags_.size() + 1024;
}

std::vector<TagShare> TagTally::at_peak() const {
  std::vector<TagShare> shares;
  shares.reserve(tags_.size());
  for (const auto& [name, tag] : tags_) shares.push_back({name, live_at_peak(tag)});
  return largest(std::move(shares), kListedTags);
}

std::vector<TagShare> TagTally::now() const {
  std::vector<TagShare> shares;
  shares.reserve(tags_.size());
  for (const auto& [name, tag] : tags_) shares.push_back({name, tag.live, tag.blocks});
  return largest(std::move(shares), kListedTags);
}

void TagTally::leaders(std::vector<TagShare>& into) const {
  into.resize(leaders_.size());
  for (std::size_t index = 0; index < into.size(); ++index) {
    into[index].name = *leaders_[index]->name;
    into[index].bytes = leaders_[index]->live;
  }
}

}  // namespace millpond::cli
