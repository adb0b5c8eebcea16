// What PyTorch's captures need: private pools that can be put back as they were.
#pragma once

#include "pool/pool_core.hpp"

namespace millpond::detail {

/// Allocates `earlier` again, where it was in a restorable scope. Throws if it is in use.
void restore(PoolCore& pool, const Block& earlier, const ScopePtr& scope, Block& block);

/// Records the fences that the caches' frees lack, which a capture would put off.
void fence_frees(Store& store);

/// Lets a private pool reuse what its captures used on several streams. None may be open.
void end_captures(Store& store, const Scope& scope);

}  // namespace millpond::detail
