"""Graph pools, MemPools and checkpoints. None of this needs a kernel."""

import ctypes

import pytest
import support
from support import MIB, fill, words_in
from test_torch_blocks import block

pytestmark = pytest.mark.needs("torch")


def live_in(torch, pool):
    found = []
    for segment in torch.cuda.memory_snapshot():
        if segment["segment_pool_id"] == pool:
            found += [b["address"] for b in segment["blocks"] if b["state"] == "active_allocated"]
    return sorted(found)


def scribble(torch, size):
    """Allocates, writes and frees, and returns the address."""
    address = block(torch, size).data_ptr()
    fill(address, size, 1, torch.cuda.current_stream().cuda_stream)
    return address


def test_a_graph_keeps_what_it_freed_until_it_is_gone(torch, installed):
    pinned = installed.stats().pinned_bytes
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scribble(torch, 8 * MIB)
    canaries = [block(torch, 8 * MIB) for _ in range(12)]
    for canary in canaries:
        fill(canary.data_ptr(), 8 * MIB, 2, 0)
    torch.cuda.empty_cache()
    for _ in range(10):
        graph.replay()
    assert all(words_in(canary.data_ptr(), 8 * MIB) == {2} for canary in canaries)
    assert installed.stats().pinned_bytes - pinned >= 8 * MIB
    reserved = torch.cuda.memory_reserved()
    del graph
    torch.cuda.empty_cache()
    assert installed.stats().pinned_bytes == pinned
    assert torch.cuda.memory_reserved() < reserved


@pytest.mark.parametrize("wanted_by", ["empty_cache", "a full pool"])
def test_a_graph_that_pytorch_leaks_gives_its_memory_back(wanted_by):
    # Debug mode lasts as long as the process. In it, 2.11 and 2.12 destroy no graph.
    support.python(f"""
        import millpond, torch
        from test_torch_pools import MIB, scribble
        millpond.install("torch", options="limit=256MiB")
        for _ in range(8):
            graph = torch.cuda.CUDAGraph()
            graph.enable_debug_mode()
            with torch.cuda.stream(torch.cuda.Stream()):
                graph.capture_begin()
                scribble(torch, 160 * MIB)
                graph.capture_end()
            graph.replay()
            del graph
            assert millpond.stats().pinned_bytes >= 160 * MIB or torch.__version__ >= "2.13"
            if {wanted_by == "empty_cache"}:
                torch.cuda.empty_cache()
            else:
                scribble(torch, 200 * MIB)
                torch.cuda.synchronize()
            assert millpond.stats().pinned_bytes == millpond.stats().failed_allocations == 0
    """)


def test_a_graph_keeps_what_it_took_from_a_mempool_that_has_gone(torch, installed):
    pinned = installed.stats().pinned_bytes
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.MemPool()
    with torch.cuda.graph(graph), torch.cuda.use_mem_pool(pool):
        scribble(torch, 64 * MIB)
    del pool
    torch.cuda.empty_cache()
    assert installed.stats().pinned_bytes - pinned >= 64 * MIB
    graph.replay()
    torch.cuda.synchronize()
    del graph
    assert support.eventually(lambda: installed.stats().pinned_bytes == pinned)


def test_so_it_does_if_a_streams_allocations_went_there(torch, installed):
    pinned = installed.stats().pinned_bytes
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.MemPool()
    with torch.cuda.graph(graph):
        torch._C._cuda_beginAllocateCurrentStreamToPool(0, pool.id)
        scribble(torch, 64 * MIB)
    torch._C._cuda_endAllocateToPool(0, pool.id)
    torch._C._cuda_releasePool(0, pool.id)
    del pool
    assert installed.stats().pinned_bytes - pinned >= 64 * MIB
    del graph
    assert support.eventually(lambda: installed.stats().pinned_bytes == pinned)


def test_so_it_does_if_the_pool_lent_to_a_capture_of_the_drivers_own(torch, installed, cap):
    pinned = installed.stats().pinned_bytes
    pool, stream, graph = (
        torch.cuda.MemPool(use_on_oom=True),
        torch.cuda.Stream(),
        ctypes.c_uint64(),
    )
    with torch.cuda.stream(stream):
        with torch.cuda.use_mem_pool(pool):
            block(torch, 160 * MIB)
        cap(32 * MIB)
        support.call("cuStreamBeginCapture_v2", stream.cuda_stream, 2)
        scribble(torch, 160 * MIB)
        support.call("cuStreamEndCapture", stream.cuda_stream, ctypes.byref(graph))
    del pool
    assert installed.stats().pinned_bytes - pinned >= 160 * MIB
    support.call("cuGraphDestroy", graph)
    assert support.eventually(lambda: installed.stats().pinned_bytes == pinned)


@pytest.mark.parametrize("sharing", ["handle", "graph", "none"])
def test_graphs_share_a_pool_only_when_asked(torch, sharing):
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    pool = torch.cuda.graph_pool_handle() if sharing == "handle" else None
    with torch.cuda.graph(first, pool):
        address = scribble(torch, 32 * MIB)
    with torch.cuda.graph(second, first.pool() if sharing == "graph" else pool):
        assert (scribble(torch, 32 * MIB) == address) == (sharing != "none")
    del first
    torch.cuda.empty_cache()
    second.replay()
    torch.cuda.synchronize()


