"""Programs that were written for torch_memory_saver, or that pause a MemPool of their own."""

import ctypes
import os

import millpond
import pytest
import support
from support import COMMAND, MIB, fill, python, words_in
from test_torch_blocks import block
from test_torch_pools import scribble
from test_torch_regions import figures

pytestmark = pytest.mark.needs("torch")

SIZE = 16 * MIB

# The shape of the installed package. Its own object would free nothing.
ORIGINAL = """
import torch
class TorchMemorySaver:
    def __init__(self):
        self._impl = None
torch_memory_saver = TorchMemorySaver()
"""


@pytest.fixture
def saver(torch):
    from torch_memory_saver import torch_memory_saver

    yield torch_memory_saver
    torch_memory_saver.resume()


def paused():
    return millpond.stats().paused_bytes / SIZE


def filled(torch, word):
    tensor = block(torch, SIZE)
    fill(tensor.data_ptr(), SIZE, word, 0)
    return tensor


def test_tags_are_paused_alone_or_together(torch, saver):
    saver.hook_mode = "torch"
    with saver.region(tag="weights", enable_cpu_backup=True):
        weights = filled(torch, 1)
        with saver.disable():
            held = [filled(torch, 2)]
    with saver.region():
        held += [filled(torch, 3), filled(torch, 3)]
    with millpond.region("not the saver's"):
        held.append(filled(torch, 4))
    saver.pause("unknown")
    free = support.memory_info()[0]
    saver.pause(tag="default")
    assert paused() == 2
    support.assert_freed(2 * SIZE, free)
    saver.pause()
    assert paused() == 3
    saver.resume("weights")
    assert paused() == 2 and words_in(weights.data_ptr(), SIZE) == {1}


