"""Regions: memory that can be put aside while its addresses stay."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from . import _native
from ._native import Error
from ._tags import runs_later

Function = TypeVar("Function", bound=Callable[..., Any])


def _started_torch() -> Any:
    """None unless the program has imported PyTorch, and that has started CUDA."""
    torch = sys.modules.get("torch")
    return torch if hasattr(torch, "cuda") and torch and torch.cuda.is_initialized() else None


class _BackwardPasses(threading.local):
    """Autograd's threads are in no region, so a thread that is inside one does their work."""

    def __init__(self) -> None:
        self.stays: set[object] = set()
        self._has_taken_over = False

    def update(self) -> None:
        autograd = getattr(sys.modules.get("torch"), "autograd", None)
        if autograd is None:
            return
        if self.stays and autograd.is_multithreading_enabled():
            self._has_taken_over = True
            autograd.set_multithreading_enabled(False)
        elif self._has_taken_over and not self.stays:
            self._has_taken_over = False
            autograd.set_multithreading_enabled(True)


_backward_passes = _BackwardPasses()


@contextlib.contextmanager
def stay_in(name: str | None, keep: bool | None, *, with_backward: bool) -> Iterator[object]:
    """Generators and tasks may end their stays in any order, and on another thread."""
    stays = _backward_passes.stays
    stay = _native.begin_stay(name, keep)
    try:
        if with_backward:
            stays.add(stay)
            _backward_passes.update()
        yield stay
    finally:
        _native.end_stay(stay)
        stays.discard(stay)
        _backward_passes.update()


def pause_all(names: list[str] | None, keep: bool | None) -> None:
    # The library cannot see a capture on an external stream that has allocated nothing.
    if (torch := _started_torch()) and torch.cuda.is_current_stream_capturing():
        raise Error("cannot pause: a graph is being captured")
    _native.pause(names, keep)


def _checked_name(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a region's name is a str, not {type(name).__name__}")
    return name


def _checked_keep(keep: bool | None) -> bool | None:
    if keep not in (None, True, False):
        raise TypeError(f"keep is True, False or None, not {keep!r}")
    return None if keep is None else bool(keep)


@contextlib.contextmanager
def _inside(name: str, keep: bool | None) -> Iterator[None]:
    with stay_in(name, keep, with_backward=True):
        yield
    if (torch := _started_torch()) and torch.cuda.get_allocator_backend() != "millpond":
        warnings.warn(
            "PyTorch has its own allocator, so regions do not hold its tensors as they should. "
            "Call millpond.install() before the first use of the GPU",
            stacklevel=4,
        )


class Stays(contextlib.ContextDecorator):
    """A context manager and a decorator, which any threads may use any number of times."""

    def __init__(self, make: Callable[[], contextlib.AbstractContextManager[object]]) -> None:
        self._make = make
        self._open: list[tuple[int, contextlib.AbstractContextManager[object]]] = []

    def __enter__(self) -> None:
        stay = self._make()
        stay.__enter__()
        self._open.append((threading.get_ident(), stay))

    def __exit__(self, *error: Any) -> None:
        # A generator may be closed on a thread that has no stay of its own.
        everyones = self._open.copy()
        entry = ([each for each in everyones if each[0] == threading.get_ident()] or everyones)[-1]
        self._open.remove(entry)
        entry[1].__exit__(*error)

    def __call__(self, function: Function) -> Function:
        if runs_later(function):
            raise TypeError("this cannot decorate a generator or a coroutine. Use `with` inside it")
        return super().__call__(function)


def region(name: str, *, keep: bool | None = None) -> Stays:
    """What this thread allocates inside, backward passes included, is paused under this name.

    A pause keeps the contents, unless the region was first entered with `keep=False` and never
    with `keep=True`. It also works as a decorator.
    """
    return Stays(functools.partial(_inside, _checked_name(name), _checked_keep(keep)))


def outside() -> Stays:
    """What this thread allocates meanwhile is in no region, unless it enters another."""
    return Stays(functools.partial(stay_in, None, None, with_backward=False))


def pause(name: str | None = None, keep: bool | None = None) -> None:
    """Waits for the device, and gives the region's memory back to it. With no name, all regions'.

    Nothing may touch it until the resume. `keep` overrides the region's own choice, this once.
    If it raises, nothing has changed.
    """
    pause_all(None if name is None else [_checked_name(name)], _checked_keep(keep))


def resume(name: str | None = None) -> None:
    """Puts memory at the same addresses again. If it raises, nothing has changed."""
    _native.resume(None if name is None else [_checked_name(name)])