def test_a_block_that_a_side_stream_uses_is_not_reused_in_the_same_capture(torch):
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    side = torch.cuda.Stream()
    with torch.cuda.graph(first):
        shared = block(torch, 8 * MIB)
        address = shared.data_ptr()
        side.wait_stream(torch.cuda.current_stream())
        fill(address, 8 * MIB, 1, side.cuda_stream)
        shared.record_stream(side)
        del shared
        assert scribble(torch, 8 * MIB) != address
        torch.cuda.current_stream().wait_stream(side)
    first.replay()
    reserved = torch.cuda.memory_reserved()
    with torch.cuda.graph(second, first.pool()):
        both = [block(torch, 8 * MIB), block(torch, 8 * MIB)]
        fill(both[0].data_ptr(), 4, 1, torch.cuda.current_stream().cuda_stream)
    assert address in [each.data_ptr() for each in both]
    assert torch.cuda.memory_reserved() <= reserved


def test_a_capture_gets_what_was_freed_before_it(torch):
    block(torch, 256 * MIB)
    torch.cuda.synchronize()
    reserved, graph = torch.cuda.memory_reserved(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        block(torch, 1)
        graph.capture_begin()
        scribble(torch, 200 * MIB)
        graph.capture_end()
    assert torch.cuda.memory_reserved() - reserved < 32 * MIB


def test_a_tensor_may_be_dropped_in_a_capture_that_has_failed(torch):
    before, tensor = torch.cuda.memory_allocated(), block(torch, MIB)
    with torch.cuda.stream(fresh := torch.cuda.Stream(priority=-1)):
        support.call("cuStreamBeginCapture_v2", fresh.cuda_stream, 2)
        with pytest.raises(AssertionError):
            support.call("cuStreamQuery", fresh.cuda_stream)
        del tensor
        with pytest.raises(AssertionError):
            support.call("cuStreamEndCapture", fresh.cuda_stream, ctypes.byref(ctypes.c_void_p()))
    assert torch.cuda.memory_allocated() == before


def test_statistics_and_emptying_the_cache_leave_a_capture_valid(torch):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kept = block(torch, MIB)
        torch.cuda.memory_stats()
        torch.cuda.empty_cache()
        torch.cuda.memory_snapshot()
        fill(kept.data_ptr(), MIB, 7, torch.cuda.current_stream().cuda_stream)
    graph.replay()
    assert words_in(kept.data_ptr(), MIB) == {7}


def test_a_mempool_keeps_its_memory_to_itself(torch, installed):
    pinned = installed.stats().pinned_bytes
    outer, inner = torch.cuda.MemPool(), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(outer):
        assert outer.use_count() == 2
        freed = block(torch, 16 * MIB).data_ptr()
        kept = block(torch, 16 * MIB)
        with torch.cuda.use_mem_pool(inner):
            nested = block(torch, 100)
    assert outer.use_count() == 1
    assert live_in(torch, outer.id) == [freed]
    assert live_in(torch, inner.id) == [nested.data_ptr()]
    assert {segment["segment_pool_id"] for segment in outer.snapshot()} == {outer.id}
    del kept
    torch.cuda.empty_cache()
    assert block(torch, 16 * MIB).data_ptr() != freed

    fill(nested.data_ptr(), 100, 3, 0)
    del outer, inner
    assert installed.stats().pinned_bytes == pinned
    assert words_in(nested.data_ptr(), 100) == {3}


def test_a_mempool_lends_when_asked_to(torch, cap):
    closed, lender = torch.cuda.MemPool(), torch.cuda.MemPool(use_on_oom=True)
    for pool in (closed, lender):
        with torch.cuda.use_mem_pool(pool):
            address = block(torch, 64 * MIB).data_ptr()
    cap(0)
    lent = block(torch, 64 * MIB)
    assert lent.data_ptr() == address
    with pytest.raises(torch.OutOfMemoryError):
        block(torch, 64 * MIB)


def test_the_end_of_a_mempool_releases_no_more_than_it_had(torch):
    block(torch, 512 * MIB)
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        block(torch, 64 * MIB)
    reserved = torch.cuda.memory_reserved()
    del pool
    assert 64 * MIB <= reserved - torch.cuda.memory_reserved() <= 128 * MIB


@pytest.fixture
def own_allocator(torch):
    """One for a MemPool, and the segments that it has given."""
    segments = set()

    @ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    def take(size, *_):
        try:
            segments.add(address := support.make("cuMemAlloc_v2", size))
        except AssertionError:
            return 0
        return address

    @ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)
    def give(address, *_):
        segments.remove(address)
        support.call("cuMemFree_v2", address)

    functions = [ctypes.cast(each, ctypes.c_void_p).value for each in (take, give)]
    yield torch._C._cuda_customAllocator(*functions), segments
    torch.cuda.empty_cache()


