"""Rows of different lengths."""

from __future__ import annotations  # so that help() shows the types by their short names

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor

from flashkernels._runtime.devices import Device, require_memory
from flashkernels._runtime.options import whole_number
from flashkernels.jagged import _ops
from flashkernels.jagged._rows import Rows, register, require_beside

__all__ = ["JaggedTensor"]


class JaggedTensor(Rows):
    """Rows of different lengths, with TorchRec's names, arguments and results.

    Args:
        values: All rows' values, one row after another, (count, ...).
        weights: A weight for each value.
        lengths: Each row's length.
        offsets: 0, then where each row ends. Give either, or both.
    """

    def __init__(
        self,
        values: Tensor,
        weights: Tensor | None = None,
        lengths: Tensor | None = None,
        offsets: Tensor | None = None,
    ) -> None:
        super().__init__(values, weights, lengths, offsets)

    @staticmethod
    def empty(
        is_weighted: bool = False,
        device: Device | None = None,
        values_dtype: torch.dtype | None = None,
        weights_dtype: torch.dtype | None = None,
        lengths_dtype: torch.dtype = torch.int32,
    ) -> JaggedTensor:
        """No rows."""
        values, weights, lengths = (
            torch.empty(0, dtype=dtype, device=device)
            for dtype in (values_dtype, weights_dtype, lengths_dtype)
        )
        return JaggedTensor(values, weights if is_weighted else None, lengths, lengths)

    @staticmethod
    def empty_like(jt: Rows, device: Device | None = None) -> JaggedTensor:
        """No rows, with the same types. With a `device`, room there for `copy_`."""
        return _empty_like(jt, device)

    @staticmethod
    def from_dense(
        values: Sequence[Tensor], weights: Sequence[Tensor] | None = None
    ) -> JaggedTensor:
        """From a tensor for each row."""
        return _from_dense(values, weights)

    @staticmethod
    def from_dense_lengths(
        values: Tensor, lengths: Tensor, weights: Tensor | None = None
    ) -> JaggedTensor:
        """The first `lengths[i]` entries of each row i of `values`, (rows, width, ...)."""
        kept = _kept_entries(values, lengths)
        return JaggedTensor(values[kept], _masked(weights, kept), lengths)

    @staticmethod
    def from_torchrec(jagged: Any) -> JaggedTensor:
        """Shares the tensors of a `torchrec.JaggedTensor`."""
        return JaggedTensor(*Rows._tensors(jagged))  # type: ignore[arg-type]  # values is a tensor

    def to_torchrec(self) -> Any:
        """A `torchrec.JaggedTensor` that shares these tensors."""
        import torchrec

        return torchrec.JaggedTensor(*self._tensors())

    def to_dense(self) -> list[Tensor]:
        """A view for each row. Waits for the device."""
        return self._split(self.values())

    def to_dense_weights(self) -> list[Tensor] | None:
        weights = self.weights_or_none()
        return None if weights is None else self._split(weights)

    def to_padded_dense(
        self, desired_length: int | None = None, padding_value: float = 0.0
    ) -> Tensor:
        """The rows, cut or padded to one length, (rows, length, ...), with gradients.

        The default length is the longest row's, and finding it waits for the device.
        """
        return _padded(self, self.values(), desired_length, padding_value)

    def to_padded_dense_weights(
        self, desired_length: int | None = None, padding_value: float = 0.0
    ) -> Tensor | None:
        weights = self.weights_or_none()
        return None if weights is None else _padded(self, weights, desired_length, padding_value)

    def to(self, device: Device, non_blocking: bool = False) -> JaggedTensor:
        return self._moved(device, non_blocking)

    def copy_(self, jt: JaggedTensor, non_blocking: bool = False) -> Self:
        """Take the contents of a container with the same shapes, in place."""
        self._copy(jt, non_blocking)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return JaggedTensor, self._given_tensors()

    def __repr__(self) -> str:
        return f"<JaggedTensor: {self._summary()}>"

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> Any:
        mapped = JaggedTensor.__new__(JaggedTensor)
        mapped._hold_mapped(self, function)
        return mapped

    def _split(self, flat: Tensor) -> list[Tensor]:
        ends = self.offsets().tolist()
        self._require(*(low <= high for low, high in pairwise([0, *ends, flat.shape[0]])))
        return [flat[ends[row] : ends[row + 1]] for row in range(len(ends) - 1)]

    def _longest(self) -> int:
        if not self._row_count():
            return 0
        offsets = self.offsets()
        extremes = torch.stack([*self.lengths().aminmax(), offsets[0], offsets[-1]])
        shortest, longest, start, end = extremes.tolist()
        self._require(shortest >= 0, start >= 0, end <= self.values().shape[0])
        return longest

    def _context(self) -> tuple[Any, ...]:
        return ()

    @staticmethod
    def _rebuilt(leaves: dict[str, Any], context: tuple[Any, ...]) -> JaggedTensor:
        rebuilt = JaggedTensor.__new__(JaggedTensor)
        rebuilt._hold(**leaves)
        return rebuilt


register(JaggedTensor)


@torch.fx.wrap
def _empty_like(jt: Rows, device: Device | None) -> JaggedTensor:
    if device is not None:
        return jt._mapped(lambda tensor: torch.empty_like(tensor, device=device))  # type: ignore[return-value]
    values, weights, lengths = jt.values(), jt.weights_or_none(), jt.lengths()
    weights = None if weights is None else weights.new_empty(0)
    return JaggedTensor(values.new_empty(0), weights, lengths.new_empty(0))


@torch.fx.wrap
def _from_dense(values: Sequence[Tensor], weights: Sequence[Tensor] | None) -> JaggedTensor:
    if not len(values):
        raise ValueError("from_dense needs at least one row: use JaggedTensor.empty()")
    sizes = [len(row) for row in values]
    if weights is not None and [len(row) for row in weights] != sizes:
        raise ValueError("each row of weights must be as long as its row of values")
    lengths = torch.tensor(sizes, dtype=torch.int32, device=values[0].device)
    joined = None if weights is None else torch.cat(list(weights))
    return JaggedTensor(torch.cat(list(values)), joined, lengths)


@torch.fx.wrap
def _padded(rows: JaggedTensor, flat: Tensor, length: int | None, padding: Any) -> Tensor:
    width = rows._longest() if length is None else whole_number("desired_length", length)
    if not torch.compiler.is_compiling():
        size = rows._row_count() * width * math.prod(flat.shape[1:]) * flat.itemsize
        require_memory("the padded rows", size, flat.device)
    padding = int(padding) if isinstance(padding, int) else float(padding)
    return _ops.padded(flat, rows.offsets(), width, padding)


@torch.fx.wrap
def _masked(weights: Tensor | None, kept: Tensor) -> Tensor | None:
    return None if weights is None else weights[kept]


@torch.fx.wrap
def _kept_entries(values: Tensor, lengths: Tensor) -> Tensor:
    require_beside(values, "lengths", lengths)
    if values.ndim < 2 or lengths.shape != values.shape[:1]:
        raise ValueError("values must have shape (rows, width, ...), and lengths (rows,)")
    if ((lengths < 0) | (lengths > values.shape[1])).any():
        raise ValueError(f"lengths must lie between 0 and the width, {values.shape[1]}")
    return torch.arange(values.shape[1], device=values.device) < lengths[:, None]
