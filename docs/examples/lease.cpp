// Leases scratch space for a cuBLAS call, and lets it go before the call has run.
#include <iostream>
#include <vector>

#include <millpond/cublas.hpp>
#include <millpond/millpond.hpp>

int main() try {
  const millpond::Context gpu{0};
  const millpond::Stream stream{gpu};
  cublasHandle_t blas = nullptr;
  if (cublasCreate(&blas) != CUBLAS_STATUS_SUCCESS) throw std::runtime_error{"no cuBLAS"};

  constexpr int kN = 512;
  const millpond::DeviceBuffer<float> a{std::vector(std::size_t{kN} * kN, 2.0F), stream};
  millpond::DeviceBuffer<float> product{a.size(), stream};
  const float one = 1;
  const float zero = 0;
  const auto multiply = [&](cublasHandle_t handle) {
    if (cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, kN, kN, kN, &one, a.data(), kN, a.data(), kN,
                    &zero, product.data(), kN) != CUBLAS_STATUS_SUCCESS) {
      throw std::runtime_error{"cublasSgemm failed"};
    }
  };

  // By hand, as for any library that takes a workspace:
  {
    const millpond::DeviceBytes scratch{32 << 20, stream};
    scratch.with_ptr([&](void* pointer) {
      cublasSetStream(blas, stream.native_handle());
      cublasSetWorkspace(blas, pointer, scratch.size());
      multiply(blas);
      cublasSetStream(blas, nullptr);  // Makes the handle forget the pointer.
    });
  }  // No wait. The stream's next lease gets the same bytes.

  // The same, with the size that suits the chip:
  {
    const millpond::CublasBinding binding{blas, stream};
    multiply(binding.handle());
  }

  std::vector<float> result;
  product.copy_to(result);
  cublasDestroy(blas);
  std::cout << "every element should be " << 4 * kN << "; the last is " << result.back() << '\n'
            << to_string(millpond::default_pool(0).stats());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
