"""PyTorch's and CuPy's pinned memory. The simulated driver gets a stand-in for CuPy."""

import gc
import json

import millpond
import pytest
import support
from support import KIB, MIB, python
from test_cupy_pool import with_cupy

needs_torch = pytest.mark.needs("torch")


@pytest.fixture
def pinned(torch):
    """Makes a tensor of so many bytes. Nothing is cached at first."""
    gc.collect()
    torch._C._host_emptyCache()
    torch.cuda.reset_peak_host_memory_stats()
    torch.cuda.reset_accumulated_host_memory_stats()
    return lambda size: torch.empty(size, dtype=torch.uint8, pin_memory=True)


@needs_torch
def test_a_pinned_tensor_takes_its_own_size_and_is_counted(torch, pinned):
    before = millpond.host_stats()
    tensor = pinned(9 * MIB)
    assert tensor.is_pinned() and tensor[5:].is_pinned() and pinned(0).data_ptr() == 0
    assert millpond.host_stats().live_bytes - before.live_bytes == 9 * MIB
    assert millpond.host_stats().held_bytes - before.held_bytes == 10 * MIB
    del tensor
    stats = torch.cuda.host_memory_stats()
    assert stats["active_bytes.allocated"] == stats["active_bytes.freed"] == 9 * MIB
    assert stats["active_bytes.peak"] - stats["active_bytes.current"] == 9 * MIB
    assert (stats["allocated_bytes.allocated"], stats["num_host_alloc"]) == (10 * MIB, 1)
    torch._C._host_emptyCache()
    assert millpond.host_stats().held_bytes == before.held_bytes
    assert torch.cuda.host_memory_stats()["num_host_free"] == 1


@needs_torch
@pytest.mark.parametrize("kind", ["default", "side", "external"])
@pytest.mark.parametrize("how", ["whole", "slice", "from_numpy", "later work"])
def test_a_dropped_tensor_is_not_reused_until_its_stream_has_passed(torch, pinned, kind, how):
    stream = {
        "default": torch.cuda.default_stream,
        "side": torch.cuda.Stream,
        "external": lambda: torch.cuda.ExternalStream(support.new_stream()),
    }[kind]()
    device = torch.empty(KIB, dtype=torch.uint8, device="cuda")
    tensor, _ = pinned(4 * MIB), pinned(4 * MIB).data_ptr()  # Nothing grows behind the gate.
    address = tensor.data_ptr()
    source = tensor[:KIB] if how == "whole" else tensor[KIB : 2 * KIB]
    if how == "from_numpy":
        source = torch.from_numpy(source.numpy())
    source.numpy()[:] = 7
    with torch.cuda.stream(stream):
        if how == "later work":
            device.copy_(source, non_blocking=True)
        with support.gate(stream.cuda_stream):
            if how == "later work":
                arguments = (device.data_ptr(), source.data_ptr(), KIB, stream.cuda_stream)
                support.call("cuMemcpyHtoDAsync_v2", *arguments)
            else:
                device.copy_(source, non_blocking=True)
            del tensor, source
            meanwhile = pinned(4 * MIB)
            meanwhile.numpy()[:] = 9
            assert meanwhile.data_ptr() != address
    assert support.words_in(device.data_ptr(), KIB) == {0x07070707}
    assert pinned(4 * MIB).data_ptr() == address


@needs_torch
def test_a_graph_keeps_the_pinned_memory_that_it_copies(torch, pinned):
    device = torch.empty(KIB, dtype=torch.uint8, device="cuda")
    earlier = pinned(4 * MIB)
    earlier.numpy()[:] = 7
    address, served = earlier.data_ptr(), millpond.host_stats().allocations
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        device.copy_(earlier[:KIB], non_blocking=True)
        assert pinned(KIB).is_pinned()
    assert millpond.host_stats().allocations == served  # That one was the graph's pool's.
    del earlier
    torch._C._host_emptyCache()
    other = pinned(4 * MIB)
    other.numpy()[:] = 9
    graph.replay()
    assert other.data_ptr() != address
    assert support.words_in(device.data_ptr(), KIB) == {0x07070707}
    del graph
    assert support.eventually(
        lambda: torch._C._host_emptyCache() or millpond.host_stats().pending_bytes == 0
    )


LOADER = """
    import collections, random, millpond, torch
    if {served}:
        millpond.install("torch")
    torch.cuda.init()
    sizes = random.Random(1).choices(range(3 << 20, 23 << 20), k=150)
    batches = torch.utils.data.DataLoader(
        sizes, None, pin_memory=True, collate_fn=lambda size: torch.empty(size, dtype=torch.uint8)
    )
    kept, peak = collections.deque(maxlen=5), 0
    for batch in batches:
        peak = max(peak, sum(map(len, kept)) + len(batch))
        assert batch.is_pinned()
        kept.append(batch)
    print(torch.cuda.host_memory_stats()["allocated_bytes.peak"] / peak)
    """


