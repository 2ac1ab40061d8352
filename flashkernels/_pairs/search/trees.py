"""The tree search: float64's top k among narrow points, from the few that lie near each query.

The points are sorted and boxed as in `_pairs/tree/`, with as many levels of boxes as it takes to
end in one run. A node's *bound* is the score of the best place in its box, found by the very steps
that score a point. Each step keeps the order of its operands even as it rounds, so no point in the
box scores more, and there is no error to allow for. A node's mark is minus its least index. So a
node that can only tie is passed over too, unless it may come first, and copies cost no time.

Under the cosine the points are unit vectors, and their box reaches out of the sphere. The chord to
the box then gives a second bound, which is closer for a small box.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._pairs.tree.boxes import FAN_OUT, Sketch, by_tile, tree_end

# More than rounding can part a cosine of NARROW columns from 1 - chord^2 / 2.
CHORD_SLACK = 2.0**-44


class PointTree(NamedTuple):
    points: Tensor  # sorted, (tiles, width, FAN_OUT), in float64
    labels: Tensor  # their indices
    boxes: Tensor  # the runs of nodes of all the levels, as `boxes.Tree` stores them
    firsts: Tensor  # each level's first run, from the tiles' boxes up. One tile needs no box.


def tree_of(points: Tensor, gains: Tensor) -> PointTree:
    """Of the points times their gains, which make them unit vectors under the cosine."""
    rows = points * gains[:, None]
    order = tree_end(points.device).sort(rows, FAN_OUT)
    return _boxed(rows, order, torch.arange(len(rows), device=rows.device))


def among(tree: PointTree, allowed: Tensor) -> PointTree:
    """Of some of its points, of which there must be one. They keep their order, in new tiles."""
    rows = tree.points.mT.flatten(0, 1)[: len(tree.labels)]
    return _boxed(rows, allowed[tree.labels].nonzero()[:, 0], tree.labels)


def _boxed(rows: Tensor, order: Tensor, labels: Tensor) -> PointTree:
    marks = labels.neg().double()
    unrounded = Sketch(rows, torch.zeros_like(marks))
    in_order, *levels = tree_end(rows.device).boxes(unrounded, order, marks, FAN_OUT)
    while len(levels[-1]) > 1:
        nodes = pad(levels[-1].amax(2), (0, 0, 0, -len(levels[-1]) % FAN_OUT), value=-torch.inf)
        levels.append(nodes.view(-1, FAN_OUT, nodes.shape[1]).mT)
    needed = [x for x in range(len(levels)) if len(order) > FAN_OUT ** (x + 1)]
    firsts = order.new_tensor([sum(map(len, levels[:x])) for x in needed])
    tiles = by_tile(in_order.points, FAN_OUT).mT.contiguous()
    return PointTree(tiles, labels[order], torch.cat(levels), firsts)
