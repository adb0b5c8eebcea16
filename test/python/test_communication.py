"""Communication libraries on pooled memory: UCX itself, and the calls that NCCL makes."""

import importlib.util
import json
import os
import re
import sys
from pathlib import Path

import pytest
import support
from support import HERE, python, run, under_millpond_run


@pytest.fixture(scope="module")
def ucx(tmp_path_factory):
    """Runs ucx_transfers.py over shared memory and CUDA's IPC, and gives what it prints."""
    installed = importlib.util.find_spec("libucx")
    root = Path(installed.origin).parent if installed else support.SOURCE / ".deps/ucx/libucx"
    if not root.exists():
        pytest.skip("no libucx, from PyPI's libucx-cu13")
    folder = tmp_path_factory.mktemp("ucx")
    compiler = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-o"]
    link = folder / "link.so"
    source = HERE / "programs/ucx_link.c"
    run(*compiler, link, source, f"-I{root}/include", f"-L{root}/lib", "-lucp")
    paths = [root / "lib", folder, *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    if support.is_simulated():
        # UCX links this, and does without its functions.
        run(*compiler, folder / "libnvidia-ml.so.1", "-xc", os.devnull)

    def transfer(blocks, before=(), **variables):
        done = run(
            *before,
            *(sys.executable, HERE / "programs/ucx_transfers.py", link, blocks),
            LD_LIBRARY_PATH=os.pathsep.join(map(str, paths)),
            UCX_TLS="self,posix,cuda_copy,cuda_ipc",
            UCX_RNDV_THRESH="64k",
            UCX_LOG_FILE="stderr",
            UCX_HANDLE_ERRORS="bt",
            **variables,
        )
        # UCX empties its cache of mappings at exit, when the driver has shut down (status 4).
        too_late = r"cuDevicePrimaryCtxGetState.* code 4$"
        assert not re.search(f"UCX  ERROR (?!{too_late})", done.stderr, re.M), done.stderr
        return json.loads(done.stdout)

    return transfer


@pytest.mark.parametrize("caches", ["y", "n"])
@pytest.mark.parametrize("blocks", ["driver", "pool", "both"])
def test_ucx_borrows_the_right_bytes_and_keeps_no_freed_block(ucx, card, blocks, caches):
    outcome = ucx(blocks, under_millpond_run(), UCX_CUDA_IPC_CACHE=caches, **card)
    assert outcome["held"] == 0
    assert outcome["lent"] or caches == "n"
    assert outcome["saw_each_block"] or blocks != "driver"


@pytest.mark.parametrize("backing", ["direct", "mempool"])
def test_ucx_hears_of_memory_that_goes_back_to_the_driver(ucx, card, backing):
    conf = f"backing={backing}"
    assert ucx("pool", under_millpond_run(), MILLPOND_CONF=conf, **card)["held"] == 0


def test_ucx_moves_the_right_bytes_with_no_preload(ucx, card):
    assert ucx("pool", **card)["held"] == 0


def nccl_calls(*arguments, before=(), **variables):
    program = HERE / "programs/nccl_calls.py"
    return run(*before, sys.executable, program, *arguments, **variables).stdout


@pytest.mark.simulated
def test_nccl_finds_in_any_block_what_it_does_in_the_drivers_memory_so_ranks_agree():
    expected = nccl_calls("register")
    assert expected.count("\n") == 1
    assert nccl_calls("register", "with-pool", before=under_millpond_run()) == expected


def test_nccl_without_cumem_reaches_a_buffer_on_another_ranks_device(card):
    support.enter_context()
    if not support.is_simulated() and support.make("cuDeviceGetCount") < 2:
        pytest.skip("one GPU")
    if support.is_simulated() and not support.RUNTIME.exists():
        pytest.skip("built without the CUDA runtime")
    assert nccl_calls("connect", before=under_millpond_run(), **card) == "0\n"


def test_install_turns_off_what_nccl_registers_by_itself_unless_asked():
    code = "import millpond, os; millpond.install('cupy'); print(os.environ['NCCL_GRAPH_REGISTER'])"
    paths = f"{support.STAND_INS}:{support.PACKAGES}"
    assert python(code, PYTHONPATH=paths).stdout == "0\n"
    assert python(code, PYTHONPATH=paths, NCCL_GRAPH_REGISTER=1).stdout == "1\n"
