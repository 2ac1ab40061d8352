"""A look at a few points, to guess what each stage would cost. No result rests on it."""

import math
from functools import cached_property, lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._pairs.sums import certify
from flashkernels._pairs.sums.bounds import LOCAL, Arithmetic
from flashkernels._pairs.sums.grid import MOST_DIMENSIONS
from flashkernels._pairs.sums.problem import Problem, centre_of, per_axis
from flashkernels._pairs.sums.shapes import COMPACT, POINTED
from flashkernels._pairs.tree.boxes import MOST_AXES, Axes, principal_axes, tree_end
from flashkernels._runtime.devices import CPU, back_end

_SAMPLES, _QUERIES = 256, 24
_QUERIES_FOR_A_GRID = 512
_BOXED = 64  # of those samples, whose tiles are tested
_KEPT_LOCALLY = 0.95  # the share of queries that is expected of a local arithmetic

Floats = NDArray[np.float64]


class Survey:
    """It copies a few random points to the host, in one wait."""

    def __init__(self, problem: Problem) -> None:
        (n, d), m, tile = (
            problem.data.shape,
            len(problem.queries),
            tree_end(problem.data.device).TILE,
        )
        count = _QUERIES_FOR_A_GRID if d <= MOST_DIMENSIONS else _QUERIES
        probes = torch.cat([_probe(problem.data, _SAMPLES, 0), _probe(problem.queries, count, 1)])
        on_host = probes.cpu().double().nan_to_num_()
        self._problem, self._tiles = problem, (n / tile, m / tile)
        self._on_host, self.queries = on_host[: _SAMPLES + _QUERIES], on_host[_SAMPLES:].numpy()

        z = _in_range(self._on_host * per_axis(problem.bandwidth, CPU, 1.0, -1))
        z -= torch.from_numpy(centre_of(z[:_SAMPLES].numpy()))
        # Products stay in torch, since NumPy's threads would go on spinning during the sweep.
        self._norms, products = torch.linalg.vecdot(z, z).numpy(), z[_SAMPLES:] @ z[:_SAMPLES].T
        squares = self._norms[_SAMPLES:, None] + self._norms[:_SAMPLES] - 2 * products.numpy()
        self._squares = np.maximum(squares, 0)
        self._reach = _squared_reach(problem, self._squares)
        # The share of pairs whose terms matter. It cannot be measured below 1 / _SAMPLES.
        self.terms = float((self._squares <= self._reach).mean())

    @cached_property
    def axes(self) -> Axes:
        """On which to sort, in bandwidths."""
        scale = per_axis(self._problem.bandwidth, CPU, 1.0, -1)
        return principal_axes(self._on_host[:_SAMPLES], scale)

    def likely_kept(self, arithmetic: Arithmetic) -> float:
        """The share of the queries that this should keep."""
        problem = self._problem
        rounding = back_end("_pairs.sums", problem.data.device).rounding(problem, arithmetic)
        if problem.reduction.kernel in POINTED and rounding.nearest:
            return 0.0
        if arithmetic in LOCAL:
            return _KEPT_LOCALLY
        radii, nearest = np.sqrt(self._norms) / problem.unit, self._squares.min(1)
        log_sum = -nearest / 2
        if len(problem.bandwidth) <= MOST_AXES:  # where most queries have neighbours
            log_sum = np.ones_like(nearest)
        elif problem.peaks_at_own_term:
            log_sum = np.logaddexp(0, log_sum + math.log(len(problem.data) / _SAMPLES))
        limits, spread = certify.limits_for(problem, rounding, 0), radii[self._squares.argmin(1)]
        sums = radii[_SAMPLES:], log_sum, np.sqrt(nearest) / 2, radii.max(), spread
        with np.errstate(all="ignore"):
            return float(certify.is_kept(limits, *sums, certify.rule_for(problem)).mean())

    @cached_property
    def listed(self) -> float:
        """The share of all pairs that lie in near tiles."""
        centre, scale, basis = self.axes
        z = _in_range((self._on_host - centre) * scale)
        x, q = np.split((z if basis is None else z @ basis).numpy(), [_SAMPLES])
        widths = _tile_widths(x, self._tiles[0]) + _tile_widths(q, self._tiles[1])
        gaps = np.maximum(np.abs(q[:, None] - x[:_BOXED]) - widths / 2, 0)
        is_near = np.einsum("ijk,ijk->ij", gaps, gaps) <= self._reach
        # Tiles are smaller where points are dense. In few dimensions it is closer to take shares
        # for volumes: a query's reach, widened by a tile of samples and a tile of queries.
        volumes, d = (self.terms, *(1 / max(count, 1) for count in self._tiles)), x.shape[1]
        return min(float(is_near.mean()), sum(volume ** (1 / d) for volume in volumes) ** d)


def _in_range(points: Tensor) -> Tensor:
    """In place: finite, and small enough to square."""
    return points.nan_to_num_().clamp_(-1e50, 1e50)


def _squared_reach(problem: Problem, squares: Floats) -> Floats | float:
    """For each query of the probe: within what a term matters, in bandwidths."""
    kernel = problem.reduction.kernel
    cut = math.log(len(problem.data) / certify.skipped_share(problem))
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
    rows = torch.from_numpy(np.random.default_rng(seed).integers(size, size=count))
    return rows.to(device, non_blocking=True)


def _tile_widths(points: Floats, tiles: float) -> Floats:
    """Of a typical tile along each axis, if the sort halves the widest each time."""
    ordered = np.sort(points, 0)
    widths = 1.5 * (ordered[-1 - len(points) // 10] - ordered[len(points) // 10])
    for _ in range(round(math.log2(max(tiles, 1)))):
        widths[widths.argmax()] /= 2
    return widths
