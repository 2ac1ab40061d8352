"""A look at a few points, to guess what each schedule would cost. No result rests on it."""

import math
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._pairs import tile_tree
from flashkernels._pairs.sums.problem import Problem, per_axis
from flashkernels._pairs.sums.shapes import COMPACT
from flashkernels._pairs.tile_tree import Axes
from flashkernels._runtime.devices import CPU

_SAMPLES, _QUERIES = 256, 24
_BOXED = 64  # of those samples, whose tiles are tested

Floats = NDArray[np.float64]


class Survey:
    """For sums that may skip this share of themselves, in tiles of this many points."""

    def __init__(self, problem: Problem, share: float, tile: int) -> None:
        data, queries = problem.data, problem.queries
        self._tiles, self._bandwidth = (len(data) / tile, len(queries) / tile), problem.bandwidth
        self._probes = torch.cat([_probe(data, _SAMPLES, 0), _probe(queries, _QUERIES, 1)])
        # On the points' own device, since a GPU's host may be busy with other work.
        scale = per_axis(problem.bandwidth, data.device, 1.0, -1)
        x, q = _in_range(self._probes * scale).split(_SAMPLES)
        squares = torch.cdist(q, x, compute_mode="donot_use_mm_for_euclid_dist").cpu().numpy() ** 2
        self._reach = _squared_reach(problem, squares, share)
        # The share of pairs whose terms matter. It cannot be measured below 1 / _SAMPLES.
        self.terms = float((squares <= self._reach).mean())

    @cached_property
    def axes(self) -> Axes:
        """On which to sort, in bandwidths."""
        scale = per_axis(self._bandwidth, CPU, 1.0, -1)
        return tile_tree.principal_axes(self._on_host[:_SAMPLES], scale)

    @cached_property
    def listed(self) -> float:
        """The share of all pairs that lie in near tiles."""
        centre, scale, basis = self.axes
        z = _in_range((self._on_host - centre) * scale)
        # Products stay in torch, since NumPy's threads would go on spinning during the sweep.
        x, q = np.split((z if basis is None else z @ basis).numpy(), [_SAMPLES])
        widths = _tile_widths(x, self._tiles[0]) + _tile_widths(q, self._tiles[1])
        gaps = np.maximum(np.abs(q[:, None] - x[:_BOXED]) - widths / 2, 0)
        is_near = np.einsum("ijk,ijk->ij", gaps, gaps) <= self._reach
        # Tiles are smaller where points are dense. In few dimensions it is closer to take shares
        # for volumes: a query's reach, widened by a tile of samples and a tile of queries.
        volumes, d = (self.terms, *(1 / max(count, 1) for count in self._tiles)), x.shape[1]
        return min(float(is_near.mean()), sum(volume ** (1 / d) for volume in volumes) ** d)

    @cached_property
    def _on_host(self) -> Tensor:
        return self._probes.cpu().double().nan_to_num()


def _in_range(points: Tensor) -> Tensor:
    """In place: finite, and small enough to square."""
    return points.nan_to_num_().clamp_(-1e50, 1e50)


def _squared_reach(problem: Problem, squares: Floats, share: float) -> Floats | float:
    """For each query of the probe: within what a term matters, in bandwidths."""
    kernel, cut = problem.reduction.kernel, math.log(len(problem.data) / share)
    if kernel in COMPACT:
        return 1
    is_sample = problem.queries is problem.data and problem.reduction.left_out is None
    nearest = 0 if is_sample else squares.min(1, keepdims=True)
    return (np.sqrt(nearest) + cut) ** 2 if kernel == "exponential" else nearest + 2 * cut


def _probe(points: Tensor, count: int, seed: int) -> Tensor:
    """At random, because a stride could pick one column of a mesh."""
    return points.index_select(0, _rows(len(points), count, seed, points.device))


@lru_cache(maxsize=16)
def _rows(size: int, count: int, seed: int, device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.default_rng(seed).integers(size, size=count)).to(device)


def _tile_widths(points: Floats, tiles: float) -> Floats:
    """Of a typical tile along each axis, if the sort halves the widest each time."""
    ordered = np.sort(points, 0)
    widths = 1.5 * (ordered[-1 - len(points) // 10] - ordered[len(points) // 10])
    for _ in range(round(math.log2(max(tiles, 1)))):
        widths[widths.argmax()] /= 2
    return widths
