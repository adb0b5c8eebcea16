"""PyTorch's blocks, streams, statistics and limits. None of this needs a kernel."""

import gc
import threading

import pytest
import support
from support import GIB, MIB, copy, fill, gate, words_in

pytestmark = pytest.mark.needs("torch")


def block(torch, size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def test_tensors_come_from_the_pool(torch, installed):
    assert torch.cuda.get_allocator_backend() == "millpond"
    before = installed.stats().live_bytes
    tensors = [block(torch, size) for size in (0, 0, 1, 257, 40_000, MIB + 1, 30 * MIB + 256, MIB)]
    assert installed.stats().live_bytes - before == sum(map(len, tensors))
    assert [each.data_ptr() % 512 for each in tensors] == [0] * len(tensors)
    del tensors
    assert installed.stats().live_bytes == before


def test_install_may_be_called_again(torch, installed):
    assert installed.install("torch") == ("torch",)


@pytest.mark.parametrize("interface", ["cuda", "accelerator"])
def test_statistics_and_their_resets(torch, interface):
    api = getattr(torch, interface)
    allocated, reserved = api.memory_allocated(), api.memory_reserved()
    kept, dropped = block(torch, 1000), block(torch, 100 * MIB)
    del dropped
    assert api.memory_allocated() - allocated == 1024
    assert api.max_memory_allocated() - allocated == 1024 + 100 * MIB
    assert 98 * MIB <= api.memory_reserved() - reserved <= 120 * MIB

    stats = api.memory_stats()
    assert stats["requested_bytes.all.allocated"] == 1000 + 100 * MIB
    assert stats["allocation.small_pool.allocated"] == stats["allocation.large_pool.freed"] == 1
    assert stats["num_device_alloc"] == stats["segment.all.allocated"] > 0

    api.empty_cache()
    assert api.memory_reserved() - reserved <= 8 * MIB < api.max_memory_reserved() - reserved
    api.reset_peak_memory_stats()
    assert api.max_memory_allocated() == api.memory_allocated()
    assert api.max_memory_reserved() == api.memory_reserved()
    api.reset_accumulated_memory_stats()
    assert api.memory_stats()["allocated_bytes.all.allocated"] == 0
    assert api.memory_stats()["num_device_alloc"] == 0
    assert len(kept) == 1000


def test_the_summary_has_the_figures(torch):
    kept = block(torch, 3 * GIB)
    line = next(each for each in torch.cuda.memory_summary().splitlines() if "Allocated" in each)
    assert f"{torch.cuda.memory_allocated() // MIB} MiB" in line
    assert torch.cuda.memory_allocated() >= len(kept)


def test_the_peak_is_exact_on_several_streams(torch):
    before = torch.cuda.memory_allocated()
    for stream in [torch.cuda.Stream() for _ in range(4)] * 3:
        with torch.cuda.stream(stream):
            block(torch, 10 * MIB)
    assert torch.cuda.max_memory_allocated() - before == 10 * MIB


def test_memory_of_other_libraries_is_not_reserved(torch, installed):
    before = torch.cuda.memory_reserved()
    other = installed._native.allocate(GIB, 0, 0, None)
    assert torch.cuda.memory_reserved() - before < 64 * MIB
    other.free()
    assert torch.cuda.memory_reserved() >= GIB


@pytest.mark.parametrize("kind", ["own", "external"])
def test_a_recorded_stream_holds_a_block_back(torch, kind):
    size = 8 * MIB
    side = torch.cuda.Stream() if kind == "own" else torch.cuda.ExternalStream(support.new_stream())
    source, result = block(torch, size), block(torch, size)
    address = source.data_ptr()
    fill(address, size, 1, 0)
    torch.cuda.synchronize()
    with gate(side.cuda_stream):
        copy(result.data_ptr(), address, size, side.cuda_stream)
        source.record_stream(side)
        if kind == "external":
            support.call("cuStreamDestroy_v2", side.cuda_stream)
        del source
        stats = torch.cuda.memory_stats()
        assert stats["active_bytes.all.current"] - stats["allocated_bytes.all.current"] == size
        later = block(torch, size)
        assert abs(later.data_ptr() - address) >= size
        fill(later.data_ptr(), size, 2, 0)
    assert words_in(result.data_ptr(), size) == {1}


@pytest.mark.parametrize("then", ["a larger request", "a third stream", "its own stream"])
@pytest.mark.parametrize("kind", ["own", "external"])
def test_a_tensor_may_be_freed_while_the_current_stream_reads_it(torch, cap, kind, then):
    """FSDP does so, with no record_stream, and makes its stream wait before it allocates again."""
    size = 16 * MIB
    side = torch.cuda.Stream() if kind == "own" else torch.cuda.ExternalStream(support.new_stream())
    with torch.cuda.stream(side):
        gradient = block(torch, size)
    result, address = block(torch, size), gradient.data_ptr()
    fill(address, size, 1, side.cuda_stream)
    torch.cuda.synchronize()
    cap(3 * size)
    with gate(0):
        copy(result.data_ptr(), address, size, 0)
        del gradient
        if then == "its own stream":
            side.wait_stream(torch.cuda.current_stream())
        streams = {"a third stream": torch.cuda.Stream(), "its own stream": side}
        with torch.cuda.stream(streams.get(then)):
            later = block(torch, 2 * size if then == "a larger request" else size)
            fill(later.data_ptr(), len(later), 2, torch.cuda.current_stream().cuda_stream)
        assert (later.data_ptr() == address) == ((kind, then) == ("own", "its own stream"))
    assert words_in(result.data_ptr(), size) == {1}


def test_the_current_stream_of_a_thread_that_only_frees_is_waited_for():
    support.python("""
        import threading, millpond, torch
        from support import MIB, copy, fill, gate, words_in
        millpond.install("torch")
        size, side, other = 64 * MIB, torch.cuda.Stream(), torch.cuda.Stream()
        result, *kept = (torch.empty(size, dtype=torch.uint8, device="cuda") for _ in range(2))
        address = kept[0].data_ptr()
        fill(address, size, 1, 0)
        torch.cuda.synchronize()

        def offload():
            support.enter_context()
            with torch.cuda.stream(side):
                copy(result.data_ptr(), address, size, side.cuda_stream)
                kept.clear()

        with gate(side.cuda_stream), torch.cuda.stream(other):
            worker = threading.Thread(target=offload)
            worker.start()
            worker.join()
            for _ in range(3):
                kept.append(torch.empty_like(result))
                assert kept[-1].data_ptr() != address
                other.synchronize()
                torch.cuda.default_stream().synchronize()
        assert words_in(result.data_ptr(), size) == {1}
    """)


def test_a_thread_that_grows_the_pool_gets_a_context(torch):
    torch.cuda.empty_cache()
    contexts = []

    def allocate():
        block(torch, GIB)
        contexts.append(support.make("cuCtxGetCurrent"))

    worker = threading.Thread(target=allocate)
    worker.start()
    worker.join()
    assert contexts == [support.make("cuCtxGetCurrent")]


def test_a_destroyed_external_stream_may_be_current_at_exit():
    support.python("""
        import ctypes, os, millpond, torch
        millpond.install("torch")

        class Owner:
            def __init__(self):
                self.tensor = torch.empty(1, device="cuda")
                self.stream = support.new_stream()
                self.destroy = support.driver().cuStreamDestroy_v2
                self.faults = support.is_simulated() and support.runtime().simulated_violations
                torch.cuda.set_stream(torch.cuda.ExternalStream(self.stream))

            def __del__(self, leave=os._exit, pointer=ctypes.c_void_p):
                self.destroy(pointer(self.stream))
                del self.tensor
                if self.faults and self.faults():
                    leave(1)

        owner = Owner()
    """)


def test_a_moved_page_keeps_the_address_that_the_current_stream_reads(torch, installed, cap):
    size, side = 32 * MIB, torch.cuda.Stream()
    with torch.cuda.stream(side):
        neighbours = [block(torch, size) for _ in range(3)]
    result, address = block(torch, size), neighbours[1].data_ptr()
    fill(address, size, 1, side.cuda_stream)
    torch.cuda.synchronize()
    cap(size + size // 2)
    moved = installed.stats().pages_moved
    with gate(0):
        copy(result.data_ptr(), address, size, 0)
        del neighbours[1]
        with torch.cuda.stream(side):
            block(torch, 2 * size)
            assert installed.stats().pages_moved > moved
            block(torch, 1)  # A miss, which unmaps the old addresses whose fences have passed.
    assert words_in(result.data_ptr(), size) == {1}


def test_a_busy_stream_keeps_what_it_freed_and_an_idle_one_does_not(torch):
    side = torch.cuda.Stream()
    with gate(side.cuda_stream):
        with torch.cuda.stream(side):
            address = block(torch, 64 * MIB).data_ptr()
            assert block(torch, 64 * MIB).data_ptr() == address
        kept = block(torch, 64 * MIB)
        assert abs(kept.data_ptr() - address) >= 64 * MIB
    reserved = torch.cuda.memory_reserved()
    block(torch, 64 * MIB)
    assert torch.cuda.memory_reserved() == reserved


def test_an_external_stream_may_go_before_its_tensor(torch, cap):
    cap(100 * MIB)
    handle = support.new_stream()
    with torch.cuda.stream(torch.cuda.ExternalStream(handle)):
        tensor = block(torch, 80 * MIB)
    fill(tensor.data_ptr(), MIB, 1, handle)
    support.call("cuStreamDestroy_v2", handle)
    del tensor
    tensor = block(torch, 80 * MIB)
    fill(tensor.data_ptr(), MIB, 2, 0)
    assert words_in(tensor.data_ptr(), MIB) == {2}


def test_raw_blocks(torch):
    before = torch.cuda.memory_allocated()
    address = torch.cuda.caching_allocator_alloc(4096, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() - before == 4096
    torch.cuda.caching_allocator_delete(address)
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(address)
    assert torch.cuda.memory_allocated() == before


def test_caching_can_be_turned_off(torch, installed):
    before = installed.stats().allocations
    cached = block(torch, MIB)
    torch.cuda.caching_allocator_enable(False)
    try:
        plain = block(torch, MIB)
        del cached
    finally:
        torch.cuda.caching_allocator_enable(True)
    del plain
    assert installed.stats().allocations == before + 1


def test_running_out_is_explained_and_the_job_goes_on(torch, installed, cap):
    seen = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *what: seen.append(what))
    cap(256 * MIB)
    assert torch.cuda.get_per_process_memory_fraction() < 0.1
    with installed.tag("weights"):
        kept = block(torch, 200 * MIB)
    with pytest.raises(torch.OutOfMemoryError, match=r"^CUDA out of memory\..*limit.*weights"):
        block(torch, 100 * MIB)
    assert torch.cuda.memory_stats()["num_ooms"] == 1
    assert seen[0][:2] == (0, 100 * MIB)
    del kept
    assert len(block(torch, 250 * MIB)) == 250 * MIB
    torch.cuda.set_per_process_memory_fraction(1.0)
    assert len(block(torch, GIB)) == GIB


def test_a_raw_block_may_be_freed_after_caching_is_turned_off(torch):
    before, address = torch.cuda.memory_allocated(), torch.cuda.caching_allocator_alloc(MIB)
    torch.cuda.caching_allocator_enable(False)
    try:
        torch.cuda.caching_allocator_delete(address)
    finally:
        torch.cuda.caching_allocator_enable(True)
    assert torch.cuda.memory_allocated() == before


@pytest.mark.parametrize("size", [1 << 40, 1 << 62])
def test_more_than_any_device_has_is_out_of_memory(torch, size):
    with pytest.raises(torch.OutOfMemoryError):
        block(torch, size)


@pytest.mark.parametrize("gibibytes", [1 << 10, 1 << 20])
def test_running_out_is_counted_and_starts_with_the_figures_that_programs_parse(torch, gibibytes):
    total = torch.cuda.mem_get_info()[1] / GIB
    start = (
        rf"allocate {gibibytes}\.00 GiB\. GPU 0 has a total capacity of {total:.2f} GiB of which"
    )
    with pytest.raises(torch.OutOfMemoryError, match=start + r" [\d.]+ GiB is free\. millpond: "):
        block(torch, gibibytes * GIB)
    assert torch.cuda.memory_stats()["num_ooms"] == 1


def test_a_wait_at_the_limit_lets_other_python_threads_run(torch, installed, cap):
    cap(100 * MIB)
    side = torch.cuda.Stream()
    waits = installed.stats().waits
    with gate(side.cuda_stream) as open_gate:
        with torch.cuda.stream(side):
            block(torch, 80 * MIB)

        def read_and_open():
            torch.cuda.memory_stats()
            block(torch, 1000)
            open_gate()

        timer = threading.Timer(0.2, read_and_open)
        timer.start()
        # Unlike an operator, this keeps the interpreter's lock.
        assert torch.UntypedStorage(80 * MIB, device="cuda").nbytes() == 80 * MIB
        timer.join()
    assert installed.stats().waits > waits


def test_threads_the_collector_and_history_do_not_deadlock(torch, installed, cap):
    cap(64 * MIB)
    torch.cuda.memory._record_memory_history(max_entries=1000, stacks="python")
    torch._C._cuda_attach_out_of_memory_observer(lambda *_: installed.stats())
    before = torch.cuda.memory_allocated()
    failures = []

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            for step in range(300):
                cycle = [block(torch, 1 + step * 50)]
                cycle.append(cycle)
                if step % 50 == 0:
                    torch.cuda.memory._snapshot()
                    torch.cuda.empty_cache()
                    try:
                        block(torch, GIB)
                    except torch.OutOfMemoryError:
                        failures.append(step)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
        assert not thread.is_alive()
    assert len(failures) == 4 * 6
    gc.collect()
    assert torch.cuda.memory_allocated() == before


def test_a_backward_pass_takes_the_main_threads_tag(torch, installed, cap):
    kept = []

    class Keeps(torch.autograd.Function):
        @staticmethod
        def forward(_, value):
            return torch.empty_like(value)

        @staticmethod
        def backward(_, gradient):
            kept.append((threading.get_ident(), block(torch, 50 * MIB)))
            return gradient

    result = Keeps.apply(torch.empty(1, device="cuda", requires_grad=True))
    with installed.tag("backward"):
        result.backward(torch.empty(1, device="cuda"))
    assert kept[0][0] != threading.get_ident()
    cap(0)
    with pytest.raises(torch.OutOfMemoryError, match=r"backward.{0,3} 50"):
        block(torch, GIB)
