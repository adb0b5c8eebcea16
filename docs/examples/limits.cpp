// Keeps a cache of its own inside a limit, by evicting when the pool runs out.
#include <deque>
#include <iostream>

#include <millpond/millpond.hpp>

int main() try {
  const millpond::Context gpu{0};
  const millpond::Stream stream{gpu};
  const millpond::Pool pool{gpu, millpond::Options::parse("limit=64MiB")};

  std::deque<millpond::Block> tiles;
  pool.set_out_of_memory_handler([&](std::size_t /*bytes*/) {
    if (tiles.empty()) return false;
    pool.deallocate(tiles.front());
    tiles.pop_front();
    return true;  // Try again.
  });
  for (int i = 0; i < 100; ++i) tiles.push_back(pool.allocate(10 << 20, stream));

  try {
    tiles.push_back(pool.allocate(100 << 20, stream));
  } catch (const millpond::OutOfMemory& error) {
    std::cout << error.what() << '\n';
  }
} catch (const millpond::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
