"""The entries of `to_dict`: handles that make their views only when they are read."""

from typing import Any

import torch
from torch import Tensor

from flashkernels.jagged import _ops
from flashkernels.jagged._layout import Layout
from flashkernels.jagged._rows import offset_type, outside_inference, register
from flashkernels.jagged.tensor import JaggedTensor

# A view made alone costs about five of those made in bulk. Past one in this many, make all.
_FEW = 128


class Pieces:
    """A tensor's consecutive pieces of these sizes, by number."""

    def __init__(self, whole: Tensor, sizes: list[int]) -> None:
        self.whole, self.sizes = whole, sizes
        self._made: dict[int, Tensor] = {}

    def get(self, index: int) -> Tensor:
        if index not in self._made:
            if torch.compiler.is_compiling():
                return self.whole.split_with_sizes(self.sizes)[index]
            self._make(index)
        return self._made[index]

    def _make(self, index: int) -> None:
        whole, sizes, made = self.whole, self.sizes, self._made
        if whole.requires_grad:
            # The views outlive the present mode. A lone one's gradient is as large as the whole.
            with torch.inference_mode(False), torch.enable_grad():
                self._made = dict(enumerate(whole.split_with_sizes(sizes)))
        elif len(made) * _FEW < len(sizes):
            start = sum(sizes[:index])
            made[index] = whole[start : start + sizes[index]]
        else:
            self._made = dict(enumerate(whole.split_with_sizes(sizes))) | made


class Split:
    """A container's tensors, cut by key."""

    def __init__(
        self,
        values: Tensor,
        weights: Tensor | None,
        lengths: Tensor,
        sizes: list[int],
        layout: Layout,
    ) -> None:
        self.values, self.lengths = Pieces(values, sizes), Pieces(lengths, layout.strides())
        self.weights = None if weights is None else Pieces(weights, sizes)
        self.offsets: Pieces | None = None
        self._is_fixed = layout.per_rank is None

    def compute_offsets(self) -> Pieces:
        """Those of all keys, in one launch, once."""
        if self.offsets is None:
            lengths, strides = self.lengths.whole, self.lengths.sizes
            with outside_inference():
                dtype = offset_type(lengths, self.values.whole)
                whole = _ops.key_offsets(lengths, strides, self._is_fixed, dtype)
            self.offsets = Pieces(whole, [stride + 1 for stride in strides])
        return self.offsets

    def plain_entries(self, compute_offsets: bool) -> list[JaggedTensor]:
        """For a compiler, which itself drops the views that are never read."""
        absent = [None] * len(self.values.sizes)
        offsets = self.compute_offsets() if compute_offsets else None
        columns: list[Any] = [
            absent if pieces is None else pieces.whole.split_with_sizes(pieces.sizes)
            for pieces in (self.values, self.weights, self.lengths, offsets)
        ]
        return [JaggedTensor(*tensors) for tensors in zip(*columns, strict=True)]


class Entry(JaggedTensor):
    """One key's rows."""

    _given = (True, False)

    def __init__(self, split: Split, index: int) -> None:
        self._parent, self._index = split, index

    def values(self) -> Tensor:
        return self._parent.values.get(self._index)

    def lengths(self) -> Tensor:
        return self._parent.lengths.get(self._index)

    def offsets(self) -> Tensor:
        return self._parent.compute_offsets().get(self._index)

    def weights_or_none(self) -> Tensor | None:
        weights = self._parent.weights
        return None if weights is None else weights.get(self._index)

    def lengths_or_none(self) -> Tensor:
        return self.lengths()

    def offsets_or_none(self) -> Tensor | None:
        return None if self._parent.offsets is None else self.offsets()

    # For the paths of a pytree's leaves.
    _values, _weights, _lengths = map(property, (values, weights_or_none, lengths))


register(Entry)
