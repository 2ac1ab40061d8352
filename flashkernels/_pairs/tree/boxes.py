"""Boxes around tiles of sorted points, and around families of those.

A box is in the coordinates of a *sketch*: a few orthonormal axes, along which no two points are
farther apart than they really are. So the gap between two boxes bounds every pair's distance.

A *node* is a row [-low, high, mark], with a number of the user's as its mark. A parent is the
element-wise maximum of its children, and a row of minus infinity is empty.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from flashkernels._runtime.devices import back_end

FAN_OUT = 32
MOST_AXES = 16

_FARTHEST = 1e100  # coordinates are cut off here, which brings no two points farther apart
_ROUNDING = 2.0**-38  # of a point's length: more than float64 can have moved its sketch by
_TAILS = 5  # the centre is the mean without this part of the probe at either end of an axis
_BLOCK_ENTRIES = 1 << 24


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

    def only(self, rows: Tensor) -> "Sketch":
        return Sketch(*(field.index_select(0, rows) for field in self))


class Tree(NamedTuple):
    """Nodes are stored FAN_OUT at a time, as (runs, 2 axes + 1, FAN_OUT)."""

    order: Tensor | None  # the row of each sorted point, unless they came sorted
    sketch: Sketch  # of the sorted points
    tiles: Tensor
    families: Tensor


class Reach(NamedTuple):
    """When a tile of samples is *near* a query: `decay` at their gap is under its mark less a floor.

    With g for the gap, the decay is g^2 / 2 for "gaussian" and g for "exponential". If `is_padded`,
    log(1 + decay) comes off it. A "compact" reach is every gap under 1.
    """

    decay: str
    is_padded: bool


def tree_end(device: torch.device) -> Any:
    """This package's `gpu` or `cpu`."""
    return back_end("_pairs.tree", device)


def principal_axes(probe: Tensor, scale: Tensor) -> Axes:
    """From a few finite points, on the host. No outlier counts for more than any other point."""
    tail, d = len(probe) // _TAILS, probe.shape[1]
    middle = torch.from_numpy(np.sort(probe.numpy(), 0)[tail : len(probe) - tail])
    centre = (middle / len(middle)).sum(0)
    if d <= 2:
        return Axes(centre, scale, None)
    z = ((probe - centre) * scale).clamp_(-_FARTHEST, _FARTHEST)
    z = normalize(z, eps=1 / _FARTHEST)
    if d <= MOST_AXES:
        return Axes(centre, scale, torch.linalg.eigh(z.T @ z).eigenvectors)
    span = z[-MOST_AXES:].T  # two steps of the power method find the leading axes among many
    for _ in range(2):
        span = torch.linalg.qr(z.T @ (z @ span)).Q
    return Axes(centre, scale, span @ torch.linalg.eigh((z @ span).T @ (z @ span)).eigenvectors)


def sketched(points: Tensor, axes: Axes) -> Sketch:
    parts = []
    for block in points.split(_BLOCK_ENTRIES // points.shape[1] + 1):
        z = (block - axes.centre).mul_(axes.scale).clamp_(-_FARTHEST, _FARTHEST)
        parts.append((z if axes.basis is None else z @ axes.basis, z.norm(dim=1)))
    return Sketch(*(parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))))


def by_tile(rows: Tensor, tile: int) -> Tensor:
    """(tiles, tile, ...). Copies of the last row fill the last tile."""
    if spare := -len(rows) % tile:
        rows = torch.cat([rows, rows[-1:].expand(spare, *rows.shape[1:])])
    return rows.view(-1, tile, *rows.shape[1:])


def margins(sketch: Sketch, tile: int) -> Tensor:
    """For each tile, (tiles, 1): how far its points' sketches may be from the true ones."""
    return by_tile(sketch.lengths, tile).amax(1, keepdim=True) * _ROUNDING


def tree_of(sketch: Sketch, order: Tensor | None, marks: Tensor | None = None) -> Tree:
    """A tile is marked with the largest of its points' marks, or with 0."""
    tile = tree_end(sketch.points.device).TILE
    if order is not None:
        sketch, marks = sketch.only(order), None if marks is None else marks[order]
    (low, high), margin = by_tile(sketch.points, tile).aminmax(dim=1), margins(sketch, tile)
    mark = torch.zeros_like(margin) if marks is None else by_tile(marks, tile).amax(1, keepdim=True)
    tiles = _in_runs(torch.cat([margin - low, high + margin, mark], 1))
    return Tree(order, sketch, tiles, _in_runs(tiles.amax(2)))


def _in_runs(nodes: Tensor) -> Tensor:
    padded = pad(nodes, (0, 0, 0, -len(nodes) % FAN_OUT), value=-torch.inf)
    return padded.view(-1, FAN_OUT, nodes.shape[1]).mT.contiguous()
