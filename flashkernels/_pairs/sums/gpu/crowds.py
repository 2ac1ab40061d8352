"""Products in many dimensions, with a centre for each crowd of queries.

A product's error grows with the query's distance from the centre. Among hundreds of axes, the
middle of two clusters can be too far from both, and direct differences take ten times as long.
"""

import math

import torch
from torch import Tensor

from flashkernels._pairs.sums.gpu import products
from flashkernels._pairs.sums.problem import Problem, Sums
from flashkernels._pairs.sums.visits import Listing

# Every crowd packs the samples anew. There are sqrt(queries / this) crowds, so that stays cheap.
QUERIES_IN_A_CROWD = 1024

_PROBES = 128  # evenly spaced queries, among which each crowd has its seed


def run(problem: Problem, visits: Listing | None) -> Sums:
    """Over all pairs. Each radius is from the query's own centre, and the extent from any."""
    queries = problem.queries
    count = min(math.isqrt(len(queries) // QUERIES_IN_A_CROWD), _PROBES)
    if count < 2:
        return products.run(problem, None, split=True, about_queries=True)
    crowd, order = _nearest_seeds(queries, problem.scale(), count).sort(stable=True)
    parts = [
        products.run(problem.only(rows), None, split=True, about_queries=True)
        for rows in order.split(crowd.unique_consecutive(return_counts=True)[1].tolist())
    ]
    places = order.argsort()
    fields = zip(*(part[:3] for part in parts), strict=True)
    log_sum, value, radius = (torch.cat(field)[places] for field in fields)
    return Sums(log_sum, value, radius, max(part.farthest for part in parts))


def _nearest_seeds(queries: Tensor, scale: Tensor, count: int) -> Tensor:
    """Each seed is the probe that lies farthest from those before it. No result rests on them."""
    z = (queries - queries[0]).mul_(scale.to(queries.dtype))
    probes = z[:: math.ceil(len(z) / _PROBES)]
    apart, seeds = torch.cdist(probes, probes).cpu().numpy(), [0]
    while len(seeds) < count:
        seeds.append(int(apart[seeds].min(0).argmax()))
    return torch.cdist(z, probes[seeds]).argmin(1)
