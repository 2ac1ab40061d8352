"""Columns of any heights, cut into chunks so that one launch covers them all."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flashkernels._runtime.devices import back_end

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
    """The columns of some tables, each given as (offset, width, height). None is empty.

    The host's work is in proportion to the tables. A kernel lists the chunks, and the list is kept.
    """

    def __init__(self, tables: Sequence[tuple[int, int, int]], device: torch.device) -> None:
        self._tables, self._device = tables, device
        self._offsets, self._widths, self._heights = (
            zip(*tables, strict=True) if tables else [()] * 3
        )
        self.count, self.tallest = sum(self._widths), max(self._heights, default=0)
        self._chunks: dict[int, Chunks] = {}

    def lie_apart(self, cells: int) -> bool:
        """Whether no two tables overlap, and all lie within so many cells."""
        end = 0
        for offset, width, height in sorted(self._tables, key=itemgetter(0)):
            if offset < end:
                return False
            end = offset + width * height
        return end <= cells

    @cached_property
    def elements(self) -> int:
        return sum(width * height for _, width, height in self._tables)

    @cached_property
    def folded(self) -> "Columns":
        """The columns once their last variable is fixed, with no gaps between them."""
        shapes = [(width, (height + 1) // 2) for _, width, height in self._tables]
        offsets = accumulate((width * height for width, height in shapes), initial=0)
        tables = [(offset, *shape) for offset, shape in zip(offsets, shapes, strict=False)]
        return self if tables == self._tables else Columns(tables, self._device)

    def chunks(self, length: int = CHUNK) -> Chunks:
        if length not in self._chunks:
            counts = [width * -(-height // length) for _, width, height in self._tables]
            *first_chunks, total = accumulate(counts, initial=0)
            *first_columns, _ = accumulate(self._widths, initial=0)
            rows = np.array([first_chunks, first_columns, self._offsets, self._heights], np.int64)
            tables = torch.from_numpy(rows).to(self._device, non_blocking=True)
            chunks = Chunks(
                alignment=1 if math.gcd(*self._offsets, *self._heights) % 4 else 4,
                starts=tables.new_empty(total),
                sizes=tables.new_empty(total, dtype=torch.int32),
                places=tables.new_empty(total),
                bounds=tables.new_empty(self.count + 1),
            )
            back_end("gkr", self._device).list_chunks(tables, chunks, length)
            self._chunks[length] = chunks
        return self._chunks[length]

    @cached_property
    def targets(self) -> Tensor:
        """Where the fold of each of the usual chunks starts in `folded`."""
        halves = (self.chunks().sizes + 1) // 2
        return halves.cumsum(0) - halves
