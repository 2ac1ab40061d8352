"""The schedule for a batch of problems: a tile of queries visits the samples of its own problem.

The problems are centred, padded to whole tiles and joined into one, which the usual tiers sweep.
"""

import math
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
    (b, n, d), m, tile = data.shape, queries.shape[1], lister_for(data.device).TILE
    make = _kept_tiles if _is_small(b, n, m, tile) else _OwnTiles.of
    listing = make(b, n, m, d, tile, data.device)
    weights = Weights(listing.padding, math.log(n), math.log(n))  # bounds for every problem
    if log2_weights is not None:
        log_range = math.log(n) - LN2 * float(log2_weights.nan_to_num(neginf=0).min())
        log2 = pad(log2_weights, (0, -n % tile), value=-math.inf).flatten()
        weights = weights._replace(log2=log2, log_range=log_range)
    finish = LogDensity(dtype) if reduction.moment == "none" else Mean(dtype)
    problem = Problem(
        _joined(data, tile), _joined(queries, tile), bandwidth, weights, reduction, finish
    )

    tiers = back_end("_pairs.sums", data.device).tiers(problem, precision, _TUNING)
    with on_device_of(data):
        for run, rounding, _ in tiers:
            found = run(problem, listing)
            if rounding is None or bounds.all_trusted(rounding, problem, found.farthest):
                break
            if bounds.trusted(rounding, problem, found).all():
                break
    rows = listing.query_tiles * tile
    log_sum, value = found.log_sum.view(b, rows), found.value.view(b, rows, -1)
    return (log_sum, value) if rows == m else (log_sum[:, :m], value[:, :m])


def _joined(points: Tensor, tile: int) -> Tensor:
    """Each problem's last point fills up its last tile."""
    if extra := -points.shape[1] % tile:
        points = torch.cat([points, points[:, -1:].expand(-1, extra, -1)], 1)
    return points.flatten(0, 1).contiguous()
