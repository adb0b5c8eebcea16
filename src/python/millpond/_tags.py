"""Tags, in plain code and in code that torch.compile traces."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
import warnings
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from . import _native

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_has_warned = False


def _warn_once() -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warnings.warn(
            "millpond.tag has no effect inside code that torch.compile compiles, since the "
            "compiler chooses when to allocate. Put the tag around the call of the compiled code",
            stacklevel=1,
        )


# PyTorch runs a function with this mark while it traces, and leaves it out of the graph.
# torch.compiler.assume_constant_result sets it too, but would import the compiler.
vars(_warn_once)["_dynamo_marked_constant"] = True


def _is_traced() -> bool:
    ask = getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", None)
    if ask is None or not ask():
        return False
    _warn_once()
    return True


def runs_later(function: object) -> bool:
    """Whether a call only makes a generator or a coroutine, so that a decorator misses its body."""
    kinds = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    return any(is_kind(function) for is_kind in kinds)


class Tag:
    """A context manager, and a decorator."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._outer: list[int] = []

    def __enter__(self) -> None:
        if not _is_traced():
            self._outer.append(_swap(self._name))

    def __exit__(self, *_: object) -> None:
        if self._outer:
            _swap(self._outer.pop())

    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        if _is_traced():
            return function
        if runs_later(function):
            warnings.warn(
                "millpond.tag has no effect as the decorator of a generator or a coroutine. "
                "Use `with` inside it",
                stacklevel=2,
            )

        def tagged(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            with tag(self._name):
                return function(*arguments, **keywords)

        # The compiler allows one code object only a few compilations, so each wrapper has its own.
        tagged.__code__ = tagged.__code__.replace()
        return functools.wraps(function)(tagged)


def _swap(to: str | int) -> int:
    return _native.swap_tag(to, threading.current_thread() is threading.main_thread())


def tag(name: str) -> Tag:
    """Names what this thread allocates, in logs and out-of-memory errors.

    PyTorch's backward passes take the main thread's tag. It also works as a decorator.
    """
    if not isinstance(name, str):
        raise TypeError(f"a tag's name is a str, not {type(name).__name__}")
    if _is_traced():
        # The compiler can break a graph inside this one, and inside none of ours.
        return contextlib.nullcontext()  # type: ignore[return-value]
    return Tag(name)
