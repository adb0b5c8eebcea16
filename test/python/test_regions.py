"""Regions from Python, without PyTorch: who is inside, and what a pause and a resume do."""

import asyncio
import shutil
import threading

import millpond
import pytest
import support
from millpond import _native
from support import COMMAND, MIB, STAND_INS, fill, gate, python, words_in

SIZE = 8 * MIB


@pytest.fixture(autouse=True)
def all_resumed():
    yield
    millpond.resume()


def block(word=0):
    support.enter_context()
    memory = _native.allocate(SIZE, 0, 0, None)
    fill(memory.address, SIZE, word, 0)
    return memory


def blocks_in(name):
    millpond.pause(name, keep=False)
    paused = millpond.stats().paused_bytes
    millpond.resume(name)
    return paused / SIZE


def test_a_pause_frees_the_device_and_a_resume_brings_the_contents_back():
    with millpond.region("kept"):
        inside = block(1)
    other = block(2)
    free = support.memory_info()[0]
    millpond.pause("kept")
    support.assert_freed(SIZE, free)
    assert words_in(other.address, SIZE) == {2}
    with pytest.raises(millpond.Error, match="it is paused"), millpond.region("kept"):
        block()
    millpond.resume("kept")
    assert words_in(inside.address, SIZE) == {1}


@pytest.mark.simulated
@pytest.mark.parametrize(
    ("first", "later", "pause", "is_kept"),
    [
        (False, None, None, False),
        (False, True, None, True),
        (None, False, None, True),
        (False, None, True, True),
        (True, None, False, False),
    ],
)
def test_who_says_whether_contents_are_kept(request, first, later, pause, is_kept):
    name = request.node.callspec.id
    with millpond.region(name, keep=first), millpond.region(name, keep=later):
        memory = block(3)
    millpond.pause(name, keep=pause)
    millpond.trim()  # An idle page may have the same words.
    millpond.resume(name)
    assert (words_in(memory.address, SIZE) == {3}) == is_kept


def test_the_innermost_wins_and_no_name_is_all():
    with millpond.region("outer"):
        held = [block(), millpond.region("inner")(block)(), millpond.region("inner")(block)()]
        with millpond.outside():
            held.append(block())
        (other := threading.Thread(target=lambda: held.append(block()))).start()
        other.join()
    assert (blocks_in("outer"), blocks_in("inner"), blocks_in(None), len(held)) == (1, 2, 3, 5)


def stay(name):
    with millpond.region(name):
        yield


def test_generators_may_leave_in_any_order_and_on_any_thread():
    first, second, third = map(stay, ("first", "second", "third"))
    for each in (first, second, third):
        next(each)
    first.close()
    (closer := threading.Thread(target=third.close)).start()
    closer.join()
    held = [block()]
    del second, each
    held.append(block())
    assert (blocks_in("second"), blocks_in(None)) == (1, 1)


def test_a_step_outside_that_another_thread_ends_leaves_this_one_in_its_region():
    def step_outside():
        with millpond.outside():
            yield

    with millpond.region("stayed"):
        next(step := step_outside())
        (closer := threading.Thread(target=step.close)).start()
        closer.join()
        _held = block()
    assert blocks_in("stayed") == 1


def test_one_object_may_be_entered_again_and_by_two_threads():
    again, entered, left = millpond.region("again"), threading.Event(), threading.Event()

    def outlast():
        with again:
            entered.set()
            left.wait()
            held.extend([block(), block()])

    with again, again:
        held = [block()]
        (other := threading.Thread(target=outlast)).start()
        entered.wait()
    held.append(block())
    left.set()
    other.join()
    assert (blocks_in("again"), len(held)) == (3, 4)


async def coroutine():
    return block()


async def coroutine_generator():
    yield block()


@pytest.mark.parametrize("function", [stay, coroutine, coroutine_generator])
def test_a_decorator_says_that_it_would_miss_a_body_that_runs_later(function):
    for decorator in (millpond.region("late"), millpond.outside()):
        with pytest.raises(TypeError, match="a generator or a coroutine"):
            decorator(function)
    with pytest.warns(UserWarning, match="a generator or a coroutine"):
        millpond.tag("late")(function)


def test_tasks_may_leave_in_any_order():
    async def task(name, turns):
        with millpond.region(name):
            for _ in range(turns):
                await asyncio.sleep(0)
            return block() if turns > 1 else None

    async def both():
        return [*await asyncio.gather(task("short", 1), task("long", 3)), block()]

    _held = asyncio.run(both())
    assert (blocks_in("long"), blocks_in(None)) == (1, 1)


