// A program with a bug of the kind that its argument names, or with none.
#include <cuda_runtime.h>

#include <iostream>
#include <string_view>

#include "millpond/millpond.hpp"

namespace {

__global__ void write_byte(char* at) { *at = 1; }

char* bytes_of(const millpond::Block& block) { return static_cast<char*>(block.data()); }

/// Reuse, work that outlives a free, and a graph that outlives its blocks.
void behave(const millpond::Pool& pool, const millpond::Stream& stream) {
  cudaStream_t handle = stream.native_handle();
  const auto use_and_free = [&](std::size_t size) {
    const millpond::Block block = pool.allocate(size, stream, millpond::Alignment{1024});
    write_byte<<<1, 1, 0, handle>>>(bytes_of(block) + size - 1);
    pool.deallocate(block, stream);
  };
  for (const std::size_t size : {100'001, 100'000, 100'002}) use_and_free(size);
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  {
    const millpond::DeviceBytes lease{1000, stream, pool};
    cudaStreamBeginCapture(handle, cudaStreamCaptureModeGlobal);
    lease.with_ptr([&](void* at) { write_byte<<<1, 1, 0, handle>>>(static_cast<char*>(at)); });
    for (const std::size_t size : {50'001, 50'000}) use_and_free(size);
    cudaStreamEndCapture(handle, &graph);
  }
  cudaGraphInstantiate(&executable, graph, 0);
  cudaGraphLaunch(executable, handle);
  stream.synchronize();
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
  pool.trim();
  use_and_free(100'000);
}

void go_on_after_a_fault(const millpond::Pool& pool, const millpond::Stream& stream) {
  const millpond::DeviceBytes kept{1 << 20, stream, pool};
  write_byte<<<1, 1, 0, stream.native_handle()>>>(nullptr);
  cudaDeviceSynchronize();
  try {
    static_cast<void>(pool.allocate(1 << 30, stream));
  } catch (const millpond::Error& error) {
    std::cout << error.what() << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view bug = argc > 1 ? argv[1] : "";
  const millpond::Pool pool{millpond::Context{0}};
  const millpond::Stream stream{pool.context()};
  const millpond::Block block = pool.allocate(1001, stream);
  const millpond::Block neighbour = pool.allocate(1001, stream);
  if (bug == "overrun") write_byte<<<1, 1, 0, stream.native_handle()>>>(bytes_of(block) + 1001);
  pool.deallocate(block, stream);
  if (bug == "late") write_byte<<<1, 1, 0, stream.native_handle()>>>(bytes_of(block));
  if (bug == "none") behave(pool, stream);
  if (bug == "fault") go_on_after_a_fault(pool, stream);
  cudaDeviceSynchronize();
  pool.deallocate(neighbour);
  std::cout << "the end\n";
}
