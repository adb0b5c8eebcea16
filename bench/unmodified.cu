// A program that knows nothing of millpond. It prints "VALUE NAME" for each of its figures.
//
// Usage: bench-unmodified start|quick|full
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

struct Scramble {
  __device__ int operator()(unsigned index) const {
    return static_cast<int>(index * 2654435761U >> 12);
  }
};

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
  std::exit(1);
}

template <typename Action>
double microseconds(Action action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

/// The median of seven rounds, each at least `length` long.
template <typename Action>
void measure(const char* name, double length, Action action) {
  int count = 1;
  const auto round = [&] {
    return microseconds([&] {
      for (int i = 0; i < count; ++i) action();
    });
  };
  for (round(); round() < length;) count *= 2;
  std::vector<double> rounds(7);
  std::generate(rounds.begin(), rounds.end(), round);
  std::sort(rounds.begin(), rounds.end());
  std::printf("%f %s\n", rounds[3] / count, name);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string mode = argc > 1 ? argv[1] : "full";
  void* pointer = nullptr;
  const auto pair = [&] {
    check(cudaMalloc(&pointer, 8 << 20));
    check(cudaFree(pointer));
  };
  check(cudaSetDevice(0));
  const double first = microseconds(pair);
  if (mode == "start") return std::printf("%f first pair\n", first) < 0;

  const double length = mode == "quick" ? 1e3 : 30e3;
  measure("cudaMalloc pair", length, pair);

  cudaStream_t stream = nullptr;
  cudaMemPool_t pool = nullptr;
  unsigned long long threshold = ~0ULL;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  check(cudaDeviceGetDefaultMemPool(&pool, 0));
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  measure("cudaMallocAsync pair", length, [&] {
    check(cudaMallocAsync(&pointer, 8 << 20, stream));
    check(cudaFreeAsync(pointer, stream));
  });
  check(cudaStreamDestroy(stream));

  long long sum = 0;
  measure("Thrust loop", length, [&] {
    thrust::device_vector<int> values(1 << 20);
    thrust::tabulate(values.begin(), values.end(), Scramble{});
    thrust::sort(values.begin(), values.end());
    sum = thrust::reduce(values.begin(), values.begin() + 1000, 0LL);
  });
  std::printf("%lld checksum\n", sum);
}
