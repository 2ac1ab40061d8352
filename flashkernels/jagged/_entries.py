"""The entries of `to_dict`: handles that make their views only when they are read."""

from typing import Any

import torch
from torch import Tensor

from flashkernels.jagged import _ops
from flashkernels.jagged._layout import Layout
from flashkernels.jagged._rows import offset_type, outside_inference, register
from flashkernels.jagged._torchrec import Traceable
from flashkernels.jagged.tensor import JaggedTensor

# A view made alone costs about five of those made in bulk. Past one in this many, make all.
_FEW = 128
_FEW_OFFSETS = 32  # the same for one key's offsets on a CPU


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
        self.has_offsets = False  # whether they have been asked for
        self._is_fixed = layout.per_rank is None
        self._lone_offsets: dict[int, Tensor] = {}

    def ask_for_offsets(self) -> None:
        """A GPU starts on them at once. A CPU has no launch to save, and waits for a reader."""
        self.has_offsets = True
        if not self.lengths.whole.is_cpu:
            self._all_offsets()

    def offsets_of(self, index: int) -> Tensor:
        lone, strides, self.has_offsets = self._lone_offsets, self.lengths.sizes, True
        if torch.compiler.is_compiling():
            return self._all_offsets().get(index)
        if index not in lone:
            is_few = self.offsets is None and len(lone) * _FEW_OFFSETS < len(strides)
            if not (is_few and self.lengths.whole.is_cpu):
                return self._all_offsets().get(index)
            lone[index] = self._computed(self.lengths.get(index), [strides[index]])
        return lone[index]

    def _all_offsets(self) -> Pieces:
        """Those of all keys, in one launch, once."""
        if self.offsets is None:
            strides = self.lengths.sizes
            whole = self._computed(self.lengths.whole, strides)
            self.offsets = Pieces(whole, [stride + 1 for stride in strides])
        return self.offsets

    def _computed(self, lengths: Tensor, strides: list[int]) -> Tensor:
        with outside_inference():
            dtype = offset_type(lengths, self.values.whole)
            return _ops.key_offsets(lengths, strides, self._is_fixed, dtype)

    def plain_entries(self, compute_offsets: bool) -> list[JaggedTensor]:
        """For a compiler, which itself drops the views that are never read."""
        absent = [None] * len(self.values.sizes)
        offsets = self._all_offsets() if compute_offsets else None
        columns: list[Any] = [
            absent if pieces is None else pieces.whole.split_with_sizes(pieces.sizes)
            for pieces in (self.values, self.weights, self.lengths, offsets)
        ]
        return [JaggedTensor(*tensors) for tensors in zip(*columns, strict=True)]


class _Untraced(Traceable):
    """An entry is never a node of a symbolic trace, and asking would double the time to make it."""

    __call__ = type.__call__


class Entry(JaggedTensor, metaclass=_Untraced):
    """One key's rows."""

    _given = (True, False)

    def __init__(self, split: Split, index: int) -> None:
        self._parent, self._index = split, index

    def values(self) -> Tensor:
        return self._parent.values.get(self._index)

    def lengths(self) -> Tensor:
        return self._parent.lengths.get(self._index)

    def offsets(self) -> Tensor:
        return self._parent.offsets_of(self._index)

    def weights_or_none(self) -> Tensor | None:
        weights = self._parent.weights
        return None if weights is None else weights.get(self._index)

    def lengths_or_none(self) -> Tensor:
        return self.lengths()

    def offsets_or_none(self) -> Tensor | None:
        return self.offsets() if self._parent.has_offsets else None

    # For the paths of a pytree's leaves, and for code that takes any `JaggedTensor`.
    _values, _weights, _lengths = map(property, (values, weights_or_none, lengths))
    _offsets = property(offsets_or_none)


register(Entry)