@pytest.mark.simulated
def test_a_mempool_with_its_own_allocator_gets_what_millpond_has_cached(torch, own_allocator):
    block(torch, 60 << 30)
    with torch.cuda.use_mem_pool(torch.cuda.MemPool(own_allocator[0])):
        assert block(torch, 40 << 30).data_ptr() in own_allocator[1]


@pytest.mark.simulated
def test_a_mempool_with_its_own_allocator_gets_what_another_thread_has_just_trimmed(
    torch, installed, own_allocator
):
    # An observer runs between the failure and millpond's own trim. It cannot be taken off again.
    trims = [installed.trim]
    torch._C._cuda_attach_out_of_memory_observer(lambda *_: trims and trims.pop()())
    block(torch, 60 << 30)
    with torch.cuda.use_mem_pool(torch.cuda.MemPool(own_allocator[0])):
        assert block(torch, 40 << 30).data_ptr() in own_allocator[1]
    assert not trims


def test_a_memory_fraction_covers_mempools_with_their_own_allocators(torch, cap, own_allocator):
    pool = torch.cuda.MemPool(own_allocator[0])
    cap(100 * MIB)
    with torch.cuda.use_mem_pool(pool):
        inside = block(torch, 60 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        block(torch, 60 * MIB)
    outside = block(torch, 30 * MIB)
    with pytest.raises(torch.OutOfMemoryError), torch.cuda.use_mem_pool(pool):
        block(torch, 30 * MIB)
    del outside
    with torch.cuda.use_mem_pool(pool):
        block(torch, 30 * MIB)
    del inside, pool
    assert len(block(torch, 90 * MIB)) == 90 * MIB


def test_a_mempool_with_its_own_allocator_lends_only_what_it_has(torch, cap, own_allocator):
    allocator, segments = own_allocator
    closed, lender = torch.cuda.MemPool(allocator), torch.cuda.MemPool(allocator, use_on_oom=True)
    for pool in (closed, lender):
        with torch.cuda.use_mem_pool(pool):
            address = block(torch, 64 * MIB).data_ptr()
    cap(128 * MIB)
    lent = block(torch, 48 * MIB)
    assert lent.data_ptr() == address
    with pytest.raises(torch.OutOfMemoryError):
        block(torch, 48 * MIB)
    assert len(segments) == 2
    del lent, pool, closed, lender
    assert not segments


@pytest.mark.simulated
def test_mempools_that_come_and_go_leave_no_host_memory(torch, own_allocator):
    def use_one():
        with torch.cuda.use_mem_pool(torch.cuda.MemPool()):
            block(torch, 1000)

    # From now on PyTorch's own allocator is told of each use of a pool too.
    torch.cuda.MemPool(own_allocator[0])
    assert support.host_growth(use_one, 1000) < 16


def test_a_mempool_with_its_own_allocator_may_be_freed_into_in_a_capture(torch, own_allocator):
    pool, graph, side = (
        torch.cuda.MemPool(own_allocator[0]),
        torch.cuda.CUDAGraph(),
        torch.cuda.Stream(),
    )
    with torch.cuda.use_mem_pool(pool):
        tensor = block(torch, MIB)
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        fill(tensor.data_ptr(), 4, 1, side.cuda_stream)
        tensor.record_stream(side)
        torch.cuda.current_stream().wait_stream(side)
        del tensor
    torch.cuda.empty_cache()
    assert live_in(torch, pool.id) == []


def test_a_mempool_with_its_own_allocator_uses_it(torch, installed, own_allocator):
    allocator, segments = own_allocator
    pool = torch.cuda.MemPool(allocator)
    allocated, served = torch.cuda.memory_allocated(), installed.stats().allocations
    reserved = torch.cuda.memory_reserved()
    with torch.cuda.use_mem_pool(pool):
        tensor = block(torch, 32 * MIB)
    tensor.record_stream(torch.cuda.Stream())
    assert segments == {tensor.data_ptr()} == set(live_in(torch, pool.id))
    assert installed.stats().allocations == served
    assert torch.cuda.memory_allocated() - allocated == 32 * MIB
    assert torch.cuda.memory_reserved() - reserved == 32 * MIB
    del tensor, pool
    torch.cuda.empty_cache()
    assert not segments


def test_a_checkpoint_puts_a_pool_back(torch):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensors = [block(torch, size) for size in (8, 600, 40_000, 3 * MIB, 8, 9 * MIB)]
        scribble(torch, 1024)
    del tensors[1]
    addresses = sorted(each.data_ptr() for each in tensors)
    state = torch._C._cuda_getCheckpointState(0, graph.pool())
    del tensors

    second = torch.cuda.CUDAGraph()
    with torch.cuda.graph(second, graph.pool()):
        stale = block(torch, 12 * MIB)
        scribble(torch, 1024)
    assert not torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), set(addresses))
    torch._C._cuda_setCheckpointPoolState(0, state, [stale.untyped_storage()._cdata], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, graph.pool(), set(addresses))
    assert live_in(torch, graph.pool()) == addresses
    for address in addresses:
        torch._C._cuda_cudaCachingAllocator_raw_delete(address)
    assert live_in(torch, graph.pool()) == []
    assert torch._C._has_Standard_Deleter(block(torch, 1).untyped_storage()._cdata)
