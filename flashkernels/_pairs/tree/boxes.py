"""Boxes around tiles of sorted points, and around families of those.

A box is in the coordinates of a *sketch*: a few orthonormal axes, along which no two points are
farther apart than they really are. So the gap between two boxes bounds every pair's distance.

A *node* is a row [-low, high, mark], where the *mark* is the largest of any numbers that its points
carry, such as log-weights. A parent is the element-wise maximum of its children, and a row of minus
infinity is empty.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashkernels._runtime.devices import back_end

FAN_OUT = 32
MOST_AXES = 16
FARTHEST = 1e100  # coordinates are cut off here, which brings no two points farther apart
ROUNDING = 2.0**-38  # of a point's length: more than float64 can have moved its sketch by
_BLOCK_ENTRIES = {"cpu": 1 << 17, "cuda": 1 << 24}  # sketched at a time: a CPU's fit its cache


class Axes(NamedTuple):
    """A sketch is `(points - centre) * scale @ basis`. With no basis it keeps every axis."""

    centre: Tensor
    scale: Tensor
    basis: Tensor | None

    def to(self, device: torch.device) -> "Axes":
        moved = (x if x is None else x.to(device, non_blocking=True) for x in self)
        return Axes(*moved)  # type: ignore[arg-type]


class Sketch(NamedTuple):
    points: Tensor  # (rows, axes), in float64
    lengths: Tensor  # (rows,): the scaled distances from the centre, over all of the axes


class Tree(NamedTuple):
    """Nodes are stored FAN_OUT at a time, as (runs, 2 axes + 1, FAN_OUT)."""

    order: Tensor | None  # the row of each sorted point, or None if the rows are in this order
    sketch: Sketch  # of the sorted points
    tiles: Tensor
    families: Tensor


class Reach(NamedTuple):
    """A tile of samples is *near* a query if `decay` at their gap is under its mark less a floor.

    With g for the gap, the decay is g^2 / 2 for "gaussian" and g for "exponential". If `is_padded`,
    log(1 + decay) comes off it. A "compact" reach is every gap under 1.
    """

    decay: str
    is_padded: bool


def tree_end(device: torch.device) -> Any:
    """This package's `gpu` or `cpu`."""
    return back_end("_pairs.tree", device)


def sketched(points: Tensor, axes: Axes) -> Sketch:
    parts = []
    for block in points.split(_BLOCK_ENTRIES[points.device.type] // points.shape[1] + 1):
        z = (block - axes.centre).mul_(axes.scale).clamp_(-FARTHEST, FARTHEST)
        parts.append((z if axes.basis is None else z @ axes.basis, z.norm(dim=1)))
    return Sketch(*(parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))))


def by_tile(rows: Tensor, tile: int) -> Tensor:
    """(tiles, tile, ...). Copies of the last row fill the last tile."""
    if spare := -len(rows) % tile:
        rows = torch.cat([rows, rows[-1:].expand(spare, *rows.shape[1:])])
    return rows.view(-1, tile, *rows.shape[1:])


def tree_of(sketch: Sketch, order: Tensor, marks: Tensor | None = None) -> Tree:
    """Of these rows, in this order. A tile's mark is the largest of its points' marks, or 0."""
    return Tree(order, *tree_end(order.device).boxes(sketch, order, marks))
