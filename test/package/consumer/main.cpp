// A program outside the checkout, however it found the library.
#include <iostream>

#include <millpond/millpond.hpp>

int main() try {
  millpond::install(millpond::Options::parse("limit=1GiB"));
  const millpond::DeviceBuffer<int> values{25};
  std::cout << millpond::default_pool(0).stats().live_bytes << " bytes with "
            << to_string(millpond::default_pool(0).options()) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
