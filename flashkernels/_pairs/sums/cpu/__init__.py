"""The CPU back end."""

from functools import partial

import torch

from flashkernels._pairs.sums.bounds import difference_rounding
from flashkernels._pairs.sums.cpu import cumulative, differences, grid, listing
from flashkernels._pairs.sums.problem import Precision, Problem, Tuning
from flashkernels._pairs.sums.tiers import Costs, Tier

__all__ = ["COSTS", "cumulative", "grid", "listing", "near_tiers", "tiers"]

COSTS = Costs(
    axes_in_a_pair=13, sort=1.5e7, sorted_point=1500, check=1500,
    search=1e8, searched_entry=50, searched_share=0.6,
    grid=5e6, grid_axis=300, grid_term=2, grid_node=10,
)  # fmt: skip

_EXACT = Tier(partial(differences.run, dtype=torch.float64), None)


def tiers(problem: Problem, precision: Precision, tuning: Tuning) -> list[Tier]:
    """For all pairs, fastest first. They have nothing to tune."""
    rounding = difference_rounding(len(problem.bandwidth))
    single = Tier(partial(differences.run, dtype=torch.float32), rounding)
    return [_EXACT] if precision == "float64" else [single, _EXACT]


def near_tiers(problem: Problem, precision: Precision) -> list[Tier]:
    """For listed tiles, where the same float32 differences are local."""
    return [
        tier if tier is _EXACT else tier._replace(centre="tile")
        for tier in tiers(problem, precision, Tuning())
    ]
