"""Finds the libraries that millpond can serve."""

from __future__ import annotations

import importlib
import importlib.util
import warnings
from collections.abc import Sequence
from typing import Protocol, cast

from ._native import Error

NAMES = ("torch", "cupy", "numba")


class NoCuda(Error):
    """The library is there, but in a form that does not use CUDA."""


class Library(Protocol):
    """What the modules _torch, _cupy and _numba are."""

    def prepare(self) -> None:
        """Raises unless install would work. Changes nothing."""

    def install(self) -> None: ...


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if name not in NAMES:
            hint = f"; options go in options={name!r}" if "=" in str(name) else ""
            raise ValueError(f"millpond serves 'torch', 'cupy' and 'numba', not {name!r}{hint}")


def load(name: str) -> Library:
    try:
        library = cast(Library, importlib.import_module(f"._{name}", __package__))
    except (ImportError, OSError) as error:
        raise NoCuda(f"cannot import {name}: {error}") from error
    library.prepare()
    return library


def prepare(names: Sequence[str]) -> dict[str, Library]:
    """Those named, or else all that are installed and use CUDA."""
    if names:
        return {name: load(name) for name in names}
    ready = {}
    for name in filter(importlib.util.find_spec, NAMES):
        try:
            ready[name] = load(name)
        except NoCuda as error:
            if error.__cause__ is not None:
                warnings.warn(f"millpond {error}", stacklevel=3)
    if not ready:
        warnings.warn("millpond found no PyTorch, CuPy or Numba that uses CUDA", stacklevel=3)
    return ready
