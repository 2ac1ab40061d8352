"""Give each query to the fastest method that can answer it within the contract."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, partial
from importlib import import_module
from types import ModuleType

import torch

from flashkernels import _devices
from flashkernels.kde import _bounds, _grid
from flashkernels.kde._problem import Method, Precision, Problem, Sums, Tuning


def solve(problem: Problem, precision: Precision, tuning: Tuning | None) -> Sums:
    """The problem's sums, from the back end of its device."""
    if not problem.queries.shape[0]:
        problem.require_finite()
        nothing = problem.data.new_empty(0, dtype=torch.float64)
        shape = (0, problem.columns) if problem.columns else (0,)
        return Sums(nothing, nothing.new_empty(shape, dtype=problem.dtype), nothing.clone(), 0.0)
    with _on_device_of(problem):
        methods, forced = _methods(problem, precision, tuning), tuning and tuning.grid
        if precision == "float64" or forced is False or not _grid.applies(problem):
            return _cascade(problem, methods)
        return _by_grids(problem, methods, bool(forced))


def solve_by(problem: Problem, precision: Precision, tier: int) -> Sums:
    """The sums by one method, which the caller vouches for. Queries out of its range get none."""
    run, rounding = _methods(problem, precision, None)[tier]
    with _on_device_of(problem):
        sums = run(problem)
    if rounding is not None and sums.farthest > rounding.clip:
        sums.log_sum.masked_fill_(sums.radius > rounding.clip, -math.inf)
    return sums


def _methods(problem: Problem, precision: Precision, tuning: Tuning | None) -> Sequence[Method]:
    back_end = _back_end(_devices.uses_triton(problem.data.device))
    return back_end.methods(len(problem.bandwidth), precision, tuning)


@cache
def _back_end(triton: bool) -> ModuleType:
    return import_module("flashkernels.kde.gpu" if triton else "flashkernels.kde.cpu")


def _on_device_of(problem: Problem) -> AbstractContextManager[object]:
    data = problem.data
    elsewhere = data.is_cuda and data.get_device() != torch.cuda.current_device()
    return torch.cuda.device(data.device) if elsewhere else nullcontext()


def _by_grids(problem: Problem, methods: Sequence[Method], forced: bool) -> Sums:
    """A grid for the largest crowd of queries if it pays, and more grids or `methods` after."""
    back_end = _back_end(_devices.uses_triton(problem.data.device)).grid
    if not (forced or _grid.could_pay(problem, back_end.COSTS)):
        return _cascade(problem, methods)
    problem.require_finite()
    grid, share = _grid.place(problem)
    nodes = math.prod(grid.shape)
    # Each grid must serve a fair share, so that there are few of them.
    if not (forced or (share >= 1 / 16 and _grid.could_pay(problem, back_end.COSTS, share, nodes))):
        return _cascade(problem, methods)

    log_sum, value, kept = _grid.run(problem, grid, back_end.convolve)
    rest = (~kept).nonzero()[:, 0]
    outside = rest[:0]
    if len(rest) and _grid.could_pay(problem.only(rest), back_end.COSTS):
        missed = log_sum[rest].isnan()
        if missed.sum() < len(log_sum):
            outside, rest = rest[missed], rest[~missed]
    for rows, method in ((rest, _cascade), (outside, partial(_by_grids, forced=False))):
        if len(rows):
            redone = method(problem.only(rows), methods)
            log_sum[rows], value[rows] = redone.log_sum, redone.value
    return Sums(log_sum, value, log_sum[:0], math.nan)


def _cascade(problem: Problem, methods: Sequence[Method]) -> Sums:
    run, rounding = methods[0]
    sums = run(problem)
    if rounding is None or _bounds.all_trusted(rounding, problem, sums.farthest):
        return sums
    kept = _bounds.trusted(rounding, problem, sums)
    rows = (~kept).nonzero()[:, 0]
    if not len(rows):
        return sums
    redone = _cascade(problem.only(rows), methods[1:])
    sums.log_sum[rows] = redone.log_sum
    sums.value[rows] = redone.value
    tier = (~kept).to(torch.int8)
    if redone.tier is not None:
        tier[rows] += redone.tier
    return sums._replace(tier=tier)
