"""The schedule for a batch of problems: a tile of queries visits the samples of its own problem.

The problems are centred, padded to whole tiles and joined into one, which the usual tiers sweep.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._pairs.sums import bounds
from flashkernels._pairs.sums.problem import (
    LogDensity,
    Precision,
    Problem,
    Reduction,
    Tuning,
    Weights,
)
from flashkernels._pairs.sums.shapes import LN2
from flashkernels._pairs.sums.visits import Listing, lister_for
from flashkernels._runtime.devices import back_end, on_device_of


@dataclass(frozen=True)
class _OwnTiles(Listing):
    points: Tensor  # the joined queries
    query_tiles: int  # of each problem
    sample_tiles: int

    @property
    def device(self) -> torch.device:
        return self.points.device

    @property
    def tile(self) -> int:
        return len(self.points) // len(self.counts)

    @property
    def centres(self) -> Tensor:
        return self.points.new_zeros(len(self.counts), self.points.shape[1], dtype=torch.float64)

    def listed(self, first: int, starts: NDArray[np.int64]) -> Tensor:
        problems = np.arange(first, first + len(starts) - 1) // self.query_tiles
        tiles = problems[:, None] * self.sample_tiles + np.arange(self.sample_tiles)
        return torch.from_numpy(tiles.astype(np.int32).ravel()).to(self.device, non_blocking=True)


def sums(
    data: Tensor,
    queries: Tensor,
    bandwidth: tuple[float, ...],
    log2_weights: Tensor | None,
    reduction: Reduction,
    precision: Precision,
) -> tuple[Tensor, Tensor]:
    """The log-sums, (b, m), and the means in bandwidths, (b, m, columns), in float64.

    `data` (b, n, d) and `queries` (b, m, d) are finite, and each problem lies about the origin. Its
    weights, (b, n), have a largest of 1. The whole batch goes through the tiers together.
    """
    (b, n, _), m, tile = data.shape, queries.shape[1], lister_for(data.device).TILE
    x, q = _joined(data, tile), _joined(queries, tile)
    log_total = log_range = math.log(n)  # bounds for every problem
    if log2_weights is None:
        log2_weights = data.new_zeros(b, n)
    else:
        log_range -= LN2 * float(log2_weights.nan_to_num(neginf=0).min())
    log2 = pad(log2_weights, (0, -n % tile), value=-math.inf) if n % tile else log2_weights
    weights = Weights(log2.flatten(), log_total, log_range)
    problem = Problem(x, q, bandwidth, weights, reduction, LogDensity(x.dtype)).unfinished()

    query_tiles, sample_tiles = len(q) // (b * tile), len(x) // (b * tile)
    listing = _OwnTiles(np.full(b * query_tiles, sample_tiles), q, query_tiles, sample_tiles)
    tiers = back_end("_pairs.sums", x.device).tiers(
        problem, precision, Tuning(schedule="own_problem")
    )
    with on_device_of(x):
        for run, rounding, _ in tiers:
            found = run(problem, listing)
            if rounding is None or bounds.all_trusted(rounding, problem, found.farthest):
                break
            if bounds.trusted(rounding, problem, found).all():
                break
    return found.log_sum.view(b, -1)[:, :m], found.value.view(b, len(q) // b, -1)[:, :m]


def _joined(points: Tensor, tile: int) -> Tensor:
    """Each problem's last point fills up its last tile."""
    if extra := -points.shape[1] % tile:
        points = torch.cat([points, points[:, -1:].expand(-1, extra, -1)], 1)
    return points.flatten(0, 1).contiguous()
