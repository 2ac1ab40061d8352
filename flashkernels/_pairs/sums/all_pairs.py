"""The schedule that visits every pair, about one centre."""

import math
from collections.abc import Sequence

import torch

from flashkernels._pairs.sums import bounds
from flashkernels._pairs.sums.problem import Problem, Sums
from flashkernels._pairs.sums.tiers import Tier


def sums(problem: Problem, tiers: Sequence[Tier]) -> Sums:
    """The first tier's sums, with the rows that it cannot vouch for done again by the next."""
    rounding, found = tiers[0].rounding, tiers[0].run(problem, None)
    if rounding is None or bounds.all_trusted(rounding, problem, found.farthest):
        return found
    kept = bounds.trusted(rounding, problem, found)
    rows = (~kept).nonzero()[:, 0]
    if not len(rows):
        return found
    redone = sums(problem.only(rows), tiers[1:])
    found.log_sum[rows], found.value[rows] = redone.log_sum, redone.value
    tier = (~kept).to(torch.int8)
    if redone.tier is not None:
        tier[rows] += redone.tier
    return found._replace(tier=tier)


def sums_by(problem: Problem, tier: Tier) -> Sums:
    """By one tier, which the caller vouches for. Queries out of its range get no sum."""
    found = tier.run(problem, None)
    if tier.rounding is not None and found.farthest > tier.rounding.clip:
        assert found.radius is not None
        found.log_sum.masked_fill_(found.radius > tier.rounding.clip, -math.inf)
    return found
