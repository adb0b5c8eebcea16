// Sparse bytes with a record of their last uses.
#include "sim/contents.hpp"

namespace millpond::sim {

Contents::Cells::iterator Contents::cut(std::uint64_t position) {
  const auto cell = std::prev(cells_.upper_bound(position));
  return cell->first == position ? cell : cells_.emplace_hint(cell, position, cell->second);
}

UsePtr Contents::write(std::uint64_t begin, std::uint64_t end, const Value& value,
                       const Actor& actor) {
  const auto first = cut(begin);
  const auto last = cut(end);
  UsePtr conflict;
  for (auto cell = first; cell != last; ++cell) {
    const Cell& old = cell->second;
    if (old.writer && !actor.follows(*old.writer)) conflict = old.writer;
    for (const UsePtr& reader : old.readers) {
      if (!actor.follows(*reader)) conflict = reader;
    }
  }
  cells_.erase(std::next(first), last);
  first->second = Cell{value, actor.use, {}};
  return conflict;
}

UsePtr Contents::read(std::uint64_t begin, std::uint64_t end, const ValueVisitor& visit,
                      const Actor& actor) {
  const auto last = cut(end);
  UsePtr conflict;
  for (auto position = cut(begin); position != last; ++position) {
    Cell& cell = position->second;
    if (cell.writer && !actor.follows(*cell.writer)) conflict = cell.writer;
    std::erase_if(cell.readers, [&](const UsePtr& reader) { return actor.follows(*reader); });
    cell.readers.push_back(actor.use);
    visit(position->first, std::next(position)->first, cell.value);
  }
  return conflict;
}

}  // namespace millpond::sim
