// The stacks of one process's log, which its pools share.
#pragma once

#include <memory>
#include <unordered_map>

#include "cli/report/shares.hpp"

namespace millpond::cli {

class LogSites {
 public:
  void define(const detail::LogSite& site) {
    StackTable::Stack stack{{}, site.backward};
    for (const detail::StackFrame& frame : site.frames)
      stack.frames.push_back(table_->add_frame(frame.file, frame.line, frame.function, frame.own));
    stacks_[site.id] = table_->add_stack(std::move(stack));
  }

  /// From the log's numbers to the table's. One that was never defined becomes the empty stack.
  [[nodiscard]] std::vector<StackShare> renumbered(std::vector<StackShare> shares) const {
    return regrouped(std::move(shares), [&](StackTable::Id id) {
      const auto found = stacks_.find(id);
      return found != stacks_.end() ? found->second : 0;
    });
  }

  [[nodiscard]] std::shared_ptr<const StackTable> table() const { return table_; }

 private:
  std::shared_ptr<StackTable> table_ = std::make_shared<StackTable>();
  std::unordered_map<StackTable::Id, StackTable::Id> stacks_;
};

}  // namespace millpond::cli
