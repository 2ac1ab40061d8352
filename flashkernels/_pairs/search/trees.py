"""The tree search: float64's top k among narrow points, from the few that lie near each query.

The points are sorted by `_pairs/tree/`, and boxed in as many levels as it takes to end in one run.
A node's *bound* is the score of the best place in its box, found by the very steps that score a
point. Each step keeps the order of its operands even as it rounds, so no point in the box scores
more, and there is no error to allow for. A node's *mark* is minus its least index, or minus
infinity if it has no allowed point. So a node that can only tie is passed over too, unless it may
come first, and copies cost no time.

Under the cosine the points are unit vectors, and their box reaches out of the sphere. The chord to
the box then gives a second bound, which is closer for a small box.
"""

from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._pairs.tree.boxes import FAN_OUT, by_tile, tree_end

# More than rounding can part a cosine of NARROW columns from 1 - chord^2 / 2.
CHORD_SLACK = 2.0**-44
_BLOCK_ENTRIES = 1 << 20  # that are gathered at a time


class PointTree(NamedTuple):
    """Points and nodes are stored in *runs* of FAN_OUT, each with one parent, in float64."""

    order: Tensor  # the index of each sorted point
    points: Tensor  # (tiles, width, FAN_OUT)
    boxes: Tensor  # (runs, 2 width, FAN_OUT): minus the lows and then the highs, level by level
    marks: Tensor  # (tiles + runs, FAN_OUT): of the points, and then of the boxes
    firsts: Tensor  # where each level starts among the marks


def tree_of(points: Tensor, gains: Tensor | None = None) -> PointTree:
    """Of the points times any gains, which make them unit vectors under the cosine."""
    sort = tree_end(points.device).sort
    order = sort(points.double() if gains is None else points * gains[:, None], FAN_OUT)
    rows, step = by_tile(order, FAN_OUT), _BLOCK_ENTRIES // (FAN_OUT * points.shape[1])
    tiles = points.new_empty(len(rows), points.shape[1], FAN_OUT, dtype=torch.float64)
    for block, own in zip(tiles.split(step), rows.split(step), strict=True):
        block.copy_(points[own].mT)
    if gains is not None:
        tiles *= gains[rows][:, None]
    low, high = tiles.aminmax(dim=2)
    boxes, marks = _levels(torch.cat([-low, high], 1)), _marks(order, None)
    firsts = order.new_tensor([0, *accumulate(map(len, marks[:-1]))])
    return PointTree(order, tiles, torch.cat(boxes), torch.cat(marks), firsts)


def among(tree: PointTree, allowed: Tensor) -> PointTree:
    """The same, with the other points marked as absent."""
    return tree._replace(marks=torch.cat(_marks(tree.order, allowed)))


def _marks(order: Tensor, allowed: Tensor | None) -> list[Tensor]:
    marks = order.double().neg_()
    if allowed is not None:
        marks.masked_fill_(allowed.index_select(0, order).logical_not_(), -torch.inf)
    return [level[:, 0] for level in _levels(marks[:, None])]


def _levels(rows: Tensor) -> list[Tensor]:
    """Rows in runs, (runs, fields, FAN_OUT), and above them their maxima, until one run is left."""
    padded = pad(rows, (0, 0, 0, -len(rows) % FAN_OUT), value=-torch.inf)
    runs = padded.view(-1, FAN_OUT, rows.shape[1]).mT
    return [runs] if len(runs) == 1 else [runs, *_levels(runs.amax(2))]
