"""Columns of any heights, cut into chunks so that one launch covers them all."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Integers = NDArray[Any]

# The cells in a chunk, which is also the length of the low eq table. A power of two.
CHUNK = 1024
# The range of that length. Longer chunks would overflow the GPU's int32 sums.
SHORTEST_CHUNK, LONGEST_CHUNK = 128, 16384


class Chunks(NamedTuple):
    """Chunk i is `sizes[i]` elements from `starts[i]` on, and is number `places[i]` in its column.

    Column c has the chunks from `bounds[c]` up to `bounds[c + 1]`. In a fold, chunk i's results go
    from `targets[i]` on. Every start and size is a multiple of `alignment`, which is 1 or 4.
    """

    alignment: int
    starts: Tensor
    sizes: Tensor
    places: Tensor
    targets: Tensor
    bounds: Tensor


class Columns:
    """Where some columns lie in a buffer. None is empty. It keeps the chunk lists that it makes."""

    def __init__(self, starts: Integers, heights: Integers, device: torch.device) -> None:
        self._starts, self._heights, self._device = starts, heights, device
        self.count, self.elements = len(heights), int(heights.sum())
        self.tallest = int(heights.max(initial=0))
        self._chunks: dict[int, Chunks] = {}

    @classmethod
    def packed(cls, heights: Integers, device: torch.device) -> "Columns":
        """One after another, with no gaps."""
        return cls(np.cumsum(heights) - heights, heights, device)

    @cached_property
    def folded(self) -> "Columns":
        """The columns once their last variable is fixed."""
        if self.tallest == 1 and (self._starts == np.arange(self.count)).all():
            return self
        return Columns.packed((self._heights + 1) // 2, self._device)

    def chunks(self, length: int = CHUNK) -> Chunks:
        if length not in self._chunks:
            counts = -(-self._heights // length)
            bounds = np.concatenate([[0], np.cumsum(counts)])
            column = np.repeat(np.arange(self.count), counts)
            places = np.arange(len(column)) - bounds[column]
            starts = self._starts[column] + places * length
            sizes = np.minimum(self._heights[column] - places * length, length).astype(np.int32)
            targets = self.folded._starts[column] + places * (length // 2)
            alignment = 1 if ((self._starts | self._heights) % 4).any() else 4
            lists = (starts, sizes, places, targets, bounds)
            tensors = (torch.from_numpy(array).to(self._device) for array in lists)
            self._chunks[length] = Chunks(alignment, *tensors)
        return self._chunks[length]
