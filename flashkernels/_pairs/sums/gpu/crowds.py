"""Products in many dimensions, with a centre for each crowd of queries.

A product's error grows with the query's distance from the centre. Among hundreds of axes, the
middle of two clusters can be too far from both, and direct differences take ten times as long.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from flashkernels._pairs.sums.gpu import products
from flashkernels._pairs.sums.problem import Problem, Sums
from flashkernels._pairs.sums.visits import Listing, Visits

# Every crowd packs the samples anew. There are sqrt(queries / this) crowds, so that stays cheap.
QUERIES_IN_A_CROWD = 1024

_PROBES = 128  # evenly spaced queries, among which each crowd has its seed


def run(problem: Problem, visits: Listing | None) -> Sums:
    """Each radius is from the query's own centre, and the extent from any."""
    count = min(math.isqrt(len(problem.queries) // QUERIES_IN_A_CROWD), _PROBES)
    if count < 2:
        return products.run(problem, visits, split=True, about_queries=True)
    crowds = _crowds(problem, visits, count)
    parts = [
        products.run(problem.only(rows), lists, split=True, about_queries=True)
        for rows, lists in crowds
    ]
    places = torch.cat([rows for rows, _ in crowds]).argsort()
    fields = zip(*(part[:3] for part in parts), strict=True)
    log_sum, value, radius = (torch.cat(field)[places] for field in fields)
    return Sums(log_sum, value, radius, max(part.farthest for part in parts))


def _crowds(
    problem: Problem, visits: Listing | None, count: int
) -> list[tuple[Tensor, Listing | None]]:
    """The rows of each crowd, and their lists. A tile that has a list stays whole."""
    if visits is None:
        return [(rows, None) for rows in _by_nearest_seed(problem.queries, problem.scale(), count)]
    assert isinstance(visits, Visits)
    groups = [tiles.cpu() for tiles in _by_nearest_seed(visits.centres, problem.scale(), count)]
    return [(visits.rows_of(tiles, len(problem.queries)), visits.only(tiles)) for tiles in groups]


def _by_nearest_seed(points: Tensor, scale: Tensor, count: int) -> Sequence[Tensor]:
    """Each seed is the probe that lies farthest from those before it. No result rests on them."""
    z = (points - points[0]).mul_(scale.to(points.dtype))
    probes = z[:: math.ceil(len(z) / _PROBES)]
    apart, seeds = torch.cdist(probes, probes).cpu().numpy(), [0]
    while len(seeds) < count:
        seeds.append(int(apart[seeds].min(0).argmax()))
    nearest, order = torch.cdist(z, probes[seeds]).argmin(1).sort(stable=True)
    return order.split(nearest.unique_consecutive(return_counts=True)[1].tolist())
