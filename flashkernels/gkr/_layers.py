"""How the back ends hold LogUp's layers of fractions.

A layer has a column of fractions for each interaction. Four consecutive fractions, f0 to f3, are a
*quad* of 32 words: word 8 k + c is coefficient c of the numerator of fk, and word 8 k + 4 + c that
of its denominator, in Montgomery form. A layer is a tensor (groups, 32, GROUP): a *group* holds
the same word of consecutive quads side by side, as a vector or a warp reads them. A column is
filled up with 0 / 1 to whole groups, and its other padding is never stored.

Two steps make one quad of two, and so lead from a *level* to the next:

    adding pairs   f0 + f1 and f2 + f3, as fractions, which gives the next layer
    folding        f0 + c (f2 - f0) and f1 + c (f3 - f1), numerators and denominators apart

With g(f0, f1) = n0 d1 + n1 d0 + mix d0 d1, a round of the sumcheck needs two sums over the quads,
weighted by an eq table: of g(f0, f1) - mix, and of g(f2 - f0, f3 - f1). Padding adds 0 to both.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

QUAD_WORDS = 32
# A block of quads lies in one column, and is one program's or one task's unit of work.
BLOCK_BITS = 9
BLOCK = 1 << BLOCK_BITS


class Levels:
    """Where columns of these heights lie, in each of `count` levels.

    Column i has the groups from `starts[level, i]` up to `starts[level, i + 1]`, at least one, and
    `blocks` counts its blocks likewise. The totals are on the host.
    """

    def __init__(self, heights: NDArray[Any], count: int, group: int, device: torch.device) -> None:
        groups = (np.maximum(heights - 1, 0) // (4 * group) >> np.arange(count)[:, None]) + 1
        bounds = np.zeros((2, count, len(heights) + 1), np.int64)
        np.cumsum([groups, -(-groups * group // BLOCK)], -1, out=bounds[..., 1:])
        self.columns = len(heights)
        self.total_groups, self.total_blocks = bounds[..., -1].tolist()
        self.starts, self.blocks = (torch.from_numpy(x).to(device) for x in bounds)


class Forms(NamedTuple):
    """Form 2 i gives the numerators of column i, and form 2 i + 1 its denominators.

    At a row below `heights[i]`, form f is `constants[f]` plus `weights[t] cells[offsets[t] + row]`
    for each term t from `bounds[f]` up to `bounds[f + 1]`. Constants and weights are canonical
    elements of the extension, (any, 4). All are int64.
    """

    heights: Tensor
    bounds: Tensor
    constants: Tensor
    offsets: Tensor
    weights: Tensor


class Weights(NamedTuple):
    """The eq table of a sumcheck's rounds, as three factors.

    Where a quad's index has v bits, quad j of block b of column i weighs
    `columns[i] high[v, b] low[v, :, j]`. The last two are in Montgomery form.
    """

    columns: Tensor
    high: Tensor
    low: Tensor
    sums: Tensor | None = None  # int64 zeros, (rounds, 8), in which a GPU adds up round v
