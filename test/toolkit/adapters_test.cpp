// The CCCL resource and the Thrust allocator, which need no kernel.
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#include "millpond/cccl.hpp"
#include "millpond/thrust.hpp"
#include "support/rig.hpp"

namespace millpond::test {

static_assert(cuda::mr::resource_with<MemoryResource, cuda::mr::device_accessible>);
#if CCCL_VERSION < 3001000
static_assert(cuda::mr::async_resource_with<MemoryResource, cuda::mr::device_accessible>);
#endif

CONTRACT_TEST("the CCCL resource allocates in stream order under both spellings") {
  Rig rig;
  const BareStream stream = Rig::make_bare();
  const cuda::stream_ref ref{stream.native_handle()};
  const Pool pool = rig.pool("limit=64MiB");
  const MemoryResource resource{pool};
  CHECK(resource == MemoryResource{pool});
  CHECK(resource != MemoryResource{rig.pool()});
  {
    const Gate gate = rig.gate(stream);
    void* first = resource.allocate_async(8 * kMiB, 4096, ref);
    CHECK(reinterpret_cast<Address>(first) % 4096 == 0);
    rig.fill({first, 8 * kMiB}, 1, stream);
    resource.deallocate_async(first, 8 * kMiB, 4096, ref);
    CHECK(resource.allocate(ref, 8 * kMiB, 4096) == first);
    resource.deallocate(ref, first, 8 * kMiB, 4096);

    void* second = resource.allocate_sync(8 * kMiB);
    CHECK(!overlap({first, 8 * kMiB}, {second, 8 * kMiB}));
    resource.deallocate_sync(second, 8 * kMiB);
    resource.deallocate(resource.allocate(100, 8), 100, 8);
  }
  CHECK(pool.stats().live_bytes == 0);
  CHECK_THROWS_AS(static_cast<void>(resource.allocate(ref, kGiB)), std::bad_alloc);
  Rig::destroy(stream);
}

CONTRACT_TEST("a Thrust allocator's memory waits for the default stream and for its own") {
  Rig rig;
  const Stream stream{rig.gpu};
  const Pool pool = rig.pool("limit=64MiB");
  const ThrustAllocator<int> allocator{ThrustAllocator<char>{stream, pool}};
  CUstream user = nullptr;
  SUBCASE("default") { user = CU_STREAM_LEGACY; }
  SUBCASE("own") { user = stream.native_handle(); }
  const auto first = allocator.allocate(2 * kMiB);
  const Gate gate = rig.gate(user);
  allocator.deallocate(first, 2 * kMiB);
  CHECK(!overlap({first.get(), 8 * kMiB}, {allocator.allocate(2 * kMiB).get(), 8 * kMiB}));
  CHECK_THROWS_WITH_AS(static_cast<void>(allocator.allocate(kGiB)),
                       doctest::Contains{"the limit is 64.00 MiB"}, std::bad_alloc);
}

CONTRACT_TEST("what the CCCL resource frees on another stream waits for that stream") {
  Rig rig;
  const Stream own{rig.gpu};
  const Stream reader{rig.gpu};
  const cuda::stream_ref ref{own.native_handle()};
  const MemoryResource resource{rig.pool()};
  void* first = resource.allocate(ref, 64 * kMiB);
  rig.fill({first, 64 * kMiB}, 1, own);
  own.synchronize();
  const Gate gate = rig.gate(reader);
  rig.expect({first, 64 * kMiB}, 1, reader);
  resource.deallocate(cuda::stream_ref{reader.native_handle()}, first, 64 * kMiB);
  void* second = resource.allocate(ref, 64 * kMiB);
  CHECK(!overlap({first, 64 * kMiB}, {second, 64 * kMiB}));
  rig.fill({second, 64 * kMiB}, 2, own);
  own.synchronize();
  gate.open();
  CHECK(rig.mismatch() == 0);
}

}  // namespace millpond::test
