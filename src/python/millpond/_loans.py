"""Lending blocks to other processes, and borrowing theirs."""

from __future__ import annotations

import importlib
import operator
import sys
import threading
from typing import Any

from . import _native
from ._native import Error


def _address_of(memory: Any) -> int:
    if hasattr(memory, "data_ptr"):  # A tensor that needs gradients has no array interface.
        return int(memory.data_ptr())
    if hasattr(memory, "__cuda_array_interface__"):
        return int(memory.__cuda_array_interface__["data"][0])
    if not hasattr(memory, "__index__"):
        raise TypeError(f"lend takes a CUDA array or an address, not {type(memory).__name__}")
    address = operator.index(memory)
    if not 0 <= address < 1 << 64:
        raise ValueError(f"{address} is no address")
    return address


def lend(memory: Any) -> bytes:
    """64 bytes with which another process of this user can borrow an array's block, with no copy.

    `memory` is a tensor, a CUDA array or an address, and starts where its block does. The handle
    is good until the block is freed. Lending waits for no work on the GPU.
    """
    address = _address_of(memory)
    lent = _native.lend(address, False)
    if lent is None:
        raise Error(
            f"cannot lend {address:#x}: it is not millpond's memory. The array is empty, on the "
            "host, borrowed, or from another allocator"
        )
    handle, offset = lent
    if offset != 0:
        raise Error(
            f"cannot lend {address:#x}: it is {offset} bytes into its block. Lend the array that "
            "it is a view of, or a copy"
        )
    return handle


class Borrowed:
    """A block that another process has lent, as a CUDA array of bytes on `device`.

    It stays mapped until it is closed, or else until it and the arrays made from it have gone.
    """

    def __init__(self, handle: bytes, device: int | None = None) -> None:
        self._device = _native.device_in_use() if device is None else device
        self._loan, self._address, self._size = _native.borrow(
            bytes(memoryview(handle)), self._device
        )

    @property
    def device(self) -> int:
        return self._device

    @property
    def size(self) -> int:
        return self._size

    @property
    def address(self) -> int:
        if self._loan is None:
            raise Error("the borrowed block has been given back")
        return self._address

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = (self.address, False)
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": data}

    def close(self) -> None:
        """Waits for the device and gives the block back. Use no array made from it afterwards."""
        self._loan = None

    def __enter__(self) -> Borrowed:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


# For the libraries that close by address. As with the driver, each open needs a close.
_opened: dict[int, list[Borrowed]] = {}
_opened_lock = threading.Lock()


def open_handle(handle: bytes, device: int) -> int:
    borrowed = Borrowed(handle, device)
    with _opened_lock:
        _opened.setdefault(borrowed.address, []).append(borrowed)
    return borrowed.address


def close_address(address: int) -> bool:
    """False if `open_handle` did not give it."""
    with _opened_lock:
        if address not in _opened:
            return False
        borrowed = _opened[address].pop()
        if not _opened[address]:
            del _opened[address]
    borrowed.close()
    return True


def prepare_child_for_cupy() -> None:
    """It imports CuPy into no child that lacks it."""
    if "cupy" in sys.modules:
        importlib.import_module("._cupy_loans", __package__)
