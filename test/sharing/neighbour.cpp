// A process on the card, which does what each line of its input says and answers with a line.
#include <cuda.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <iostream>
#include <optional>
#include <sstream>

#include "lending_verbs.hpp"
#include "millpond/millpond.hpp"

namespace {

class Resident {
 public:
  /// Sizes are in hundredths of the card.
  std::string obey(const std::string& verb, const std::string& word) {
    const auto size = [&] { return gpu_.total_memory() / 100 * std::stoul(word) >> 21U << 21U; };
    if (const auto answer = lending_.obey(verb, word)) return *answer;
    if (verb == "take") return take(size());
    if (verb == "pause") return take_and_pause(size());
    if (verb == "foreign") return take_from_driver(size());
    if (verb == "held") return std::to_string(millpond::default_pool(0).stats().held_bytes);
    if (verb == "fork") return fork_and_stay();
    if (verb == "page-lock") host_blocks_.emplace_back(size());
    if (verb == "drop") blocks_.clear();
    if (verb == "cross") free_across_bare_streams(size());
    if (verb == "tag") tag_ = word;
    if (verb == "use-up-descriptors") use_up_descriptors();
    if (verb == "close-descriptors") close_range(3, ~0U, 0);
    return "ok";
  }

 private:
  std::string take(std::size_t bytes) try {
    const millpond::Tag tag{tag_};
    blocks_.emplace_back(bytes, stream_);
    blocks_.back().view().subview(0, 4096).fill(1);
    stream_.synchronize();
    return "ok";
  } catch (const millpond::OutOfMemory&) {
    return "full";
  }

  void free_across_bare_streams(std::size_t bytes) const {
    const millpond::CurrentContext current{gpu_};
    std::array<CUstream, 2> bare{};
    for (CUstream& each : bare) cuStreamCreate(&each, CU_STREAM_NON_BLOCKING);
    const millpond::Pool& pool = millpond::default_pool(0);
    pool.deallocate(pool.allocate(bytes, millpond::BareStream{bare[0]}),
                    millpond::BareStream{bare[1]});
  }

  std::string take_and_pause(std::size_t bytes) {
    const millpond::Region& region =
        region_.emplace(millpond::default_pool(0), "paused", millpond::Contents::discard);
    const auto inside = region.enter();
    const std::string answer = take(bytes);
    region.pause();
    return answer;
  }

  [[nodiscard]] std::string take_from_driver(std::size_t bytes) const {
    const millpond::CurrentContext current{gpu_};
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemGenericAllocationHandle handle = 0;
    return cuMemCreate(&handle, bytes, &properties, 0) == CUDA_SUCCESS ? "ok" : "full";
  }

  /// The child outlives this process, until the test closes their input.
  static std::string fork_and_stay() {
    if (fork() != 0) return "ok";
    pollfd input{STDIN_FILENO, 0, 0};
    _exit(poll(&input, 1, 60'000));
  }

  static void use_up_descriptors() {
    const rlimit few{64, 64};
    setrlimit(RLIMIT_NOFILE, &few);
    while (dup(STDIN_FILENO) >= 0) {
    }
  }

  millpond::Context gpu_{0};
  millpond::Stream stream_{gpu_};
  std::vector<millpond::AlignedBuffer<char>> blocks_;
  std::vector<millpond::HostBuffer<char>> host_blocks_;
  std::optional<millpond::Region> region_;
  std::string tag_ = "data";
  millpond::test::LendingVerbs lending_{gpu_};
};

}  // namespace

int main() try {
  Resident resident;
  for (std::string line; std::getline(std::cin, line);) {
    std::string verb;
    std::string word;
    std::istringstream{line} >> verb >> word;
    std::cout << resident.obey(verb, word) << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
