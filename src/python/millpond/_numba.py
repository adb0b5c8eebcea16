"""Makes millpond Numba's memory manager."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator
from typing import Any

from numba import config, cuda
from numba.cuda.cudadrv import driver

from . import _native
from ._libraries import NoCuda
from ._native import Error

OUT_OF_MEMORY = 2


@functools.cache
def _manager() -> type:
    """Made late, since Numba's simulator has no such classes to build on."""
    from . import _numba_loans

    class Manager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
        interface_version = 1

        def __init__(self, *arguments: Any, **keywords: Any) -> None:
            super().__init__(*arguments, **keywords)
            self._live: set[_native.Memory] = set()
            self._deferring = 0

        def initialize(self) -> None:
            """The pool opens at the first allocation."""

        def memalloc(self, size: int) -> Any:
            try:
                memory = _native.allocate_for_any_stream(size, self._device, not self._deferring)
            except _native.OutOfMemory as error:
                raise driver.CudaAPIError(OUT_OF_MEMORY, f"millpond: {error}") from None
            self._live.add(memory)
            return cuda.MemoryPointer(
                weakref.proxy(self.context),
                ctypes.c_void_p(memory.address),
                size,
                finalizer=functools.partial(self._free, memory),
            )

        def get_memory_info(self) -> Any:
            return cuda.MemoryInfo(*_native.memory_info(self._device))

        def get_ipc_handle(self, memory: Any) -> Any:
            return _numba_loans.lend(self.context, memory) or super().get_ipc_handle(memory)

        def reset(self) -> None:
            super().reset()
            for memory in list(self._live):
                self._free(memory)
            # Programs call cuda.close() to give the card back.
            if self._device in _native.open_devices():
                _native.release_cached(self._device)

        @contextlib.contextmanager
        def defer_cleanup(self) -> Iterator[None]:
            self._deferring += 1
            try:
                with super().defer_cleanup():
                    yield
            finally:
                self._deferring -= 1

        @property
        def _device(self) -> int:
            return int(self.context.device.id)

        def _free(self, memory: _native.Memory) -> None:
            """A finalizer may come after reset, and then does nothing."""
            self._live.discard(memory)
            memory.free()

    return Manager


def prepare() -> None:
    if config.ENABLE_CUDASIM:
        raise NoCuda("Numba is set to use its simulator")
    # Asking for the list of devices would start the driver.
    for device in vars(driver.driver).get("devices", {}).values():
        context = device.primary_context
        if context is not None and not isinstance(context.memory_manager, _manager()):
            raise Error(
                "it is too late to install: Numba has already made its context. Call "
                "millpond.install() before the first use of the GPU, or start the program with "
                "`millpond run`"
            )


def install() -> None:
    cuda.set_memory_manager(_manager())
