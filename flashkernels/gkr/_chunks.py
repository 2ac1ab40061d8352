"""Columns of any heights, cut into chunks so that one launch covers them all."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

Integers = NDArray[Any]

# The cells in a chunk, which is also the length of the low eq table. A power of two.
CHUNK = 1024
# The range of that length. Longer chunks would overflow the GPU's int32 sums.
SHORTEST_CHUNK, LONGEST_CHUNK = 128, 16384


class Chunks(NamedTuple):
    """Chunk i is `sizes[i]` elements from `starts[i]` on, and is number `places[i]` in its column.

    Column c has the chunks from `bounds[c]` up to `bounds[c + 1]`. Every start and size is a
    multiple of `alignment`, which is 1 or 4.
    """

    alignment: int
    starts: Tensor
    sizes: Tensor
    places: Tensor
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
        """Built on the device, from one small table of the columns."""
        if length not in self._chunks:
            counts = -(-self._heights // length)
            firsts = np.cumsum(counts) - counts
            table = np.stack([counts, firsts, self._starts, self._heights])
            total, own = int(counts.sum()), torch.from_numpy(table).to(self._device)
            first, start, height = own[1:].repeat_interleave(own[0], 1, output_size=total)
            places = torch.arange(total, device=self._device) - first
            self._chunks[length] = Chunks(
                alignment=1 if ((self._starts | self._heights) % 4).any() else 4,
                starts=start.add(places, alpha=length),
                sizes=height.sub(places, alpha=length).clamp_(max=length).int(),
                places=places,
                bounds=pad(own[1], (0, 1), value=total),
            )
        return self._chunks[length]

    @cached_property
    def targets(self) -> Tensor:
        """Where the fold of each of the usual chunks starts in `folded`."""
        halves = (self.chunks().sizes + 1) // 2
        return halves.cumsum(0) - halves
