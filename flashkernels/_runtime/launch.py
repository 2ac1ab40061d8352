"""Triton launches, and small replies from them, with little work on the host.

An ordinary launch inspects every argument to choose a compiled variant, which takes several times
as long as a small kernel runs. Here no variant depends on a size or on an address, so the choice is
one dictionary look-up.
"""

import threading
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import torch
import triton

# The releases whose `CompiledKernel.run` is known to take the arguments below.
_DIRECT = triton.__version__.split(".")[:2] in (["3", "6"], ["3", "7"])


class Kernel:
    """A Triton kernel whose parameters are pointers, then sizes, then constexprs.

    The caller makes the tensors' device the current one.
    """

    def __init__(self, function: Any) -> None:
        self._function = function
        self._variants: dict[Hashable, Any] = {}

    def launch(
        self,
        grid: tuple[int, int],
        tensors: tuple[Any, ...],
        sizes: tuple[int, ...],
        constants: tuple[Hashable, ...],
        warps: int = 4,
        stages: int = 3,
    ) -> None:
        """Launch on the current stream. Tensors after the first may be None."""
        device = tensors[0].get_device()
        types = [t if t is None else t.dtype for t in tensors]
        key = (device, warps, stages, constants, *types, *[size >> 31 for size in sizes])
        variant = self._variants.get(key) if _DIRECT else None
        if variant is None:
            self._variants[key] = self._function[grid](
                *tensors, *sizes, *constants, num_warps=warps, num_stages=stages
            )
            return
        stream = triton.runtime.driver.active.get_current_stream(device)
        pointers = [t if t is None else t.data_ptr() for t in tensors]
        variant.run(
            *grid, 1, stream, variant.function, variant.packed_metadata, None, None, None,
            *pointers, *sizes, *constants,
        )  # fmt: skip


def kernel(sizes: str, unaligned: str = "") -> Callable[[Any], Kernel]:
    """In place of `triton.jit`. Name the sizes, and each pointer that is not a whole allocation."""
    jit = triton.jit(
        do_not_specialize=sizes.split(), do_not_specialize_on_alignment=unaligned.split()
    )
    return lambda function: Kernel(jit(function))


class Mailbox:
    """Host memory that a kernel writes directly. Unlike a copy, it waits for no later kernel."""

    def __init__(self, size: int, on_gpu: bool) -> None:
        self.tensor = torch.zeros(size, dtype=torch.float32, device="cpu", pin_memory=on_gpu)
        self._values = self.tensor.numpy()
        self._written = torch.Event("cuda") if on_gpu else None  # or else in Triton's interpreter

    def post(self) -> None:
        """Call this right after launching the kernel that writes."""
        if self._written is not None:
            self._written.record()

    def collect(self, count: int) -> list[float]:
        if self._written is not None:
            self._written.synchronize()
        return self._values[:count].tolist()


def mailbox(device: int, size: int) -> Mailbox:
    """This thread's mailbox for at least `size` floats. Collect from it before the next use."""
    return _mailbox(threading.get_ident(), device, size.bit_length())


@lru_cache(maxsize=64)
def _mailbox(thread: int, device: int, log2_size: int) -> Mailbox:
    return Mailbox(1 << log2_size, device >= 0)
