"""The three operations that have kernels, and the choice of back end.

Kernels move values as integer words, so one kernel serves every type of a size. Whatever the
lengths or offsets hold, they stay inside their buffers.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor

from flashkernels import _devices
from flashkernels.jagged import reference

_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Backend(Protocol):
    """Tensors are flat and contiguous. `table` is one that `upload` returned."""

    def upload(self, table: Tensor, like: Tensor) -> Tensor:
        """A small int64 table of the host's, where the kernels read it. Waits for nothing."""

    def key_offsets(
        self, lengths: Tensor, table: Tensor | None, keys: int, offsets: Tensor
    ) -> None:
        """`table` has the keys + 1 bounds of their rows, or is None if each has equally many."""

    def copy_segments(
        self, source: Tensor, target: Tensor, table: Tensor, unit: int, longest: int
    ) -> None:
        """`table` has a row of source start, target start and size, in `unit` words, for each."""

    def pad(
        self, values: Tensor, offsets: Tensor, dense: Tensor, unit: int, padding: int | None
    ) -> None:
        """Fill `dense`, (rows, words). With no padding, copy from it into `values` instead."""


def _backend(*tensors: Tensor) -> Backend | None:
    """None where plain torch must do."""
    if torch.compiler.is_compiling():
        return None
    for tensor in tensors:
        if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.itemsize not in _WORDS:
            return None
    device = tensors[0].device
    if _devices.uses_triton(device):
        return _module("gpu")
    return _module("cpu") if device.type == "cpu" else None


@cache
def _module(name: str) -> Backend:
    return cast(Backend, import_module(f"flashkernels.jagged.{name}"))


def _words(values: Tensor) -> Tensor:
    flat = values.resolve_conj().resolve_neg().contiguous().view(-1)
    return flat.view(_WORDS[flat.itemsize])


def _table(numbers: Any) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(numbers, np.int64))


def key_offsets(
    lengths: Tensor, bounds: Sequence[int], uniform: bool, dtype: torch.dtype
) -> Tensor:
    """Each key's offsets from 0, one key after another. `bounds` delimit the keys' lengths."""
    keys, backend = len(bounds) - 1, _backend(lengths)
    if backend is None or not lengths.numel():
        if uniform:
            return reference.offsets(lengths.reshape(keys, bounds[1]), dtype).flatten()
        own = (lengths[bounds[key] : bounds[key + 1]] for key in range(keys))
        return torch.cat([reference.offsets(part, dtype) for part in own])
    offsets = lengths.new_empty(bounds[-1] + keys, dtype=dtype)
    table = None if uniform else backend.upload(_table(bounds), lengths)
    backend.key_offsets(lengths.contiguous(), table, keys, offsets)
    return offsets


class Segments(NamedTuple):
    """Tensors that are cut alike, into consecutive segments that these bounds delimit."""

    tensors: Sequence[Tensor]
    bounds: Sequence[int]


def gather_segments(groups: Sequence[Segments], order: Sequence[int]) -> list[Tensor]:
    """Every tensor with its segments in this order. Both must be known to be in range."""
    tensors = [tensor for group in groups for tensor in group.tensors]
    backend = _backend(*tensors)
    if backend is None or not order or any(tensor.requires_grad for tensor in tensors):
        return [
            reference.gather_segments(tensor, differences(bounds), order)
            for own, bounds in groups
            for tensor in own
        ]

    edges, chosen = np.array([group.bounds for group in groups]), np.array(order)
    sizes = np.diff(edges)[:, chosen]
    ends = sizes.cumsum(1)
    tables = backend.upload(
        _table(np.stack([edges[:, chosen], ends - sizes, sizes], -1)), tensors[0]
    )
    results = []
    for group, table, total, longest in zip(
        groups, tables, ends[:, -1].tolist(), sizes.max(1).tolist(), strict=True
    ):
        for tensor in group.tensors:
            results.append(tensor.new_empty(total, *tensor.shape[1:]))
            if results[-1].numel():
                unit = math.prod(tensor.shape[1:])
                backend.copy_segments(_words(tensor), _words(results[-1]), table, unit, longest)
    return results


def differences(bounds: Sequence[int]) -> list[int]:
    return [bounds[i + 1] - bounds[i] for i in range(len(bounds) - 1)]


def padded(values: Tensor, offsets: Tensor, width: int, padding: float) -> Tensor:
    """`reference.padded`, with gradients of any order."""
    if _backend(values, offsets) is None or not (values.numel() and width and len(offsets) > 1):
        return reference.padded(values, offsets, width, padding)
    if values.requires_grad:
        return _Pad.apply(values, offsets, width, padding)
    return _Pad.forward(values, offsets, width, padding)


@lru_cache(maxsize=64)
def _padding_word(padding: str, dtype: torch.dtype) -> int:
    """Given as text, which tells -0.0 from 0.0 and finds NaN equal to itself."""
    number = int(padding) if padding.lstrip("-").isdigit() else float(padding)
    return int(_words(torch.full((), number, dtype=dtype, device="cpu")))


def _move(values: Tensor, offsets: Tensor, dense: Tensor, padding: int | None) -> None:
    backend, rows = cast(Backend, _backend(values)), _words(dense).view(len(dense), -1)
    backend.pad(_words(values), offsets.contiguous(), rows, math.prod(values.shape[1:]), padding)


class _Pad(torch.autograd.Function):
    @staticmethod
    def forward(values: Tensor, offsets: Tensor, width: int, padding: float) -> Tensor:
        dense = values.new_empty(len(offsets) - 1, width, *values.shape[1:])
        _move(values.detach(), offsets, dense, _padding_word(str(padding), values.dtype))
        return dense

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])
        ctx.count = len(inputs[0])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Unpad.apply(gradient, *ctx.saved_tensors, ctx.count), None, None, None


class _Unpad(torch.autograd.Function):
    """The transpose of `_Pad`: values that no row shows are zero."""

    @staticmethod
    def forward(dense: Tensor, offsets: Tensor, count: int) -> Tensor:
        values = dense.new_zeros(count, *dense.shape[2:])
        _move(values, offsets, dense.detach(), None)
        return values

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[1])
        ctx.width = inputs[0].shape[1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _Pad.apply(gradient, *ctx.saved_tensors, ctx.width, 0), None, None
