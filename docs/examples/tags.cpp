// Names memory with tags, and asks where it went. Try it with MILLPOND_CONF=log=run.jsonl too.
#include <iostream>

#include <millpond/millpond.hpp>

int main() try {
  const millpond::Tag outer{"weights"};
  const millpond::AlignedBuffer<char> weights{100 << 20};
  for (std::size_t step = 1; step <= 3; ++step) {
    const millpond::Tag inner{"activations"};  // The innermost wins.
    const millpond::AlignedBuffer<char> activations{step * (16 << 20)};
  }

  const millpond::Snapshot snapshot = millpond::default_pool(0).snapshot();
  for (const millpond::Share& tag : snapshot.tags_at_peak()) {
    std::cout << "at the peak, " << tag.name << " had " << (tag.live_bytes >> 20) << " MiB\n";
  }
  std::cout << '\n' << to_string(snapshot);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
