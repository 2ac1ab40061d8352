"""Packed points for the local tiers, whose error does not grow with the data's extent.

A sample is two float32s, high + low, about one centre for all. A tile of queries has a float32
centre of its own, and a sweep brings each sample there as (high - centre) + low. Both roundings are
then relative to the sample's distance from the tile.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._pairs.sums.bounds import DIFFERENCE_CLIP
from flashkernels._pairs.sums.problem import Problem
from flashkernels._pairs.sums.shapes import SCALE
from flashkernels._pairs.sums.visits import Listing
from flashkernels._pairs.tile_tree import by_tile


class LocalPoints(NamedTuple):
    """Rows are padded to whole tiles."""

    high: Tensor
    low: Tensor
    log2_weights: Tensor
    queries: Tensor  # about their tiles' centres
    centres: Tensor
    radius: Tensor  # for each query, as `Sums` has it


def pack(problem: Problem, visits: Listing, width: int) -> LocalPoints:
    """With zeros beyond the points' own axes, up to `width`."""
    (n, d), m, tile = problem.data.shape, len(problem.queries), visits.tile
    origin, scale = visits.centres[len(visits.counts) // 2], problem.scale()

    def packed(points: Tensor) -> Tensor:
        z = (points - origin).mul_(scale).clamp_(-DIFFERENCE_CLIP, DIFFERENCE_CLIP)
        return z if width == d else pad(z, (0, width - d))

    samples = by_tile(packed(problem.data), tile).flatten(0, 1)
    high, centres = samples.float(), packed(visits.centres).float()
    queries = by_tile(packed(problem.queries), tile)
    lengths = queries.norm(dim=2)
    queries = queries - centres[:, None]
    # Two float32s miss a sample by 2^-48 of its size, which is one rounding of 2^-24 of that size.
    radius = (queries.norm(dim=2) + lengths * 2**-24) / SCALE
    radius = radius.masked_fill_(lengths > DIFFERENCE_CLIP / 2, torch.inf).flatten()[:m]
    log2 = high.new_zeros(n) if problem.weights.log2 is None else problem.weights.log2.float()
    log2 = pad(log2, (0, -n % tile), value=-torch.inf)
    return LocalPoints(high, (samples - high).float(), log2, queries.float(), centres, radius)
