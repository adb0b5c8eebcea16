"""Where things are, and the driver calls that the tests share, real or simulated."""

import contextlib
import ctypes
import functools
import gc
import importlib.util
import os
import re
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCE = HERE.parent.parent
BUILD = Path(os.environ.get("MILLPOND_TEST_BUILD", SOURCE / "build")).resolve()
STAND_INS = HERE / "stand_ins"
COMMAND = BUILD / "src/cli/millpond"
PACKAGES = BUILD / "src/python"
SIMULATOR = BUILD / "src/sim/libcuda.so.1"
RUNTIME = BUILD / "test/python/libsimulated_runtime.so"

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def has(module):
    return importlib.util.find_spec(module) is not None


def is_simulated():
    return os.environ["MILLPOND_TEST_DRIVER"] == "sim"


@functools.cache
def runtime():
    """Loaded before PyTorch, it stands in for the CUDA runtime."""
    library = ctypes.CDLL(str(RUNTIME), ctypes.RTLD_GLOBAL)
    library.simulated_violations.restype = ctypes.c_char_p
    return library


@functools.cache
def driver():
    """The library opens the driver by the name that the simulated one has too."""
    return ctypes.CDLL(str(SIMULATOR) if is_simulated() else "libcuda.so.1")


def prepare():
    driver()
    if is_simulated() and RUNTIME.exists():
        runtime()


def call(name, *arguments):
    words = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    status = getattr(driver(), name)(*words)
    assert status == 0, f"{name} gave {status}"


def make(name, *arguments):
    """For the calls that write a handle to their first argument."""
    handle = ctypes.c_uint64()
    call(name, ctypes.byref(handle), *arguments)
    return handle.value


def enter_context(device=0):
    call("cuInit", 0)
    call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", device))


def memory_info():
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return free.value, total.value


def assert_freed(size, free_before):
    """A real driver may take a little of the card meanwhile, for a stream or its page tables."""
    assert memory_info()[0] - free_before >= size - (0 if is_simulated() else 4 * MIB)


def new_stream():
    return make("cuStreamCreate", 1)


def fill(address, size, word, stream):
    call("cuMemsetD32Async", address, word, size // 4, stream)


def copy(to, source, size, stream):
    call("cuMemcpyDtoDAsync_v2", to, source, size, stream)


def words_in(address, size):
    """The different words there, once the device is idle."""
    call("cuCtxSynchronize")
    host = ctypes.create_string_buffer(size)
    call("cuMemcpyDtoH_v2", host, address, size)
    raw = host.raw
    return {int.from_bytes(raw[:4], "little")} if raw == raw[:4] * (size // 4) else {"several"}


@functools.cache
def gate_kernel():
    text = re.search(r'R"\((.*)\)"', (HERE.parent / "support/gate_kernel.hpp").read_text(), re.S)
    module = make("cuModuleLoadData", text[1].encode())
    return make("cuModuleGetFunction", module, b"wait_at_gate"), make("cuMemHostAlloc", 4, 2)


@contextlib.contextmanager
def gate(stream):
    """Holds the stream until the end of the block, or until the function given is called."""
    kernel, address = gate_kernel()
    flag = ctypes.c_uint32.from_address(address)
    flag.value = 0
    argument = ctypes.c_uint64(address)
    arguments = (ctypes.c_void_p * 1)(ctypes.addressof(argument))
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, 0)
    try:
        yield functools.partial(setattr, flag, "value", 1)
    finally:
        flag.value = 1
        call("cuCtxSynchronize")


class GreenContext:
    """Sixteen multiprocessors of device 0. Entering and leaving it orders no streams."""

    def __init__(self):
        gate_kernel()  # Loaded in the primary context, so that it outlives this one.
        whole, part = (ctypes.create_string_buffer(1024) for _ in range(2))
        call("cuDeviceGetDevResource", 0, whole, 1)
        call("cuDevSmResourceSplitByCount", part, ctypes.byref(ctypes.c_uint(1)), whole, 0, 0, 16)
        self.handle = make("cuGreenCtxCreate", make("cuDevResourceGenerateDesc", part, 1), 0, 1)
        self.context = make("cuCtxFromGreenCtx", self.handle)
        # The driver may wait for the device at a context's first fill or copy, so not at a gate.
        scratch = make("cuMemAlloc_v2", 2 * MIB)
        for context in (contextlib.nullcontext(), self):
            with context:
                fill(scratch, MIB, 0, 0)
                copy(scratch + MIB, scratch, MIB, 0)
                call("cuStreamSynchronize", 0)
        call("cuMemFree_v2", scratch)

    def __enter__(self):
        call("cuCtxPushCurrent_v2", self.context)

    def __exit__(self, *_):
        assert make("cuCtxPopCurrent_v2") == self.context

    def destroy(self):
        if self.handle is not None:
            call("cuGreenCtxDestroy", self.handle)
        self.handle = None


def host_growth(action, times):
    """The host bytes that `action` keeps at each call. A table that grows once does not count."""
    readings = []
    for _ in range(3):
        for _ in range(times):
            action()
        gc.collect()
        readings.append(host_bytes())
    return min(readings[1] - readings[0], readings[2] - readings[1]) / times


def host_bytes():
    """What malloc has handed out and not got back."""

    class Info(ctypes.Structure):
        _fields_ = (("words", ctypes.c_size_t * 10),)

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Info
    words = mallinfo2().words
    return words[4] + words[7]  # hblkhd and uordblks


def eventually(condition):
    end = time.monotonic() + 5
    while not condition() and time.monotonic() < end:
        time.sleep(0.01)
    return condition()


def run(*command, check=True, cwd=None, **variables):
    # Our own path may be where pytest is, which some programs use.
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    paths = [variables.pop("PYTHONPATH", PACKAGES), HERE, *inherited]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    environment |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        list(map(str, command)), env=environment, cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def python(code, *, before=(), **options):
    """Runs `code` in a new process, on the same driver."""
    code = "import support; support.prepare()\n" + textwrap.dedent(code)
    return run(*before, sys.executable, "-c", code, **options)


def under_millpond_run():
    return [COMMAND, "run", *["--device", "sim"] * is_simulated(), "--"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
