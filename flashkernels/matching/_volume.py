"""Signals of any leading shape and layout, read a chunk at a time with no copy of the whole."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashkernels._runtime.arrays import Array
from flashkernels._runtime.devices import CPU
from flashkernels.matching._inputs import Numbers, as_tensor, exact_dtype, numbers


class Chunk(NamedTuple):
    """Consecutive signals, of which `rows` are to be matched: all, or those inside the mask."""

    span: slice
    rows: slice | Tensor


class Volume:
    """Checked signals (..., t) and their mask.

    Rows count through the leading axes in the order in which they lie in memory, so that a chunk
    is read from few pages whatever the layout.
    """

    def __init__(self, signals: Array, mask: Array | None, length: int) -> None:
        values = numbers("signals", signals)
        if values.ndim == 0 or values.shape[-1] != length:
            raise ValueError(
                f"signals must have shape (..., {length}), as the atoms have {length} entries, "
                f"not {tuple(values.shape)}"
            )
        strides = _strides(values)[:-1]
        self._order = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
        self._values = _permuted(values, [*self._order, -1])
        self._shape = tuple(self._values.shape[:-1])
        self.count = math.prod(self._shape)
        self.dtype = exact_dtype(values)
        self.device = values.device if isinstance(values, Tensor) else CPU
        self._mask = None if mask is None else self._checked_mask(mask, tuple(values.shape[:-1]))
        self._flat = _flat_view(self._values)

    @property
    def is_masked(self) -> bool:
        return self._mask is not None

    def is_ready(self, dtype: torch.dtype) -> bool:
        """Whether a chunk is a view, at no cost in memory."""
        flat = self._flat
        if self.is_masked or not isinstance(flat, Tensor):
            return False
        return (
            flat.dtype == dtype and flat.is_contiguous() and not (flat.is_conj() or flat.is_neg())
        )

    def chunks(self, size: int) -> Iterator[Chunk]:
        for start in range(0, self.count, size):
            span = slice(start, min(start + size, self.count))
            yield Chunk(
                span, span if self._mask is None else self._mask[span].nonzero()[:, 0] + start
            )

    def read(self, rows: slice | Tensor, dtype: torch.dtype, pinned: bool) -> Tensor:
        """These signals, contiguous, on the volume's device."""
        index: tuple[Any, ...]
        if self._flat is not None:
            source, index = self._flat, (rows,)
        else:
            if isinstance(rows, slice):
                rows = torch.arange(rows.start, rows.stop, device=self.device)
            source, index = self._values, torch.unravel_index(rows, self._shape)
        if not isinstance(source, Tensor):
            index = tuple(axis.numpy() if isinstance(axis, Tensor) else axis for axis in index)
        return as_tensor(source[index], dtype, pinned)

    def shaped(self, field: Tensor) -> Tensor:
        """A view of a field, which has a row for each signal, with the signals' leading axes."""
        leading = range(len(self._order))
        return field.view(*self._shape, *field.shape[1:]).movedim(
            tuple(leading), tuple(self._order)
        )

    def _checked_mask(self, mask: Array, shape: tuple[int, ...]) -> Tensor:
        values = numbers("mask", mask)
        if tuple(values.shape) != shape:
            raise ValueError(
                f"mask must have the signals' leading shape, {shape}, not {tuple(values.shape)}"
            )
        values = _permuted(values, self._order)
        inside = values == 1
        if values.dtype not in (bool, torch.bool) and not (inside == (values != 0)).all():
            raise ValueError("mask must hold only True and False, or 1 and 0")
        return torch.as_tensor(inside, device=self.device).flatten()


def _strides(values: Numbers) -> tuple[int, ...]:
    return values.stride() if isinstance(values, Tensor) else values.strides


def _permuted(values: Numbers, axes: list[int]) -> Numbers:
    return values.permute(axes) if isinstance(values, Tensor) else values.transpose(axes)


def _flat_view(values: Numbers) -> Numbers | None:
    """The signals as (count, t), unless that would copy them."""
    axes = [axis for axis in zip(values.shape[:-1], _strides(values), strict=False) if axis[0] != 1]
    if any(outer != size * inner for (_, outer), (size, inner) in pairwise(axes)):
        return None
    return values.reshape(-1, values.shape[-1])
