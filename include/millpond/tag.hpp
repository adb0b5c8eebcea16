// Names for what a thread allocates.
#pragma once

#include <cstdint>
#include <string_view>

#include "millpond/impl/export.hpp"

namespace millpond {

/// While it lives, what this thread allocates from any pool has this name in snapshots, logs and
/// errors. Make it a local variable: the innermost wins, and an empty name means no tag.
///
/// A name is cut to 256 bytes. A process can have 32,766; later ones share a name that says so.
class MILLPOND_API Tag {
 public:
  explicit Tag(std::string_view name);
  Tag(const Tag&) = delete;
  Tag& operator=(const Tag&) = delete;
  ~Tag();

 private:
  std::uint32_t outer_;
};

}  // namespace millpond
