"""The CUDA back end.

A sweep takes three launches: one packs the points, one sums tiles of queries over parts of the
samples, and one merges the parts and certifies each query. The host then waits, once.
"""

import math
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, NamedTuple

from flashkernels._pairs.sums import bounds, certify, progress
from flashkernels._pairs.sums.bounds import PRODUCTS, Arithmetic, Rounding
from flashkernels._pairs.sums.gpu import (
    cumulative,
    differences,
    finishing,
    grid,
    packing,
    parts,
    products,
)
from flashkernels._pairs.sums.problem import Problem, Sums, Tiles, Visits
from flashkernels._pairs.tensor_cores import TensorCores, tensor_cores_of
from flashkernels._runtime.mailbox import mailbox

__all__ = ["cumulative", "grid", "rounding", "sweep"]

_MODULES: dict[str, Any] = dict.fromkeys(PRODUCTS, products)
_MODULES |= {"float32": differences, "float64": differences}
_RECIPES: dict[Hashable, "_Recipe"] = {}
_MOST_RECIPES = 256


def rounding(problem: Problem, arithmetic: Arithmetic) -> Rounding:
    """For any arithmetic but float64."""
    cores = tensor_cores_of(problem.data.device)
    return _rounding(arithmetic, len(problem.bandwidth), packing.has_low_parts(problem), cores)


@lru_cache(maxsize=64)
def _rounding(arithmetic: Arithmetic, d: int, has_low_parts: bool, cores: TensorCores) -> Rounding:
    if arithmetic in PRODUCTS:
        return bounds.product_rounding(d, cores, is_local=arithmetic == "local products")
    return bounds.exact_point_rounding(d, has_low_parts)


class _Recipe(NamedTuple):
    """All of a sweep that follows from shapes and options, and so serves many calls."""

    form: packing.Form
    kernel: parts.Kernel
    finisher: finishing.Finisher


def sweep(
    problem: Problem, arithmetic: Arithmetic, visits: Visits | None, tiles: Tiles | None
) -> Sums:
    """Over the near tiles if there are `visits`, and else over all pairs."""
    form, kernel, finisher = _recipe(problem, arithmetic, visits and visits.skipped, tiles)
    packed = packing.pack(problem, form, visits)
    values = None
    if problem.reduction.values is not None:
        values = _MODULES[arithmetic].laid_out(packing.sorted_values(problem, packed), arithmetic)
    report, watcher = mailbox(problem.data.get_device(), 2), progress.current()
    report.clear()
    results = None
    for batch in parts.batches(kernel, visits, watcher is not None):
        partials = parts.launch(kernel, batch, packed, values)
        results = results or finishing.new_results(problem)
        finishing.merge(problem, finisher, batch, packed, partials, results, report.tensor)
        del partials  # before the next batch's are made
        if watcher:
            watcher.expect(pairs := batch.pairs())
            results[0][0].item()  # or a bar would count launches
            watcher.advance(pairs)
    assert results is not None
    log_sum, value, radius = results
    if problem.purpose.use == "floor":
        return Sums(log_sum, value)
    report.post()
    leaves_some, extent = report.collect(2).tolist()
    if extent == math.inf:
        problem.require_finite()
    return Sums(log_sum, value, not leaves_some, extent, radius)


def _recipe(
    problem: Problem, arithmetic: Arithmetic, skipped: float | None, tiles: Tiles | None
) -> _Recipe:
    """`skipped` is None over all pairs."""
    data, queries, widths, (log2, *totals), reduction, _, purpose, precision, *_ = problem
    is_round = widths.count(widths[0]) == len(widths)
    key = (
        arithmetic, skipped, tiles, data.shape, queries.shape[0], problem.members, data.dtype,
        queries.dtype, is_round, log2 is None, *totals, reduction[:2], reduction.on_sphere,
        reduction.includes_own_term, queries is data, problem.peaks_at_own_term, problem.columns,
        purpose, precision, device := data.device, tensor_cores_of(device),
    )  # fmt: skip
    if (recipe := _RECIPES.get(key)) is None:
        limits = None
        if arithmetic != "float64":
            limits = certify.limits_for(problem, rounding(problem, arithmetic), skipped or 0.0)
        form = packing.form_of(problem, arithmetic)
        kernel = _MODULES[arithmetic].kernel_for(problem, form, limits, skipped is not None, tiles)
        if len(_RECIPES) >= _MOST_RECIPES:
            _RECIPES.clear()
        finisher = finishing.finisher_for(problem, form, kernel, limits, skipped is not None)
        recipe = _RECIPES[key] = _Recipe(form, kernel, finisher)
    return recipe