def test_other_threads_run_while_a_pause_waits():
    with millpond.region("waits"):
        memory = block(4)
    stream = support.new_stream()
    support.call("cuCtxSynchronize")
    with gate(stream) as open_gate:
        fill(memory.address, SIZE, 5, stream)
        threading.Timer(0.1, open_gate).start()
        millpond.pause("waits")
    millpond.resume("waits")
    assert words_in(memory.address, SIZE) == {5}


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: millpond.pause("wieghts"), millpond.Error, "no region named .wieghts."),
        (lambda: millpond.resume("wieghts"), millpond.Error, "no region named"),
        (lambda: millpond.region(block), TypeError, "a str, not function"),
        (lambda: millpond.pause(False), TypeError, "a str, not bool"),
        (lambda: millpond.pause(keep="no"), TypeError, "keep is True, False or None"),
        (lambda: millpond.pause("a\0b"), ValueError, "null"),
    ],
)
def test_bad_arguments_are_clear_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_resume_with_no_room_can_be_tried_again():
    code = """
        import millpond, pytest
        from test_regions import SIZE, block, words_in
        with millpond.region("weights"):
            weights = [block(6) for _ in range(6)]
        millpond.pause()
        others = [block() for _ in range(6)]
        with pytest.raises(millpond.Error, match="stays paused"):
            millpond.resume()
        del others
        millpond.resume()
        assert all(words_in(each.address, SIZE) == {6} for each in weights)
        """
    python(code, MILLPOND_CONF="limit=64MiB")


def test_the_arrays_of_cupy_and_numba_are_paused():
    code = """
        import cupy, millpond
        support.enter_context()
        millpond.install("cupy")
        cupy.cuda.alloc(1 << 20)  # What is cached must not serve the region from outside.
        with millpond.region("arrays"):
            held = cupy.cuda.alloc(1 << 20), millpond._native.allocate_for_any_stream(2 << 20, 0, 1)
        millpond.pause()
        print(millpond.stats().paused_bytes >> 20, millpond.stats().live_bytes)
        """
    assert python(code, PYTHONPATH=f"{STAND_INS}:{support.PACKAGES}").stdout == "3 0\n"


@pytest.mark.gpu
@pytest.mark.needs("cupy", "numba")
def test_real_arrays_come_back(installed):
    import cupy
    from numba import cuda

    with millpond.region("arrays"):
        first = cupy.arange(MIB)
        second = cuda.to_device(first.get())
    millpond.pause("arrays")
    assert millpond.stats().paused_bytes == 2 * first.nbytes
    millpond.resume("arrays")
    assert first.get().tolist() == second.copy_to_host().tolist() == list(range(MIB))


@pytest.mark.simulated
@pytest.mark.skipif(not support.RUNTIME.exists(), reason="built without the CUDA runtime")
def test_cuda_malloc_is_paused_under_the_preload_unless_a_library_keeps_it(tmp_path):
    code = """
        import ctypes, millpond
        def allocate(library, size):
            pointer = ctypes.c_void_p()
            assert library.cudaMalloc(ctypes.byref(pointer), ctypes.c_size_t(size)) == 0
            support.fill(pointer.value, size, 7, 0)
            return pointer.value
        with millpond.region("plain"):
            own = allocate(support.runtime(), 8 << 20)
            handle = allocate(ctypes.CDLL("./libcublas.so.13"), 4 << 20)
        millpond.pause("plain")
        print(millpond.stats().paused_bytes >> 20, support.words_in(handle, 4 << 20))
        millpond.resume("plain")
        print(support.words_in(own, 8 << 20), support.runtime().simulated_violations())
        """
    shutil.copy(support.RUNTIME, tmp_path / "libcublas.so.13")
    done = python(code, before=(COMMAND, "run", "--"), cwd=tmp_path)
    assert done.stdout == "8 {7}\n{7} b''\n"


def test_the_preload_says_once_why_a_paused_region_refuses():
    code = """
        import millpond, pytest
        support.enter_context()
        with millpond.region("plain"):
            support.make("cuMemAlloc_v2", 1 << 20)
            millpond.pause("plain")
            for call in [("cuMemAllocAsync", 1 << 20, 0), ("cuMemAlloc_v2", 1 << 20)]:
                with pytest.raises(AssertionError, match="gave 1"):
                    support.make(*call)
        """
    assert python(code, before=support.under_millpond_run()).stderr.count("it is paused") == 1


def test_reading_a_page_that_stayed_in_a_pause_spoils_no_capture():
    code = """
        import ctypes, millpond
        from millpond import _native
        support.enter_context()
        outside = _native.allocate(512 << 10, 0, 0, None)
        with millpond.region("late"):
            inside = _native.allocate(256 << 10, 0, 0, None)
        support.fill(inside.address, 4, 0x07070707, 0)
        millpond.pause("late")
        stream = support.new_stream()
        support.call("cuStreamBeginCapture_v2", stream, 0)
        assert _native.read_paused(inside.address, 4) == bytes([7] * 4)
        support.call("cuStreamEndCapture", stream, ctypes.byref(ctypes.c_void_p()))
        """
    python(code, MILLPOND_CONF="limit=2MiB")
