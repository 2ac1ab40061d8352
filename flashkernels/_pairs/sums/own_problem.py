"""The schedule for a batch of problems: a tile of queries visits the samples of its own problem.

The problems are centred, padded to whole tiles and joined into one, which the usual tiers sweep.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._pairs.sums import bounds
from flashkernels._pairs.sums.problem import (
    LogDensity,
    Mean,
    Precision,
    Problem,
    Reduction,
    Tuning,
    Weights,
)
from flashkernels._pairs.sums.shapes import LN2
from flashkernels._pairs.sums.tiers import Tier
from flashkernels._pairs.sums.visits import Listing, lister_for
from flashkernels._runtime.devices import back_end, on_device_of

_TUNING = Tuning(schedule="own_problem")
_MOST_KEPT = 1 << 22  # the samples, and the listed tiles, of a shape that is kept for the next call


@dataclass(frozen=True)
class _OwnTiles(Listing):
    """All that depends on the batch's shape alone."""

    query_tiles: int  # of each problem
    sample_tiles: int
    origins: Tensor  # a row of zeros for each tile of queries
    padding: Tensor  # the log2 of equal weights, and of none for the padding

    @staticmethod
    def of(b: int, n: int, m: int, d: int, tile: int, device: torch.device) -> "_OwnTiles":
        query_tiles, sample_tiles = -(-m // tile), -(-n // tile)
        origins = torch.zeros(1, d, dtype=torch.float64, device=device).expand(b * query_tiles, d)
        padding = pad(origins.new_zeros(b, n), (0, -n % tile), value=-math.inf).flatten()
        counts = np.full(b * query_tiles, sample_tiles)
        sweeps: dict[Any, Any] | None = {} if _is_small(b, n, m, tile) else None
        return _OwnTiles(counts, query_tiles, sample_tiles, origins, padding, kept_sweeps=sweeps)

    @property
    def device(self) -> torch.device:
        return self.padding.device

    @property
    def tile(self) -> int:
        return lister_for(self.device).TILE

    @property
    def centres(self) -> Tensor:
        return self.origins.contiguous()

    def listed(self, first: int, starts: NDArray[np.int64]) -> Tensor:
        problems = np.arange(first, first + len(starts) - 1) // self.query_tiles
        tiles = problems[:, None] * self.sample_tiles + np.arange(self.sample_tiles)
        return torch.from_numpy(tiles.astype(np.int32).ravel()).to(self.device)


_kept_tiles = lru_cache(maxsize=4)(_OwnTiles.of)


def _is_small(b: int, n: int, m: int, tile: int) -> bool:
    return b * (n + tile) * (1 + m // tile**2) <= _MOST_KEPT


def sums(
    data: Tensor,
    queries: Tensor,
    bandwidth: tuple[float, ...],
    log2_weights: Tensor | None,
    reduction: Reduction,
    precision: Precision,
    dtype: torch.dtype = torch.float64,
) -> tuple[Tensor, Tensor]:
    """The log-sums, (b, m), and the means in bandwidths, (b, m, columns), in `dtype`.

    Without a moment, the second is (b, m, 1): the log-densities, if the weights are equal.
    `data` is (b, n, d), `queries` (b, m, d), and each problem lies about the origin. Its weights,
    (b, n), have a largest of 1. The whole batch goes through the tiers together.
    """
    problem, listing = _as_one(data, queries, bandwidth, log2_weights, reduction, dtype)
    with on_device_of(data):
        for run, rounding, *_ in _tiers(problem, precision):
            found = run(problem, listing)
            if rounding is None or bounds.all_trusted(rounding, problem, found.farthest):
                break
            if bounds.trusted(rounding, problem, found).all():
                break
    return _apart(found.log_sum, queries)[..., 0], _apart(found.value, queries)


def uncentred_log_densities(
    data: Tensor,
    queries: Tensor,
    bandwidth: tuple[float, ...],
    reduction: Reduction,
    precision: Precision,
    dtype: torch.dtype,
) -> Tensor | None:
    """(b, m), or None unless the problems lie close enough together for the fastest tier."""
    problem, listing = _as_one(data, queries, bandwidth, None, reduction, dtype)
    run, rounding, *_ = _tiers(problem, precision)[0]
    if rounding is None:
        return None
    with on_device_of(data):
        found = run(problem, listing)
    is_trusted = bounds.all_trusted(rounding, problem, found.farthest)
    return _apart(found.value, queries)[..., 0] if is_trusted else None


def _tiers(problem: Problem, precision: Precision) -> Sequence[Tier]:
    return back_end("_pairs.sums", problem.data.device).tiers(problem, precision, _TUNING)


def _as_one(
    data: Tensor,
    queries: Tensor,
    bandwidth: tuple[float, ...],
    log2_weights: Tensor | None,
    reduction: Reduction,
    dtype: torch.dtype,
) -> tuple[Problem, _OwnTiles]:
    (b, n, d), m, tile = data.shape, queries.shape[1], lister_for(data.device).TILE
    make = _kept_tiles if _is_small(b, n, m, tile) else _OwnTiles.of
    listing = make(b, n, m, d, tile, data.device)
    weights = Weights(listing.padding, math.log(n), math.log(n))  # bounds for every problem
    if log2_weights is not None:
        log_range = math.log(n) - LN2 * float(log2_weights.nan_to_num(neginf=0).min())
        log2 = pad(log2_weights, (0, -n % tile), value=-math.inf).flatten()
        weights = weights._replace(log2=log2, log_range=log_range)
    finish = LogDensity(dtype) if reduction.moment == "none" else Mean(dtype)
    points = _joined(data, tile), _joined(queries, tile)
    return Problem(*points, bandwidth, weights, reduction, finish), listing


def _apart(rows: Tensor, queries: Tensor) -> Tensor:
    """(b, m, columns), from a row for each of the joined queries."""
    b, m, _ = queries.shape
    by_problem = rows.view(b, len(rows) // b, -1)
    return by_problem if by_problem.shape[1] == m else by_problem[:, :m]


def _joined(points: Tensor, tile: int) -> Tensor:
    """Each problem's last point fills up its last tile."""
    if extra := -points.shape[1] % tile:
        points = torch.cat([points, points[:, -1:].expand(-1, extra, -1)], 1)
    return points.flatten(0, 1).contiguous()
