"""PyTorch's tensors and graphs in regions, and on the host after an overflow."""

import ctypes
import json
import threading

import millpond
import pytest
import support
from millpond import _native
from support import MIB, SOURCE, fill, python, words_in
from test_torch_blocks import block
from test_torch_pools import scribble

pytestmark = pytest.mark.needs("torch")


@pytest.fixture
def name(request, torch):
    """Of a region that is this test's alone."""
    yield request.node.name
    millpond.resume()


def figures(torch):
    """Allocated, reserved and room, once they are seen to agree with a snapshot."""
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    live = 0
    for segment in torch.cuda.memory_snapshot():
        assert sum(each["size"] for each in segment["blocks"]) == segment["total_size"]
        blocks = [each for each in segment["blocks"] if each["state"] == "active_allocated"]
        live += sum(-(-each["requested_size"] // 512) * 512 for each in blocks)
    assert live == allocated <= reserved <= torch.cuda.max_memory_reserved()
    return allocated, reserved, torch.cuda.mem_get_info()[0] + reserved - allocated


def test_paused_tensors_stay_allocated_and_their_memory_is_room(torch, name):
    with millpond.region(name):
        tensors = [block(torch, size) for size in (512, 64 * MIB, 64 * MIB)]
    fill(tensors[1].data_ptr(), 64 * MIB, 1, 0)
    allocated, _, room = figures(torch)
    millpond.pause(name)
    assert figures(torch)[0] == allocated
    assert figures(torch)[2] - room == pytest.approx(128 * MIB, abs=8 * MIB)
    del tensors[2]
    torch.cuda.empty_cache()
    assert figures(torch)[0] == allocated - 64 * MIB
    with pytest.raises(RuntimeError, match="it is paused"), millpond.region(name):
        block(torch, 1)
    millpond.resume(name)
    assert words_in(tensors[1].data_ptr(), 64 * MIB) == {1}
    assert figures(torch)[2] - room == pytest.approx(64 * MIB, abs=8 * MIB)


@pytest.mark.parametrize("is_outermost", [True, False])
def test_a_graph_and_its_pool_come_back(torch, name, is_outermost):
    graph = torch.cuda.CUDAGraph()
    outer, inner = (millpond.region(name, keep=False), torch.cuda.graph(graph))[
        :: 1 if is_outermost else -1
    ]
    with outer, inner:
        scribble(torch, 64 * MIB)
        result = block(torch, MIB)
        fill(result.data_ptr(), MIB, 2, torch.cuda.current_stream().cuda_stream)
        with millpond.outside():
            lasting = block(torch, 4 * MIB)
    free = support.memory_info()[0]
    millpond.pause(name)
    support.assert_freed(64 * MIB, free)
    # Nor is the generator's state, which the capture made for all graphs, among the paused.
    assert millpond.stats().paused_bytes == MIB
    fill(lasting.data_ptr(), 4 * MIB, 3, 0)
    figures(torch)
    millpond.resume(name)
    graph.replay()
    assert words_in(result.data_ptr(), MIB) == {2}
    assert words_in(lasting.data_ptr(), 4 * MIB) == {3}


def test_what_a_capture_allocates_after_it_has_left_the_region_stays(torch, name):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with millpond.region(name, keep=False):
            _inside = block(torch, 8 * MIB)
        after = block(torch, 4 * MIB)
        fill(after.data_ptr(), 4 * MIB, 7, torch.cuda.current_stream().cuda_stream)
    graph.replay()
    millpond.pause(name)
    assert millpond.stats().paused_bytes == 8 * MIB
    assert words_in(after.data_ptr(), 4 * MIB) == {7}


def test_a_pause_keeps_an_output_that_a_graph_has_freed(torch, name):
    graph = torch.cuda.CUDAGraph()
    with millpond.region(name), torch.cuda.graph(graph):
        address = scribble(torch, 8 * MIB)
    graph.replay()
    millpond.pause(name)
    torch.cuda.empty_cache()  # An idle page may have the same words.
    millpond.resume(name)
    assert words_in(address, 8 * MIB) == {1}


@pytest.mark.parametrize("is_captured", [False, True])
def test_the_workspace_of_cublas_stays_outside(torch, name, is_captured, capfd):
    torch.cuda.current_blas_handle()
    torch._C._cuda_clearCublasWorkspaces()
    before, graph = torch.cuda.memory_allocated(), torch.cuda.CUDAGraph()
    with (
        millpond.region(name, keep=False),
        torch.cuda.graph(graph) if is_captured else torch.no_grad(),
    ):
        torch.cuda.current_blas_handle()
        size = (torch.cuda.memory_allocated() - before) // MIB * MIB
        _of_the_same_size = block(torch, size)
    millpond.pause(name)
    assert millpond.stats().paused_bytes == size != 0
    assert capfd.readouterr().err == ""
    if support.is_simulated():
        support.runtime().simulated_workspace.restype = ctypes.c_uint64
        fill(support.runtime().simulated_workspace(), size, 0, 0)
    torch._C._cuda_clearCublasWorkspaces()


def test_a_backward_pass_is_where_its_caller_is(torch, name):
    class Step(torch.autograd.Function):
        forward = staticmethod(lambda _, value: torch.empty_like(value))
        backward = staticmethod(lambda _, gradient: torch.empty_like(gradient))

    def backward(size):
        value = torch.empty(size // 4, device="cuda", requires_grad=True)
        Step.apply(value).backward(torch.empty_like(value))
        gradients.append(value.grad)

    gradients = []
    with millpond.region(name):
        backward(MIB)
        (other := threading.Thread(target=backward, args=[4 * MIB])).start()
        other.join()
    assert torch.autograd.is_multithreading_enabled()
    millpond.pause(name)
    assert (millpond.stats().paused_bytes, len(gradients)) == (MIB, 2)


@pytest.mark.parametrize("case", ["own stream", "external stream", "another thread"])
def test_a_pause_during_a_capture_is_an_error_that_leaves_it_valid(torch, name, case):
    def pause():
        with pytest.raises(millpond.Error, match="a graph is being captured") as caught:
            millpond.pause(name)
        errors.append(caught)

    with millpond.region(name):
        tensor = block(torch, MIB)
    errors, graph, stream = [], torch.cuda.CUDAGraph(), torch.cuda.Stream(priority=-1)
    if case == "external stream":
        stream = torch.cuda.ExternalStream(support.new_stream())
    with torch.cuda.graph(graph, stream=stream):
        if case == "another thread":
            (other := threading.Thread(target=pause)).start()
            other.join()
        else:
            pause()
        fill(tensor.data_ptr(), MIB, 4, stream.cuda_stream)
    graph.replay()
    assert errors and words_in(tensor.data_ptr(), MIB) == {4}


def test_a_paused_mempool_lends_nothing(torch, cap, name):
    lender = torch.cuda.MemPool(use_on_oom=True)
    with millpond.region(name, keep=False), torch.cuda.use_mem_pool(lender):
        block(torch, 64 * MIB)
    millpond.pause(name)
    cap(0)
    with pytest.raises(torch.OutOfMemoryError):
        block(torch, 64 * MIB)
    cap(128 * MIB)


def test_only_an_explicit_trim_releases_the_hosts_copy(torch, name):
    def resident():
        return int(support.Path("/proc/self/statm").read_text().split()[1]) * 4096

    with millpond.region(name):
        _tensor = block(torch, 128 * MIB)
    millpond.trim()
    millpond.pause(name)
    millpond.resume(name)
    torch.cuda.empty_cache()
    torch._C._host_emptyCache()  # As torch.cuda.graph does.
    _native.release_cached(0)
    before = resident()
    millpond.trim()
    assert before - resident() > 100 * MIB


def test_release_after_gives_back_the_hosts_copy_once_it_is_idle():
    python("""
        import millpond, torch
        millpond.install("torch", options="release_after=20ms")
        with millpond.region("weights"):
            tensor = torch.empty(8 << 20, dtype=torch.uint8, device="cuda")
        millpond.pause()
        assert millpond.host_stats().held_bytes == 8 << 20
        millpond.resume()
        assert support.eventually(lambda: millpond.host_stats().held_bytes == 0)
        """)


def test_a_region_warns_if_pytorch_has_its_own_allocator():
    code = """
        import millpond, torch
        with millpond.region("weights"):
            torch.empty(1, device="cuda")
        """
    assert "<string>:4: UserWarning: PyTorch has its own allocator" in python(code).stderr


def test_a_step_past_the_limit_overflows_and_later_ones_do_not():
    code = """
        import millpond, pytest, torch
        from test_torch_regions import MIB, block, figures, fill, words_in
        millpond.install("torch", options="limit=200MiB,overflow=64MiB")
        support.enter_context()
        def step(count):
            tensors = [block(torch, 20 * MIB) for _ in range(count)]
            for word, each in enumerate(tensors):
                fill(each.data_ptr(), len(each), word, 0)
            for word, each in enumerate(tensors):
                assert words_in(each.data_ptr(), len(each)) == {word}
            assert figures(torch)[0] == count * 20 * MIB
            print(millpond.stats().overflowed_bytes // MIB, end=" ")
        for count in (8, 11, 8):
            step(count)
        with pytest.raises(torch.OutOfMemoryError, match="overflow=64MiB"):
            step(14)
        assert millpond.stats().peak_held_bytes <= 200 * MIB
        """
    done = python(code)
    assert done.stdout == "0 20 0 "
    assert done.stderr.count("in host memory") == 1


def test_generation_and_training_take_turns_in_two_thirds_of_the_memory():
    """On the simulated driver no kernel runs, so only a GPU shows that the results agree."""

    def example(*arguments, **options):
        code = f"""
            import runpy, sys
            sys.argv[1:] = {list(arguments)}
            runpy.run_path({str(SOURCE / "docs/examples/take_turns.py")!r}, run_name="__main__")
            assert not support.is_simulated() or not support.runtime().simulated_violations()
            """
        return python(code, **options)

    *expected, figures = map(json.loads, example("--no-pause").stdout.splitlines())
    limit = f"limit={figures['peak_live_bytes'] * 2 // 3}"
    assert "OutOfMemoryError" in example("--no-pause", check=False, MILLPOND_CONF=limit).stderr
    *rounds, _ = map(json.loads, example(MILLPOND_CONF=limit).stdout.splitlines())
    assert len(rounds) == len(expected) > 1
    if not support.is_simulated():
        assert rounds == expected
        assert len({each["loss"] for each in rounds}) == len(rounds)
