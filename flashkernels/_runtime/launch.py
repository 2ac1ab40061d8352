"""Triton launches with little work on the host.

An ordinary launch inspects every argument to choose a compiled variant, which takes several times
as long as a small kernel runs. Here no variant depends on a size or on an address, so the choice is
one dictionary look-up, and only a variant's first launch is an ordinary one.
"""

import inspect
from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any

import triton

from flashkernels._runtime.compile_notice import compiling
from flashkernels._runtime.triton_internals import DirectLaunch, direct_launch, tolerant_cache


class Launcher:
    """A Triton kernel whose parameters are pointers, then sizes, then constexprs."""

    def __init__(self, function: Any, sizes: list[str], unaligned: list[str]) -> None:
        parameters = inspect.signature(function).parameters.values()
        constexprs = [x.name for x in parameters if x.annotation is triton.language.constexpr]
        names = [x.name for x in parameters]
        pointers = [name for name in names if name not in sizes + constexprs]
        if names != pointers + sizes + constexprs:
            raise TypeError(f"{function.__name__} must take pointers, {sizes}, then constexprs")

        self.function = function
        self._jitted = triton.jit(
            function, do_not_specialize=sizes, do_not_specialize_on_alignment=unaligned
        )
        self._in_order = itemgetter(*names)
        self._first_size, self._first_constexpr = len(pointers), len(pointers) + len(sizes)
        self._variants: dict[Hashable, DirectLaunch | None] = {}

    def launch(
        self, grid: tuple[int, int], /, num_warps: int = 4, num_stages: int = 3, **arguments: Any
    ) -> None:
        """Launch on the current stream, with every argument by name.

        Pointers are tensors, of which all but the first may be None. The caller makes their device
        the current one, with `devices.on_device_of`.
        """
        values = self._in_order(arguments)
        tensors, scalars = values[: self._first_size], values[self._first_size :]
        device = tensors[0].get_device()
        key = (
            device, num_warps, num_stages, len(arguments), values[self._first_constexpr :],
            *[t if t is None else t.dtype for t in tensors],
            *[size >> 31 for size in values[self._first_size : self._first_constexpr]],
        )  # fmt: skip
        if variant := self._variants.get(key):
            variant(grid, device, (*[t if t is None else t.data_ptr() for t in tensors], *scalars))
        elif key in self._variants:  # this Triton allows no direct launch
            self._ordinary_launch(grid, num_warps, num_stages, arguments)
        else:
            with compiling(), tolerant_cache():
                compiled = self._ordinary_launch(grid, num_warps, num_stages, arguments)
            self._variants[key] = direct_launch(compiled)

    def _ordinary_launch(
        self, grid: tuple[int, int], num_warps: int, num_stages: int, arguments: dict[str, Any]
    ) -> Any:
        # The kernels' speed rests on fused multiply-adds, which not every release allows unasked.
        return self._jitted[grid](
            **arguments, num_warps=num_warps, num_stages=num_stages, enable_fp_fusion=True
        )


def kernel(sizes: str, unaligned: str = "") -> Callable[[Any], Launcher]:
    """In place of `triton.jit`. Name the sizes, and each pointer that is not a whole allocation.

    A size is an integer whose value compiles nothing, beyond the choice of 32 or 64 bits.
    """
    return lambda function: Launcher(function, sizes.split(), unaligned.split())
