"""The null handle names another stream while a green context, or any other, is current."""

import contextlib
import threading

import millpond
import pytest
import support
from millpond import _native
from support import MIB, GreenContext, copy, fill, gate, python, words_in
from test_torch_blocks import block

SIZE = 16 * MIB
PRIMARY = contextlib.nullcontext()

needs_torch = pytest.mark.needs("torch")


class Native:
    """The calls that CuPy's allocator makes, which need no CuPy."""

    def __init__(self, _request):
        self.side = support.new_stream()

    def allocate(self, on_side=False):
        """Returns the block's owner and its address."""
        memory = _native.allocate(SIZE, 0, self.side if on_side else 0, self if on_side else None)
        return memory, memory.address


class Torch:
    def __init__(self, request):
        self.torch = request.getfixturevalue("torch")
        self.stream = self.torch.cuda.Stream()
        self.side = self.stream.cuda_stream

    def allocate(self, on_side=False):
        with self.torch.cuda.stream(self.stream if on_side else None):
            tensor = block(self.torch, SIZE)
        return tensor, tensor.data_ptr()


class CuPy:
    def __init__(self, request):
        request.getfixturevalue("installed")
        self.cupy = pytest.importorskip("cupy")
        self.stream = self.cupy.cuda.Stream(non_blocking=True)
        self.side = self.stream.ptr

    def allocate(self, on_side=False):
        with self.stream if on_side else contextlib.nullcontext():
            array = self.cupy.empty(SIZE, self.cupy.uint8)
        return array, array.data.ptr


@pytest.fixture
def green():
    """With nothing cached, so that a freed block is the first that the pool would offer."""
    support.enter_context()
    millpond.trim()
    context = GreenContext()
    yield context
    context.destroy()
    millpond.trim()


@pytest.fixture(
    params=[
        Native,
        pytest.param(Torch, marks=needs_torch),
        pytest.param(CuPy, marks=[pytest.mark.gpu, pytest.mark.needs("cupy")]),
    ]
)
def library(request, green):
    return request.param(request)


@contextlib.contextmanager
def still_being_read(address, context):
    """The default stream of `context` copies the bytes after the `with`, and must find them."""
    result = support.make("cuMemAlloc_v2", SIZE)
    support.call("cuCtxSynchronize")
    with contextlib.ExitStack() as held:
        with context:
            fill(address, SIZE, 1, 0)
            support.call("cuStreamSynchronize", 0)
            held.enter_context(gate(0))
            copy(result, address, SIZE, 0)
        yield
    assert words_in(result, SIZE) == {1}
    support.call("cuMemFree_v2", result)


def overwrite_another(library, address, *, on_side=False):
    """Allocates a block, which must lie elsewhere, fills it, and returns its owner."""
    owner, other = library.allocate(on_side)
    assert abs(other - address) >= SIZE
    fill(other, SIZE, 2, library.side if on_side else 0)
    return owner


def overwrite_others(library, address):
    return [overwrite_another(library, address, on_side=each) for each in (True, False)]


@pytest.mark.parametrize("freed", ["inside", "outside", "on another thread", "after its end"])
def test_a_green_block_serves_nobody_else_while_it_is_in_use(library, green, freed):
    held = millpond.stats().held_bytes
    with green:
        *owner, address = library.allocate()
    with still_being_read(address, green):
        if freed == "after its end":
            green.destroy()
        if freed == "on another thread":
            thread = threading.Thread(target=owner.clear)
            thread.start()
            thread.join()
        with green if freed == "inside" else PRIMARY:
            owner.clear()
        others = overwrite_others(library, address)
    others.clear()
    millpond.trim()
    assert millpond.stats().held_bytes <= held


def test_a_primary_block_may_be_freed_while_the_green_stream_reads_it(library, green):
    owner, address = library.allocate()
    with still_being_read(address, green):
        with green:
            del owner
        overwrite_others(library, address)


@pytest.mark.parametrize("reader", ["primary", "another green"])
def test_a_green_block_may_be_freed_while_another_default_stream_reads_it(library, green, reader):
    other = PRIMARY if reader == "primary" else GreenContext()
    with green:
        owner, address = library.allocate()
    with still_being_read(address, other):
        with other:
            del owner
        with green:
            overwrite_others(library, address)
    if other is not PRIMARY:
        other.destroy()


