"""The three operations that have kernels, and the choice of back end.

Kernels move values as integer words, so one kernel serves every type of a size. Whatever the
lengths or offsets hold, they stay inside their buffers.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from flashkernels._runtime.devices import back_end, has_back_end
from flashkernels._runtime.torch_internals import is_transformed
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
    """None where plain torch must do: nothing that traces or transforms can see into a kernel."""
    if torch.compiler.is_compiling() or is_transformed():
        return None
    for tensor in tensors:
        if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.itemsize not in _WORDS:
            return None
    device = tensors[0].device
    return back_end("jagged", device) if has_back_end(device) else None


def _words(values: Tensor) -> Tensor:
    if values.is_conj() or values.is_neg():
        values = values.resolve_conj().resolve_neg()
    flat, word = values.contiguous().flatten(), _WORDS[values.itemsize]
    return flat if flat.dtype == word else flat.view(word)


def _table(numbers: Any) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(numbers, np.int64))


def key_offsets(lengths: Tensor, strides: list[int], is_fixed: bool, dtype: torch.dtype) -> Tensor:
    """Each key's offsets from 0, one key after another. `strides` are the keys' numbers of rows."""
    keys, backend = len(strides), _backend(lengths)
    if backend is None or not lengths.numel():
        if is_fixed:
            return reference.offsets(lengths.reshape(keys, strides[0]), dtype).flatten()
        return torch.cat([reference.offsets(part, dtype) for part in lengths.split(strides)])
    bounds = [0, keys * strides[0]] if is_fixed else [0, *accumulate(strides)]
    _require_size(lengths, bounds[-1])
    offsets = lengths.new_empty(bounds[-1] + keys, dtype=dtype)
    table = None if is_fixed else backend.upload(_table(bounds), lengths)
    backend.key_offsets(lengths.contiguous(), table, keys, offsets)
    return offsets


class Segments(NamedTuple):
    """Tensors that are cut alike, into consecutive segments of these sizes."""

    tensors: Sequence[Tensor]
    sizes: list[int]


def gather_segments(groups: Sequence[Segments], order: list[int]) -> list[Tensor]:
    """Every tensor with its segments in this order. All groups have equally many."""
    tensors = [tensor for group in groups for tensor in group.tensors]
    backend = _backend(*tensors)
    if backend is None or not order or any(tensor.requires_grad for tensor in tensors):
        return [reference.gather_segments(x, sizes, order) for own, sizes in groups for x in own]

    sizes, chosen = np.array([group.sizes for group in groups], np.int64), np.array(order)
    if sizes.min() < 0:
        raise ValueError(f"a key's lengths add up to {sizes.min()}")
    taken = sizes[:, chosen]
    ends = taken.cumsum(1)
    table = np.stack([sizes.cumsum(1)[:, chosen] - taken, ends - taken, taken], -1)
    tables = backend.upload(_table(table), tensors[0]).unbind()
    results = []
    for group, own, total, longest in zip(
        groups, tables, ends[:, -1].tolist(), taken.max(1).tolist(), strict=True
    ):
        for tensor in group.tensors:
            _require_size(tensor, sum(group.sizes))
            tail = tensor.shape[1:]
            results.append(tensor.new_empty(total, *tail))
            if total and (unit := math.prod(tail)):
                backend.copy_segments(_words(tensor), _words(results[-1]), own, unit, longest)
    return results


def _require_size(tensor: Tensor, size: int) -> None:
    """The kernels trust the host's sizes, so these are checked at every launch."""
    if tensor.shape[0] != size:
        raise ValueError(
            f"the keys' sizes add up to {size}, but a tensor has {tensor.shape[0]} rows"
        )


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
    backend: Backend = back_end("jagged", values.device)
    rows = _words(dense).view(len(dense), -1)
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
