// Decides where a growable block lies, and which pages it gets.
#pragma once

#include "backing/page_plan.hpp"

namespace millpond::detail {

/// `holes` are the unbacked addresses that the block may take, its own spare ones included.
Plan plan_growth(const Growable& block, const std::vector<Range>& holes, const Offers& offers,
                 const PageTable& pages, Bytes granule, const Terms& terms);

}  // namespace millpond::detail
