"""The entries of `to_dict`: handles that make their views only when they are read."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from flashkernels.jagged import _ops
from flashkernels.jagged._pytree import register
from flashkernels.jagged._rows import offset_type, outside_inference
from flashkernels.jagged.tensor import JaggedTensor

# A view made alone costs about three of those made in bulk. Past this share of them, make all.
_FEW = 1 / 32


class Pieces(dict[int, Tensor]):
    """A tensor's consecutive pieces by number. Piece i has `extra` entries beyond its bounds."""

    def __init__(self, whole: Tensor, bounds: Sequence[int], extra: int = 0) -> None:
        self.whole, self._bounds, self._extra = whole, bounds, extra

    def __missing__(self, index: int) -> Tensor:
        if torch.compiler.is_compiling():
            return self._one(index)
        if self.whole.requires_grad:
            # The views outlive the present mode. A lone one's gradient is as large as the whole.
            with torch.inference_mode(False), torch.enable_grad():
                self.update(enumerate(self._all()))
        elif len(self) <= _FEW * len(self._bounds):
            self[index] = self._one(index)
        else:
            self.update(dict(enumerate(self._all())) | self)  # views already handed out stay
        return self[index]

    def _one(self, index: int) -> Tensor:
        start, stop = (self._bounds[i] + self._extra * i for i in (index, index + 1))
        return self.whole[start:stop]

    def _all(self) -> Sequence[Tensor]:
        bounds, extra = self._bounds, self._extra
        if isinstance(bounds, range):
            return self.whole.unflatten(0, (len(bounds) - 1, bounds.step + extra)).unbind()
        return self.whole.split_with_sizes([size + extra for size in _ops.differences(bounds)])


class Split:
    """A container's tensors, cut by key. Row bounds that are a `range` mean a fixed stride."""

    def __init__(
        self,
        values: Tensor,
        weights: Tensor | None,
        lengths: Tensor,
        value_bounds: Sequence[int],
        row_bounds: Sequence[int],
    ) -> None:
        self.values, self.lengths = Pieces(values, value_bounds), Pieces(lengths, row_bounds)
        self.weights = None if weights is None else Pieces(weights, value_bounds)
        self.offsets: Pieces | None = None
        self._row_bounds = row_bounds

    def compute_offsets(self) -> Pieces:
        """Those of all keys, in one launch, once."""
        if self.offsets is None:
            lengths, bounds = self.lengths.whole, self._row_bounds
            with outside_inference():
                dtype = offset_type(lengths, self.values.whole)
                whole = _ops.key_offsets(lengths, bounds, isinstance(bounds, range), dtype)
            self.offsets = Pieces(whole, bounds, extra=1)
        return self.offsets


class Entry(JaggedTensor):
    """One key's rows."""

    def __init__(self, split: Split, index: int) -> None:
        self._parent, self._index = split, index

    def values(self) -> Tensor:
        return self._parent.values[self._index]

    def lengths(self) -> Tensor:
        return self._parent.lengths[self._index]

    def offsets(self) -> Tensor:
        return self._parent.compute_offsets()[self._index]

    def weights_or_none(self) -> Tensor | None:
        weights = self._parent.weights
        return None if weights is None else weights[self._index]

    def lengths_or_none(self) -> Tensor:
        return self.lengths()

    def offsets_or_none(self) -> Tensor | None:
        return None if self._parent.offsets is None else self.offsets()

    def _leaves(self) -> dict[str, Any]:
        return JaggedTensor(self.values(), self.weights_or_none(), self.lengths())._leaves()


register(Entry)
