"""Arithmetic that keeps subnormal numbers, even under `torch.set_flush_denormal(True)`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

from flashkernels._runtime.forks import end_openmp_threads

_P = ParamSpec("_P")
_R = TypeVar("_R")


def keeps_subnormals(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """For a function that reads users' floats, which a flushing processor would take for zeros."""

    @wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if torch.compiler.is_compiling() or not is_flushing():
            return function(*args, **kwargs)
        _set_flushing(False)
        try:
            return function(*args, **kwargs)
        finally:
            _set_flushing(True)

    return call


def is_flushing() -> bool:
    return sys.float_info.min / 2 == 0


@contextmanager
def flushing(flushes: bool) -> Iterator[None]:
    """For this thread alone, which may work for one whose setting is different."""
    before = is_flushing()
    torch.set_flush_denormal(flushes)
    try:
        yield
    finally:
        torch.set_flush_denormal(before)


def _set_flushing(flushes: bool) -> None:
    """Each thread has its own setting, which it took from the thread that started it."""
    torch.set_flush_denormal(flushes)
    end_openmp_threads()