def test_a_tag_has_a_backup_of_what_asked_for_one(torch, saver):
    with saver.region("mixed", enable_cpu_backup=True):
        kept = filled(torch, 5).view(torch.int32).view(4, -1)
    with saver.region("mixed"):
        dropped = filled(torch, 6)
    fill(kept[1].data_ptr(), SIZE // 4, 7, 0)
    assert saver.get_cpu_backup(kept) is None
    saver.pause("mixed")
    backup = saver.get_cpu_backup(kept[1:3])
    assert [row.unique().tolist() for row in backup] == [[7], [5]]
    with pytest.raises(millpond.Error, match="without its contents"):
        saver.get_cpu_backup(dropped)


def test_a_paused_tag_may_be_allocated_in(torch, saver):
    with saver.region("cache"):
        held = [filled(torch, 1)]
        saver.pause("cache")
        held.append(filled(torch, 2))
    with saver.region("cache"):
        held.append(filled(torch, 3))
    saver.resume("cache")
    saver.pause("cache")
    assert paused() == 2 and words_in(held[1].data_ptr(), SIZE) == {2}


def test_graphs_that_share_a_pool_are_paused(torch, saver):
    graphs, pool = [torch.cuda.CUDAGraph() for _ in range(2)], torch.cuda.graph_pool_handle()
    for graph in graphs:
        with saver.cuda_graph(cuda_graph=graph, pool=pool, tag="graphs"):
            address = scribble(torch, 4 * SIZE)
    free = support.memory_info()[0]
    saver.pause("graphs")
    support.assert_freed(4 * SIZE, free)
    saver.resume("graphs")
    graphs[1].replay()
    assert words_in(address, 4 * SIZE) == {1}


PAUSE_ONE = """
import torch
with torch_memory_saver.region():
    tensor = torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
torch_memory_saver.pause()
import millpond
print(millpond.stats().paused_bytes >> 20)
"""


@pytest.mark.parametrize("is_installed", [False, True])
def test_an_unchanged_program_is_served_under_the_command(tmp_path, is_installed):
    code = "from torch_memory_saver import torch_memory_saver" + PAUSE_ONE
    if is_installed:
        (package := tmp_path / "torch_memory_saver").mkdir()
        (package / "__init__.py").write_text(ORIGINAL)
        (package / "utils.py").touch()
        code += "import torch_memory_saver.utils as utils; assert 'millpond/' not in utils.__file__"
    done = python(code, before=(COMMAND, "run", "--"), PYTHONPATH=tmp_path)
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_install_takes_over_an_earlier_import_and_the_programs_children(tmp_path):
    (tmp_path / "torch_memory_saver.py").write_text(ORIGINAL)
    start = "from torch_memory_saver import torch_memory_saver"
    code = f"""{start}
import millpond, os
millpond.install("torch"){PAUSE_ONE}
from torch_memory_saver import configure_subprocess
before = dict(os.environ)
with configure_subprocess():
    print(support.python({start + PAUSE_ONE!r}, PYTHONPATH=os.environ["PYTHONPATH"]).stdout, end="")
assert dict(os.environ) == before
"""
    paths = os.pathsep.join(map(str, [tmp_path, support.PACKAGES]))
    assert python(code, PYTHONPATH=paths).stdout == "1\n1\n"


def test_the_environment_may_put_a_whole_trainer_in_a_region():
    code = """
        import torch
        from test_memory_saver import SIZE, filled, paused, words_in
        support.enter_context()
        weights = filled(torch, 1)
        from torch_memory_saver import torch_memory_saver as saver
        library = saver._impl._binary_wrapper.cdll
        assert library.tms_get_interesting_region()
        library.tms_set_interesting_region(False)
        held = [filled(torch, 2)]
        library.tms_set_interesting_region(True)
        for turn in (1, 2):
            saver.pause()
            assert paused() == turn
            held.append(filled(torch, 3))
            saver.resume()
            held.append(filled(torch, 4))
        assert words_in(weights.data_ptr(), SIZE) == {1}
        """
    variables = {"TMS_INIT_ENABLE": 1, "TMS_INIT_ENABLE_CPU_BACKUP": 1}
    assert python(code, before=(COMMAND, "run", "--"), **variables).stderr == ""


class Sleeper:
    """A MemPool's allocator that maps pages itself, and takes them away while it sleeps."""

    def __init__(self, torch):
        self.sizes = {}
        word = ctypes.c_uint64
        self._functions = (
            ctypes.CFUNCTYPE(word, word, ctypes.c_int, word)(self._take),
            ctypes.CFUNCTYPE(None, word, word, ctypes.c_int, word)(self._give),
        )
        addresses = (ctypes.cast(each, ctypes.c_void_p).value for each in self._functions)
        self.allocator = torch._C._cuda_customAllocator(*addresses)

    def _take(self, size, *_):
        address = support.make("cuMemAddressReserve", size, 0, 0, 0)
        self.sizes[address] = size
        self.wake(address)
        return address

    def _give(self, address, *_):
        self.sleep(address)
        support.call("cuMemAddressFree", address, self.sizes.pop(address))

    def wake(self, address):
        on_device_0 = (ctypes.c_int * 8)(1, 0, 1, 0)
        read_and_write = (ctypes.c_int * 3)(1, 0, 3)
        page = support.make("cuMemCreate", size := self.sizes[address], on_device_0, 0)
        support.call("cuMemMap", address, size, 0, page, 0)
        support.call("cuMemSetAccess", address, size, read_and_write, 1)
        support.call("cuMemRelease", page)

    def sleep(self, address):
        support.call("cuCtxSynchronize")
        support.call("cuMemUnmap", address, self.sizes[address])


def sleep_and_wake():
    import torch

    sleeper = Sleeper(torch)
    pool = torch.cuda.MemPool(sleeper.allocator)
    with torch.cuda.use_mem_pool(pool):
        weights = block(torch, 30 << 30)
        block(torch, 1 << 30)
    # An engine reads the snapshot to find the segments that hold nothing.
    used = {each["address"]: each["allocated_size"] for each in pool.snapshot()}
    assert sorted(used.values()) == [0, 30 << 30] and used.keys() == sleeper.sizes.keys()
    for word in range(2):
        sleeper.sleep(weights.data_ptr())
        torch.cuda.empty_cache()
        figures(torch)
        block(torch, 60 << 30)
        torch.cuda.empty_cache()
        sleeper.wake(weights.data_ptr())
        fill(weights.data_ptr(), MIB, word, 0)
        assert words_in(weights.data_ptr(), MIB) == {word}
    del weights, pool
    assert not sleeper.sizes
    assert not support.runtime().simulated_violations()


@pytest.mark.simulated
@pytest.mark.parametrize("before", [(), (COMMAND, "run", "--")], ids=["install", "run"])
def test_a_mempool_with_its_own_allocator_still_sleeps_and_wakes(before):
    code = """
        import millpond, test_memory_saver
        millpond.install("torch")
        test_memory_saver.sleep_and_wake()
        """
    python(code, before=before)
