"""One pool of CUDA memory for PyTorch, CuPy and Numba."""

from __future__ import annotations

import os

from . import _libraries, _native
from ._host import HostStats, host_stats
from ._loans import Borrowed, lend
from ._native import Error
from ._regions import outside, pause, region, resume
from ._snapshot import Snapshot, snapshot
from ._stats import Stats
from ._tags import tag

__all__ = [
    "Borrowed",
    "Error",
    "HostStats",
    "Snapshot",
    "Stats",
    "host_stats",
    "install",
    "lend",
    "outside",
    "pause",
    "region",
    "reset_peaks",
    "resume",
    "snapshot",
    "stats",
    "tag",
    "trim",
]
__version__: str = _native.version


def install(*libraries: str, options: str = "") -> tuple[str, ...]:
    """Makes millpond the allocator of "torch", "cupy" and "numba", and returns those it set up.

    With no names, it takes those that are installed. Call it before they use the GPU.
    `options` is a string such as "limit=8GiB"; MILLPOND_CONF takes precedence over it.
    """
    _libraries.check_names(libraries)
    _native.check_options()
    # Nothing changes until all are known to be ready.
    ready = _libraries.prepare(libraries)
    if options:
        _native.configure(options)
    _native.have_neighbours()
    # In a capture NCCL registers a buffer or not by the pages under it, and ranks that differ hang.
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
    for library in ready.values():
        library.install()
    return tuple(ready)


def stats(device: int | None = None) -> Stats:
    """The counters of a device's pool, for all libraries together. By default, the current one."""
    return Stats(**_native.read_stats(_native.device_in_use() if device is None else device))


def reset_peaks(device: int | None = None) -> None:
    """Makes every peak in `stats(device)` what it is now."""
    _native.reset_peaks(_native.device_in_use() if device is None else device)


def trim(device: int | None = None, *, keep_bytes: int = 0) -> int:
    """Gives cached memory back to the driver, and returns how many device bytes that was.

    With no device, it trims every pool in use, each to at most `keep_bytes` held.
    """
    if keep_bytes < 0:
        raise ValueError(f"keep_bytes is {keep_bytes}, but cannot be negative")
    devices = _native.open_devices() if device is None else [device]
    return sum(_native.trim(each, keep_bytes) for each in devices)
