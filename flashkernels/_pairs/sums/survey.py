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
from flashkernels._pairs.sums.problem import CENTRE_TRIM, Problem, per_axis
from flashkernels._pairs.sums.shapes import COMPACT, POINTED
from flashkernels._pairs.tree.boxes import MOST_AXES, Axes, principal_axes, tree_end
from flashkernels._runtime.devices import CPU, back_end

_SAMPLES, _QUERIES = 256, 24
_QUERIES_FOR_A_GRID = 512
_BOXED = 64  # of those samples, whose tiles are tested
_KEPT_LOCALLY = 0.95  # the share of queries that is expected of a local arithmetic
_NEARER = 20  # in u: what a query's log-sum may exceed the term of its nearest probe by
_TILE_OVER_NEAREST = 5  # along an axis, a cluster's width over the gap between two of its points

Floats = NDArray[np.float64]


class Survey:
    """It measures a few random points on their own device, and waits for that once.

    One that is `of_samples` takes other samples for the queries, and so serves later calls too.
    """

    def __init__(self, problem: Problem, of_samples: bool = False) -> None:
        data, queries = problem.data, problem.data if of_samples else problem.queries
        count = _QUERIES_FOR_A_GRID if data.shape[1] <= MOST_DIMENSIONS else _QUERIES
        probes = torch.cat([_probe(data, _SAMPLES, 0), _probe(queries, count, 1)])
        z = _in_range(
            probes[: _SAMPLES + _QUERIES] * per_axis(problem.bandwidth, data.device, 1.0, -1)
        )
        deviations = z[:_SAMPLES] - z[:_SAMPLES].mean(0)
        is_inside = deviations.abs_() <= CENTRE_TRIM * deviations.mean(0)
        z -= torch.linalg.vecdot(z[:_SAMPLES], is_inside.double(), dim=0) / is_inside.sum(0)
        # Products stay in torch, since NumPy's threads would go on spinning during the sweep.
        measured = torch.cat([z[_SAMPLES:] @ z.T, torch.linalg.vecdot(z, z)[None]])
        self._probes = probes.to("cpu", non_blocking=True)
        products, (self._norms,) = np.split(measured.cpu().numpy(), [_QUERIES])

        squares = self._norms[_SAMPLES:, None] + self._norms - 2 * products
        self._problem = problem._replace(prepared=None)
        self._squares = np.maximum(squares[:, :_SAMPLES], 0)
        self._reach, self._kept = _squared_reach(problem, self._squares), dict[str, float]()
        self._listed = dict[tuple[int, bool], float]()
        # The share of pairs whose terms matter. It cannot be measured below 1 / _SAMPLES.
        self.terms = float((self._squares <= self._reach).mean())

    @property
    def queries(self) -> Floats:
        return self._on_host[_SAMPLES:].numpy()

    @cached_property
    def axes(self) -> Axes:
        """On which to sort, in bandwidths."""
        scale = per_axis(self._problem.bandwidth, CPU, 1.0, -1)
        return principal_axes(self._on_host[:_SAMPLES], scale)

    def likely_kept(self, arithmetic: Arithmetic) -> float:
        """The share of the queries that this should keep."""
        if arithmetic not in self._kept:
            self._kept[arithmetic] = self._likely_kept(arithmetic)
        return self._kept[arithmetic]

    def listed(self, m: int, tests_each_query: bool) -> float:
        """The share of all pairs that lie in near tiles, for m queries."""
        key = m.bit_length(), tests_each_query
        if key not in self._listed:
            self._listed[key] = self._share_listed(m, tests_each_query)
        return self._listed[key]

    def _likely_kept(self, arithmetic: Arithmetic) -> float:
        problem = self._problem
        rounding = back_end("_pairs.sums", problem.data.device).rounding(problem, arithmetic)
        if problem.reduction.kernel in POINTED and rounding.nearest:
            return 0.0
        if arithmetic in LOCAL:
            return _KEPT_LOCALLY
        radii, nearest = np.sqrt(self._norms) / problem.unit, self._squares.min(1)
        # The nearest of all the samples is far nearer than that of a few, above all in few axes.
        log_sum = np.minimum(_NEARER - nearest / 2, 1)
        if len(problem.bandwidth) <= MOST_AXES:
            log_sum = np.ones_like(nearest)
        elif problem.peaks_at_own_term:
            log_sum = np.logaddexp(0, log_sum)
        limits, spread = certify.limits_for(problem, rounding, 0), radii[self._squares.argmin(1)]
        sums = radii[_SAMPLES:], log_sum, np.sqrt(nearest) / 2, radii.max(), spread
        with np.errstate(all="ignore"):
            return float(certify.is_kept(limits, *sums, certify.rule_for(problem)).mean())

    def _share_listed(self, m: int, tests_each_query: bool) -> float:
        (centre, scale, basis), data = self.axes, self._problem.data
        z = _in_range((self._on_host[: _SAMPLES + _QUERIES] - centre) * scale)
        x, q = np.split((z if basis is None else z @ basis).numpy(), [_SAMPLES])
        tile = tree_end(data.device).TILE
        # Among clusters, a tile is about as wide as one of them.
        most = _TILE_OVER_NEAREST * np.abs(q - x[self._squares.argmin(1)]).mean(0)
        ordered, d = np.sort(x, 0), x.shape[1]
        spans = 1.5 * (ordered[-1 - len(x) // 10] - ordered[len(x) // 10])

        def share(query_tiles: float) -> float:
            counts = len(data) / tile, query_tiles
            own, others = (_tile_widths(spans, count) for count in counts)
            widths = np.minimum(own, most) + (
                np.minimum(others, most) if query_tiles > 16 else others
            )
            gaps = np.maximum(np.abs(q[:, None] - x[:_BOXED]) - widths / 2, 0)
            is_near = np.einsum("ijk,ijk->ij", gaps, gaps) <= self._reach
            # Tiles are smaller where points are dense. In few dimensions it is closer to take shares
            # for volumes: a query's reach, widened by a tile of samples and a tile of queries.
            volumes = self.terms, *(1 / max(count, 1) for count in counts)
            return float(min(is_near.mean(), sum(volume ** (1 / d) for volume in volumes) ** d))

        by_boxes = share(m / tile)
        return min(by_boxes, min(m, tile) * share(2.0**40)) if tests_each_query else by_boxes

    @cached_property
    def _on_host(self) -> Tensor:
        return self._probes.double().nan_to_num()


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


def _tile_widths(spans: Floats, tiles: float) -> Floats:
    """Of a typical tile along each axis, if the sort halves the widest each time."""
    widths = spans.tolist()
    for _ in range(round(math.log2(max(tiles, 1)))):
        widths[widths.index(max(widths))] /= 2
    return np.array(widths)