def test_a_green_stream_reuses_at_once_and_leaves_its_memory_to_others(library, green):
    before = millpond.stats()
    with contextlib.ExitStack() as held, green:
        held.enter_context(gate(0))
        assert len({library.allocate()[1] for _ in range(20)}) == 1
    pages = millpond.stats().pages_created
    library.allocate()
    assert millpond.stats().pages_created == pages
    assert millpond.stats().waits == before.waits


@needs_torch
@pytest.mark.parametrize("made_in", ["primary", "green"])
def test_recording_the_default_stream_means_the_current_contexts(request, green, made_in):
    library = Torch(request)
    maker, reader = (PRIMARY, green) if made_in == "primary" else (green, PRIMARY)
    with maker:
        tensor, address = library.allocate()
    with still_being_read(address, reader):
        with reader:
            tensor.record_stream(library.torch.cuda.default_stream())
        with maker:
            del tensor
            overwrite_others(library, address)


@needs_torch
@pytest.mark.parametrize("current", ["own", "external"])
def test_the_green_stream_is_waited_for_whichever_stream_is_current(request, torch, green, current):
    library = Torch(request)
    stream = library.stream if current == "own" else torch.cuda.ExternalStream(support.new_stream())
    tensor, address = library.allocate()
    with still_being_read(address, green):
        with green, torch.cuda.stream(stream):
            del tensor
        overwrite_others(library, address)


@needs_torch
def test_a_side_streams_tensor_may_be_freed_while_the_green_stream_reads_it(request, green):
    library = Torch(request)
    tensor, address = library.allocate(on_side=True)
    with still_being_read(address, green):
        with green:
            del tensor
        overwrite_others(library, address)


@pytest.mark.gpu
@needs_torch
def test_pytorchs_own_green_context_with_kernels():
    """In a process of its own, since an illegal address would fail every later test."""
    python("""
        import contextlib, millpond, torch
        from torch.cuda.green_contexts import GreenContext
        millpond.install("torch")
        count = 4 << 20
        side, result = torch.cuda.Stream(), torch.zeros(count, device="cuda")
        green = GreenContext.create(num_sms=16, device_id=0)
        support.gate_kernel()

        # The first round loads the kernels, which may wait for the device.
        for hold in (contextlib.nullcontext(), support.gate(0)):
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
            green.set_context()
            source = torch.full((count,), 1.0, device="cuda")
            address = source.data_ptr()
            with hold:
                torch.add(source, 1, out=result)
                del source
                with torch.cuda.stream(side):
                    later = torch.full((count,), 7.0, device="cuda")
            green.pop_context()
        assert abs(later.data_ptr() - address) >= 4 * count
        assert bool((result == 2).all())

        # Pages move and are released behind kernels that are still queued.
        green.set_context()
        sums = []
        for stream in (torch.cuda.current_stream(), green.Stream()):
            with torch.cuda.stream(stream):
                for step in range(1, 13):
                    torch.cuda._sleep(5_000_000)
                    sums.append(torch.ones(step * count, dtype=torch.int64, device="cuda").sum())
                    if step % 4 == 0:
                        torch.cuda.empty_cache()
        green.pop_context()
        torch.cuda.synchronize()
        assert [each.item() for each in sums] == [step * count for step in range(1, 13)] * 2
        """)


def test_in_a_context_of_the_programs_own_a_trim_waits_for_that_ones_streams():
    python(
        """
        import millpond
        from millpond import _native
        from support import MIB, fill, gate
        support.enter_context()
        _native.allocate(MIB, 0, 0, None)
        support.make("cuCtxCreate_v2", 0, 0)
        for handle, owner in [(0, None), (support.new_stream(), object())]:
            memory = _native.allocate(64 * MIB, 0, handle, owner)
            fill(memory.address, 64 * MIB, 1, handle)  # The first may wait, so not at a gate.
            with gate(handle):
                fill(memory.address, 64 * MIB, 2, handle)
                del memory
                millpond.trim()
                assert millpond.stats().held_bytes >= 64 * MIB
            millpond.trim()
            assert millpond.stats().held_bytes < 64 * MIB
        """,
        MILLPOND_CONF="max_wait=500ms",
    )
