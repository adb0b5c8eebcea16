// Ranks tags.
#include "cli/report/digest.hpp"

#include <tuple>

namespace millpond::cli {

std::vector<TagShare> largest(std::vector<TagShare> shares, std::size_t most) {
  std::erase_if(shares, [](const TagShare& share) { return share.bytes == 0; });
  std::sort(shares.begin(), shares.end(), [](const TagShare& a, const TagShare& b) {
    return std::tie(a.others, b.bytes, a.name) < std::tie(b.others, a.bytes, b.name);
  });
  if (shares.size() <= most) return shares;
  TagShare rest{.others = true};
  for (; shares.size() > most; shares.pop_back()) {
    rest.bytes += shares.back().bytes;
    rest.blocks += shares.back().blocks;
  }
  shares.push_back(rest);
  shares.shrink_to_fit();
  return shares;
}

}  // namespace millpond::cli
