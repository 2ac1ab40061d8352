"""The CUDA back end.

Each tier packs the points, sweeps tiles of queries over parts of the samples, and merges the
parts. Over all pairs the host waits for the packing alone, which tells it the input's extent.
"""

import math
from functools import lru_cache, partial

import torch

from flashkernels._pairs.sums import bounds
from flashkernels._pairs.sums.gpu import (
    crowds,
    cumulative,
    differences,
    grid,
    listing,
    local_products,
    one_launch,
    products,
    wide_products,
)
from flashkernels._pairs.sums.problem import Precision, Problem, Tuning
from flashkernels._pairs.sums.tiers import Costs, Tier
from flashkernels._pairs.tensor_cores import TensorCores, tensor_cores_of

__all__ = ["COSTS", "cumulative", "grid", "listing", "near_tiers", "tiers"]

COSTS = Costs(
    axes_in_a_pair=20, sort=7e9, sorted_point=5000, check=0,
    search=8e9, searched_entry=15, searched_share=0.2,
    grid=1.5e9, grid_axis=100, grid_term=6, grid_node=20,
)  # fmt: skip
# In fewer dimensions, direct differences cost no more than the exponential itself.
TENSOR_CORES_FROM = 4

_EXACT = Tier(partial(differences.run, dtype=torch.float64), None)


def tiers(problem: Problem, precision: Precision, tuning: Tuning) -> tuple[Tier, ...]:
    """For all pairs, fastest first."""
    if precision == "float64":
        return (_tuned(_EXACT, tuning),)
    d, cores = len(problem.bandwidth), tensor_cores_of(problem.data.device)
    usual = _usual_tiers(d, precision, tuning, cores)
    if (
        tuning.tiles is not None
        or tuning.tensor_cores is not None
        or tuning.schedule == "own_problem"
    ):
        return usual
    if one_launch.applies(problem):
        return _one_launch(d), *usual
    if _is_wide(problem, precision):
        return _wide_products(d, cores), _in_crowds(d, cores), *usual[1:]
    return usual


def near_tiers(problem: Problem, precision: Precision) -> tuple[Tier, ...]:
    """For listed tiles. Products about one centre are the fastest, where the data is narrow."""
    if precision == "float64":
        return (_EXACT,)
    d, cores, found = len(problem.bandwidth), tensor_cores_of(problem.data.device), []
    if _is_wide(problem, precision):
        found.append(_wide_products(d, cores))
    if d >= TENSOR_CORES_FROM:
        found.append(_products(d, precision, cores))
    if d > bounds.AXIS_CHUNK:
        found.append(_in_crowds(d, cores))
    elif d >= TENSOR_CORES_FROM and problem.reduction.values is None:
        found.append(Tier(local_products.run, bounds.local_product_rounding(d, cores), "tile"))
    rounding = bounds.moved_in_float32(bounds.difference_rounding(d))
    return *found, Tier(differences.run_locally, rounding, "tile"), _EXACT


@lru_cache(maxsize=64)
def _usual_tiers(
    d: int, precision: Precision, tuning: Tuning, cores: TensorCores
) -> tuple[Tier, ...]:
    single = Tier(partial(differences.run, dtype=torch.float32), bounds.difference_rounding(d))
    if d >= TENSOR_CORES_FROM if tuning.tensor_cores is None else tuning.tensor_cores:
        return _tuned(_products(d, precision, cores), tuning), single, _EXACT
    return _tuned(single, tuning), _EXACT


def _tuned(tier: Tier, tuning: Tuning) -> Tier:
    return tier._replace(run=partial(tier.run, tiles=tuning.tiles))  # type: ignore[call-arg]


def _products(d: int, precision: Precision, cores: TensorCores) -> Tier:
    return Tier(partial(products.run, split=precision != "fast"), bounds.product_rounding(d, cores))


def _in_crowds(d: int, cores: TensorCores) -> Tier:
    return Tier(crowds.run, bounds.product_rounding(d, cores), "crowd")


def _is_wide(problem: Problem, precision: Precision) -> bool:
    is_long = problem.pairs >= wide_products.FEWEST_PAIRS
    return is_long and precision == "float32" and wide_products.applies(problem)


def _wide_products(d: int, cores: TensorCores) -> Tier:
    """Beyond the reach, the product's error alone would be the whole of the absolute tolerance."""
    rounding = bounds.wide_product_rounding(d, cores)
    reach = math.sqrt(bounds.ABSOLUTE / rounding.product)
    return Tier(partial(wide_products.run, reach=reach), rounding)


@lru_cache(maxsize=16)
def _one_launch(d: int) -> Tier:
    return Tier(one_launch.run, bounds.uncentred_rounding(d))
