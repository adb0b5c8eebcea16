// Ranks the parts of some memory, by tag or by site.
#pragma once

#include <algorithm>
#include <tuple>
#include <vector>

#include "cli/read/log_record.hpp"

namespace millpond::cli {

using detail::Bytes;
using detail::Portion;
using detail::StackShare;
using detail::StackTable;
using detail::TagShare;

inline constexpr std::size_t kChartShares = 16;  ///< In one moment of a history.
inline constexpr std::size_t kListedShares = 64;

/// Drops empty shares, puts the largest first, and sums what comes after `most` into one.
template <typename Name>
std::vector<Portion<Name>> largest(std::vector<Portion<Name>> shares, std::size_t most) {
  std::erase_if(shares, [](const auto& share) { return share.bytes == 0; });
  std::sort(shares.begin(), shares.end(), [](const auto& a, const auto& b) {
    return std::tie(a.others, b.bytes, a.name) < std::tie(b.others, a.bytes, b.name);
  });
  if (shares.size() <= most) return shares;
  Portion<Name> rest{.others = true};
  for (; shares.size() > most; shares.pop_back()) {
    rest.bytes += shares.back().bytes;
    rest.blocks += shares.back().blocks;
  }
  shares.push_back(rest);
  shares.shrink_to_fit();
  return shares;
}

template <typename Name>
Bytes bytes_of(const Name& name, const std::vector<Portion<Name>>& shares) {
  for (const Portion<Name>& share : shares) {
    if (!share.others && share.name == name) return share.bytes;
  }
  return 0;
}

template <typename Name>
Bytes total(const std::vector<Portion<Name>>& shares) {
  Bytes sum = 0;
  for (const Portion<Name>& share : shares) sum += share.bytes;
  return sum;
}

/// Gives each share the name rename(name), and adds up those that then have the same.
template <typename Rename>
std::vector<StackShare> regrouped(std::vector<StackShare> shares, Rename rename) {
  for (StackShare& share : shares) share.name = share.others ? 0 : rename(share.name);
  const auto key = [](const StackShare& share) { return std::pair{share.others, share.name}; };
  std::ranges::sort(shares, {}, key);
  std::vector<StackShare> sums;
  for (const StackShare& share : shares) {
    if (sums.empty() || key(sums.back()) != key(share)) {
      sums.push_back(share);
    } else {
      sums.back().bytes += share.bytes;
      sums.back().blocks += share.blocks;
    }
  }
  return sums;
}

inline std::vector<StackShare> by_site(std::vector<StackShare> stacks, const StackTable& table) {
  return regrouped(std::move(stacks), [&](StackTable::Id stack) { return table.site_of(stack); });
}

}  // namespace millpond::cli
