"""CuPy and Numba, and memory that passes between the three libraries."""

import gc

import pytest
import support
from support import GIB, MIB, copy, fill, gate, python, words_in

pytestmark = [pytest.mark.gpu, pytest.mark.needs("torch", "cupy", "numba")]

SIZE = 16 * MIB


@pytest.fixture
def cupy(torch):
    return pytest.importorskip("cupy")


@pytest.fixture
def numba(torch):
    return pytest.importorskip("numba.cuda")


def address_of(array):
    return array.__cuda_array_interface__["data"][0]


def test_install_takes_all_three(installed):
    assert installed.install() == ("torch", "cupy", "numba")


def test_memory_that_one_library_freed_serves_the_others(torch, cupy, numba, installed):
    @numba.jit
    def mark(values):
        values[values.size - 1] = 3

    tensors = [torch.ones(GIB // 4, dtype=torch.uint8, device="cuda") for _ in range(9)]
    del tensors
    torch.cuda.synchronize()
    before = installed.stats()

    array = cupy.full(2 * GIB, 2, cupy.uint8)
    assert installed.stats().live_bytes - before.live_bytes == 2 * GIB
    assert int(array[-1]) == 2
    del array
    array = numba.device_array(2 * GIB, "uint8")
    assert installed.stats().live_bytes - before.live_bytes == 2 * GIB
    mark[1, 1](array)
    assert array[-1] == 3
    assert installed.stats().pages_created == before.pages_created


@pytest.mark.parametrize("kind", ["own", "per thread", "external"])
def test_cupy_reuses_on_the_same_stream_alone(cupy, kind):
    if kind == "external":
        stream = cupy.cuda.ExternalStream(support.new_stream())
    else:
        stream = cupy.cuda.Stream(non_blocking=True) if kind == "own" else cupy.cuda.Stream.ptds
    other, result = cupy.cuda.Stream(non_blocking=True), cupy.empty(SIZE, cupy.uint8)
    with stream:
        source = cupy.empty(SIZE, cupy.uint8)
    address = source.data.ptr
    fill(address, SIZE, 1, stream.ptr)
    with gate(stream.ptr):
        copy(result.data.ptr, address, SIZE, stream.ptr)
        del source
        with stream:
            assert cupy.empty(SIZE, cupy.uint8).data.ptr == address
            source = cupy.empty(SIZE, cupy.uint8)
        if kind == "external":
            support.call("cuStreamDestroy_v2", stream.ptr)
        del stream, source
        with other:
            later = cupy.empty(SIZE, cupy.uint8)
        assert abs(later.data.ptr - address) >= SIZE
        fill(later.data.ptr, SIZE, 2, other.ptr)
    assert words_in(result.data.ptr, SIZE) == {1}


def test_a_default_stream_array_may_be_freed_while_a_blocking_stream_reads_it(cupy):
    reader, other = cupy.cuda.Stream(), cupy.cuda.Stream()
    source = cupy.empty(SIZE, cupy.uint8)
    with reader:
        result = cupy.empty(SIZE, cupy.uint8)
    address = source.data.ptr
    fill(address, SIZE, 1, 0)
    cupy.cuda.Device().synchronize()
    with gate(reader.ptr):
        copy(result.data.ptr, address, SIZE, reader.ptr)
        del source
        with other:
            later = cupy.empty(SIZE, cupy.uint8)
        assert abs(later.data.ptr - address) >= SIZE
    assert words_in(result.data.ptr, SIZE) == {1}


def test_cupy_streams_that_come_and_go_strand_nothing(cupy, installed):
    before = installed.stats()
    for _ in range(200):
        with cupy.cuda.Stream(non_blocking=True):
            array = cupy.empty(SIZE, cupy.uint8)
        del array
    assert installed.stats().held_bytes - before.held_bytes <= 8 * SIZE
    assert installed.stats().waits == before.waits


def test_a_cupy_graph_keeps_its_temporaries(cupy, installed):
    values, result = cupy.arange(MIB, dtype=cupy.float32), cupy.empty(MIB, cupy.float32)
    cupy.add(values * 2, 1, out=result)
    expected = result.get()
    result.fill(0)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        cupy.add(values * 2, 1, out=result)
        graph = stream.end_capture()
    canaries = [cupy.full(MIB, 7, cupy.float32) for _ in range(20)]
    installed.trim()
    graph.launch()
    assert (result.get() == expected).all()
    assert all(bool((canary == 7).all()) for canary in canaries)


def test_cupy_raises_its_own_error_after_collecting_cycles(cupy, cap):
    cap(100 * MIB)
    gc.disable()
    try:
        cycle = [cupy.empty(80 * MIB, cupy.uint8)]
        cycle.append(cycle)
        del cycle
        kept = cupy.empty(80 * MIB, cupy.uint8)
    finally:
        gc.enable()
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match=r"millpond: .*the limit is"):
        cupy.empty(80 * MIB, cupy.uint8)
    assert kept.nbytes + cupy.empty(0).nbytes == 80 * MIB


def test_numba_reuses_nothing_that_any_stream_may_be_using(numba):
    source, result = numba.device_array(SIZE, "uint8"), numba.device_array(SIZE, "uint8")
    address, unknown = address_of(source), support.new_stream()
    fill(address, SIZE, 1, unknown)
    with numba.defer_cleanup(), gate(unknown):
        copy(address_of(result), address, SIZE, unknown)
        del source
        later = numba.device_array(SIZE, "uint8")
        assert abs(address_of(later) - address) >= SIZE
        fill(address_of(later), SIZE, 2, 0)
    assert words_in(address_of(result), SIZE) == {1}


def test_numba_loops_hold_little_and_views_keep_their_array(numba, installed):
    import numpy

    before = installed.stats()
    view = numba.to_device(numpy.arange(SIZE // 8))[-3:]
    for _ in range(300):
        fill(address_of(numba.device_array(SIZE, "uint8")), SIZE, 1, 0)
    assert view.copy_to_host().tolist() == list(range(SIZE // 8 - 3, SIZE // 8))
    assert installed.stats().held_bytes - before.held_bytes <= 20 * SIZE
    assert numba.device_array(0).size == 0


def test_numbas_close_gives_the_card_back():
    python("""
        import millpond, numpy
        vars(numpy).setdefault("row_stack", numpy.vstack)
        millpond.install("numba")
        from numba import cuda
        array = cuda.device_array(1 << 30, "uint8")
        cuda.close()
        assert millpond.stats(0).held_bytes == 0
        assert cuda.to_device(numpy.arange(3)).copy_to_host().tolist() == [0, 1, 2]
    """)


def test_numba_runs_out_clearly(numba, cap):
    from numba.cuda.cudadrv.driver import CudaAPIError

    cap(100 * MIB)
    assert 96 * MIB <= numba.current_context().get_memory_info().free < 200 * MIB
    with pytest.raises(CudaAPIError, match="the limit is"):
        numba.device_array(GIB, "uint8")
    for _ in range(3):
        numba.device_array(80 * MIB, "uint8")


def test_under_millpond_run_numba_frees_without_waiting_and_survives_a_reset():
    done = python(
        """
        import sys, cupy, numpy
        from numba import cuda
        import millpond
        assert cupy.cuda.get_allocator().__module__ == "millpond._cupy_pool"
        assert cupy.cuda.get_local_runtime_version() > 0
        for _ in range(100):
            cuda.device_array(16 << 20, "uint8")
        assert type(cuda.current_context().memory_manager).__module__ == "millpond._numba"
        stats = millpond.stats()
        assert stats.waits == 0 and stats.peak_held_bytes < 200 << 20, stats
        old = cuda.device_array(1000)
        cuda.close()
        new = cuda.to_device(numpy.arange(1000))
        del old
        print(new.copy_to_host().sum(), millpond.stats().live_bytes, "torch" in sys.modules)
        """,
        before=(support.COMMAND, "run", "--"),
    )
    assert done.stdout == "499500 8000 False\n"


def test_a_late_install_in_numba_is_refused():
    code = """
        import millpond
        from numba import cuda
        cuda.device_array(8)
        millpond.install("numba")
        """
    assert "too late to install: Numba" in python(code, check=False).stderr
