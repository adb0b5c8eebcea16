"""Makes millpond CuPy's allocator."""

from __future__ import annotations

import gc

import cupy
from cupy.cuda import MemoryPointer, Stream, UnownedMemory, get_current_stream
from cupy.cuda.memory import OutOfMemoryError
from cupy.cuda.runtime import getDevice

from . import _native
from ._libraries import NoCuda

# Handles up to this one are the default streams.
PER_THREAD_STREAM = 2


def _take(size: int, device: int) -> _native.Memory:
    stream = get_current_stream(device)
    handle = stream.ptr
    # A Stream can be kept alive, and so attached. Any other handle may be gone at any time.
    keep = handle > PER_THREAD_STREAM and isinstance(stream, Stream)
    return _native.allocate(size, device, handle, stream if keep else None)


def _take_after_collecting(size: int, device: int) -> _native.Memory:
    """Programs count on CuPy's own pool to do this."""
    gc.collect()
    try:
        return _take(size, device)
    except _native.OutOfMemory as cause:
        error = OutOfMemoryError(size, _native.read_stats(device)["live_bytes"])
        error.args = (f"{error} millpond: {cause}",)
        raise error from None


def allocate(size: int) -> MemoryPointer:
    device = getDevice()
    try:
        memory = _take(size, device)
    except _native.OutOfMemory:
        memory = _take_after_collecting(size, device)
    return MemoryPointer(UnownedMemory(memory.address, size, memory, device), 0)


def prepare() -> None:
    if cupy.cuda.runtime.is_hip:
        raise NoCuda("this CuPy is for ROCm")


def install() -> None:
    cupy.cuda.set_allocator(allocate)
