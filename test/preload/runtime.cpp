// An unmodified program on the runtime, cuBLAS and cuFFT. It prints its results.
//
// With the argument "crowd" it first fills the card and frees it all.
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cufft.h>

#include <cstdlib>
#include <iostream>
#include <string_view>
#include <vector>

namespace {

template <typename Status>
void ok(Status status, int line = __builtin_LINE()) {
  if (status == Status{}) return;
  std::cerr << "status " << static_cast<int>(status) << " on line " << line << '\n';
  std::_Exit(1);
}

void fill_the_card() {
  std::vector<void*> blocks;
  for (const std::size_t size :
       {std::size_t{1} << 32, std::size_t{1} << 26, std::size_t{1} << 21}) {
    for (void* block = nullptr; cudaMalloc(&block, size) == cudaSuccess;) blocks.push_back(block);
  }
  cudaGetLastError();
  for (void* block : blocks) ok(cudaFree(block));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc > 1 && argv[1] == std::string_view{"crowd"}) fill_the_card();
  constexpr int kSide = 250;
  std::vector<float> host(std::size_t{kSide} * kSide);
  for (std::size_t i = 0; i < host.size(); ++i) host[i] = static_cast<float>(i * i % 7);
  const std::size_t bytes = host.size() * sizeof(float);
  void* matrix = nullptr;
  void* product = nullptr;
  ok(cudaMalloc(&matrix, bytes));
  ok(cudaMallocAsync(&product, bytes, nullptr));
  ok(cudaMemcpy(matrix, host.data(), bytes, cudaMemcpyHostToDevice));
  ok(cudaDeviceSynchronize());
  if (argc > 1 && argv[1] == std::string_view{"alone"}) return 0;

  cublasHandle_t blas = nullptr;
  const float one = 1;
  const float zero = 0;
  ok(cublasCreate(&blas));
  ok(cublasSgemm(blas, CUBLAS_OP_N, CUBLAS_OP_T, kSide, kSide, kSide, &one,
                 static_cast<float*>(matrix), kSide, static_cast<float*>(matrix), kSide, &zero,
                 static_cast<float*>(product), kSide));
  cufftHandle plan = 0;
  ok(cufftPlan1d(&plan, kSide * kSide / 2, CUFFT_C2C, 1));
  ok(cufftExecC2C(plan, static_cast<cufftComplex*>(product), static_cast<cufftComplex*>(matrix),
                  CUFFT_FORWARD));
  ok(cudaDeviceSynchronize());
  ok(cudaMemcpy(host.data(), matrix, bytes, cudaMemcpyDeviceToHost));
  cudaPointerAttributes attributes{};
  ok(cudaPointerGetAttributes(&attributes, static_cast<char*>(matrix) + 100));
  std::cout << std::hexfloat << host[0] << ' ' << host[777] << ' ' << attributes.type << ' '
            << attributes.device << '\n';
  ok(cufftDestroy(plan));
  ok(cublasDestroy(blas));
  ok(cudaFreeAsync(product, nullptr));
  ok(cudaFree(matrix));
}
