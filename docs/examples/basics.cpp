// Allocates on one stream, shares a block with another, and prints the statistics.
#include <iostream>

#include <millpond/millpond.hpp>

int main() try {
  const millpond::Context gpu{0};
  const millpond::Stream compute{gpu};
  const millpond::Stream copies{gpu};
  const millpond::Pool pool{gpu};

  const millpond::Block scratch = pool.allocate(1 << 20, compute);
  // Launch work on compute.native_handle() that uses scratch.data(). It need not have run yet:
  pool.deallocate(scratch, compute);

  const millpond::Block result = pool.allocate(64 << 20, compute, millpond::Alignment{4096});
  pool.record_stream(result, copies);  // Reuse will wait for this stream too.
  pool.deallocate(result.data());      // A pointer is enough.

  std::cout << to_string(pool.stats());
} catch (const millpond::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
