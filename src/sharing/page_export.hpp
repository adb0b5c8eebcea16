// Descriptors of pages, for borrowers.
#pragma once

#include "driver/virtual_memory.hpp"

namespace millpond::detail {

/// The driver takes far longer to make a descriptor, and to close its last copy, than to map the
/// page. So if the process has descriptors to spare, a page keeps a copy until it is released.
[[nodiscard]] Descriptor export_page(PhysicalMemory& page);

}  // namespace millpond::detail