@needs_torch
def test_a_loader_with_varying_sizes_holds_less_than_on_pytorchs_own():
    own, served = (float(python(LOADER.format(served=each)).stdout) for each in (False, True))
    print(f"held over live: {own:.3f} on PyTorch's own, {served:.3f} on millpond")
    assert 1 <= served < min(1.5, own * 0.75)


@needs_torch
def test_host_limit_refuses_a_tensor_and_the_log_has_the_figures(tmp_path):
    code = f"""
        import millpond, pytest, torch
        millpond.install("torch", options="host_limit=8MiB,log={tmp_path}/log")
        torch.empty(1, device="cuda")
        kept = torch.empty(6 << 20, dtype=torch.uint8, pin_memory=True)
        with pytest.raises(torch.OutOfMemoryError, match="raise host_limit to 10MiB"):
            torch.empty(4 << 20, dtype=torch.uint8, pin_memory=True)
        """
    python(code)
    records = map(json.loads, (tmp_path / "log").read_text().splitlines())
    last = [record["stats"] for record in records if record["type"] == "host"][-1]
    assert (last["peak_live_bytes"], last["failed_allocations"]) == (6 * MIB, 1)


@needs_torch
@pytest.mark.parametrize(
    "variables",
    [{"MILLPOND_CONF": "cache=off"}, {"PYTORCH_ALLOC_CONF": "pinned_num_register_threads:2"}],
)
def test_pytorchs_own_host_allocator_serves_when_it_is_asked_for(variables):
    code = """
        import millpond, torch
        millpond.install("torch")
        tensor = torch.empty(3 << 20, dtype=torch.uint8, pin_memory=True)
        tensor.to("cuda", non_blocking=True)
        held = torch.cuda.host_memory_stats()["allocated_bytes.current"]
        print(tensor.is_pinned(), held >> 20, millpond.host_stats().allocations)
        """
    assert python(code, **variables).stdout == "True 4 0\n"


@pytest.mark.simulated
@needs_torch
def test_a_thread_that_pins_starts_no_context_and_a_forked_child_can_read():
    python("""
        import concurrent.futures, os, millpond, torch
        support.runtime().simulate_devices(2)
        millpond.install("torch")
        torch.cuda.device_count = lambda: 2
        torch.cuda.set_device(1)
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            tensor = thread.submit(torch.ones, 8, pin_memory=True).result()
        assert millpond.host_stats().allocations == 1
        assert not torch._C._cuda_hasPrimaryContext(0)
        if os.fork() == 0:
            total = sum(tensor.tolist())
            del tensor
            os._exit(int(total))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 8
        """)


def test_cupys_pinned_pool_is_served_and_a_free_waits_for_the_current_stream():
    with_cupy("""
        import cupy, millpond
        support.enter_context()
        millpond.install("cupy")
        millpond.install("cupy")
        pool, allocate = cupy.get_default_pinned_memory_pool(), cupy.cuda.alloc_pinned_memory
        assert isinstance(pool, cupy.cuda.PinnedMemoryPool) and allocate(0).ptr == 0
        first, second = allocate((9 << 20) - 1), allocate(9 << 20)
        assert (first.mem.size, millpond.host_stats().held_bytes) == (9 << 20, 20 << 20)
        address = first.ptr
        del second
        assert pool.n_free_blocks() == 1
        with cupy.cuda.Stream() as stream, support.gate(stream.ptr):
            del first
            meanwhile = allocate(9 << 20)
            assert meanwhile.ptr != address
        assert allocate(9 << 20).ptr == address
        meanwhile.mem.free()
        del meanwhile
        pool.free_all_blocks()
        assert (pool.n_free_blocks(), millpond.host_stats().held_bytes) == (0, 0)
        """)


def test_cupy_gets_its_own_error_at_host_limit_and_its_own_pool_with_no_cache():
    code = """
        import cupy, millpond
        support.enter_context()
        millpond.install("cupy")
        try:
            print(cupy.cuda.alloc_pinned_memory(9 << 20).ptr != 0, millpond.host_stats().held_bytes)
        except cupy.cuda.runtime.CUDARuntimeError as error:
            print(error.status, error)
        """
    refused = with_cupy(code, MILLPOND_CONF="host_limit=8MiB").stdout
    assert refused.startswith("2 ") and "raise host_limit to 10MiB" in refused
    assert with_cupy(code, MILLPOND_CONF="cache=off").stdout == "True 0\n"


@pytest.mark.simulated
@pytest.mark.parametrize("is_preloaded", [False, True])
def test_a_request_that_is_left_to_the_driver_counts_once(is_preloaded):
    code = """
        import cupy, millpond
        support.enter_context()
        millpond.install("cupy")
        block = cupy.cuda.alloc_pinned_memory(millpond.host_stats().limit_bytes + (4 << 20))
        print(millpond.host_stats().left_to_driver)
        """
    before = support.under_millpond_run() if is_preloaded else ()
    assert with_cupy(code, before=before).stdout == "1\n"
