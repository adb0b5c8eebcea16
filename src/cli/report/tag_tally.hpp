// Live bytes by tag, now and at the peak, in constant time for each call of a trace.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "cli/report/digest.hpp"

namespace millpond::cli {

class TagTally {
 public:
  struct Tag {
    const std::string* name = nullptr;
    Bytes live = 0;
    std::uint64_t blocks = 0;
    // What it held at peak number `peak`, noted at its first change after that peak.
    std::uint64_t peak = 0;
    Bytes live_at_peak = 0;
    bool leads = false;
  };

  /// The tag stays valid until its blocks are removed. A block is not empty.
  Tag& add(const std::string& name, Bytes size);
  void remove(Tag& tag, Bytes size);
  void mark_peak() { ++peak_; }

  [[nodiscard]] std::vector<TagShare> at_peak() const;
  [[nodiscard]] std::vector<TagShare> now() const;
  /// A few large tags, found without looking at the rest.
  void leaders(std::vector<TagShare>& into) const;

 private:
  [[nodiscard]] Bytes live_at_peak(const Tag& tag) const {
    return tag.peak == peak_ ? tag.live_at_peak : tag.live;
  }
  void before_change(Tag& tag) const;
  void promote(Tag& tag);
  void forget_idle();

  std::unordered_map<std::string, Tag> tags_;
  std::vector<Tag*> leaders_;
  std::uint64_t peak_ = 0;
  std::size_t crowded_at_ = 0;
};

}  // namespace millpond::cli
