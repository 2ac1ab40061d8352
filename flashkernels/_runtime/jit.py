"""Numba kernels whose cache on disk is safe to share between processes.

Numba numbers a function's cached variants in the order in which it meets them. Two processes that
compile different variants at once can take the same number, after which one signature loads the
other's code. Here each variant is a function of its own, and so has its own files. Its name also
covers the package's source, since Numba sees no change to a constant or a helper in another file.
"""

import hashlib
from collections.abc import Callable, Hashable
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite.binding import get_host_cpu_name

# In place of `numba.njit`, for what a kernel calls. It is cached as a part of that kernel.
subroutine = partial(numba.njit, error_model="numpy", _nrt=False)


def cached_kernel(allocates: bool = False) -> Callable[[Any], Callable[..., Any]]:
    """In place of `numba.njit`, for a kernel that Python calls. It releases the GIL.

    Unless it `allocates`, it counts no references, which costs an atomic operation a view.
    """

    def decorate(function: Any) -> Callable[..., Any]:
        variants: dict[Hashable, Callable[..., Any]] = {}

        def call(*arguments: Any) -> Any:
            key = tuple(map(_kind, arguments))
            if key not in variants:
                jit = subroutine(nogil=True, cache=True, _nrt=allocates)
                variants.setdefault(key, jit(_renamed(function, arguments)))
            return variants[key](*arguments)

        return call

    return decorate


def _kind(argument: Any) -> Any:
    """What decides an argument's Numba type, found much faster than the type."""
    if isinstance(argument, np.ndarray):
        flags = argument.flags
        return argument.dtype, argument.ndim, flags.c_contiguous, flags.writeable
    return tuple(map(_kind, argument)) if isinstance(argument, tuple) else type(argument)


@cache
def _sources() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def _renamed(function: Any, arguments: tuple[Any, ...]) -> Any:
    variant = f"{_sources()} {get_host_cpu_name()} {[numba.typeof(x).name for x in arguments]}"
    twin = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    twin.__qualname__ += "_" + hashlib.sha256(variant.encode()).hexdigest()[:12]
    return twin
