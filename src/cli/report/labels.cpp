// Tells pools apart by counting those that have more and more in common.
#include "cli/report/labels.hpp"

#include <array>
#include <tuple>

#include "base/text.hpp"
#include "cli/report/words.hpp"

namespace millpond::cli {
namespace {

using detail::text;

std::string short_name(const Digest& digest) {
  if (digest.header.rank) return text("rank {}", *digest.header.rank);
  const std::string& file = digest.files.back();
  return printable(file.substr(file.rfind('/') + 1), 60);
}

/// The pools of one group have the same name, and so on down to some depth; the rest is left empty.
using Group = std::tuple<int, std::string, std::string, std::string, detail::LogHeader::Process,
                         decltype(detail::LogHeader::device)>;

/// By name, then file (unless it is a log, which may have parts), host, process and device.
std::array<Group, 5> groups_of(const Digest& digest) {
  const detail::LogHeader& header = digest.header;
  const std::string name = short_name(digest);
  const std::string file = digest.is_log ? "" : digest.files.back();
  return {{{0, name, {}, {}, {}, {}},
           {1, name, file, {}, {}, {}},
           {2, name, file, header.host, {}, {}},
           {3, name, file, header.host, header.process(), {}},
           {4, name, file, header.host, header.process(), header.device}}};
}

}  // namespace

Labels labels_of(const std::vector<const Digest*>& all) {
  std::map<Group, std::size_t> members;
  for (const Digest* digest : all) {
    for (const Group& group : groups_of(*digest)) ++members[group];
  }
  Labels labels;
  for (const Digest* digest : all) {
    const detail::LogHeader& header = digest->header;
    const auto [name, file, host, process, device] = groups_of(*digest);
    std::string& label = labels[digest];
    label = !digest->is_log && members[name] > members[file] ? printable(digest->files.back())
                                                             : short_name(*digest);
    if (members[file] > members[host] && !header.host.empty())
      label += " on " + printable(header.host, 64);
    if (members[host] > members[process]) label += text(", pid {}", header.pid);
    if (members[process] > members[device]) label += text(", device {}", header.device);
    if (members[device] > 1 && digest->is_log) label += text(", pool {}", digest->pool);
  }
  return labels;
}

}  // namespace millpond::cli
