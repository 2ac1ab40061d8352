"""The one loop: run a stage, keep the queries that it vouches for, and pass on the rest."""

import math

import torch
from torch import Tensor

from flashkernels._pairs.sums import grid, near_tiles, nearest_samples, progress
from flashkernels._pairs.sums.plan import Plan, Stage, plan_for
from flashkernels._pairs.sums.problem import Problem, Sums
from flashkernels._pairs.sums.profiles import profile_of
from flashkernels._pairs.sums.samples import Prepared
from flashkernels._runtime.devices import back_end, on_device_of


def solve(problem: Problem) -> Sums:
    """The problem's sums, from the back end of its device."""
    if not problem.queries.shape[0]:
        problem.require_finite()
        nothing = problem.data.new_empty(0, dtype=torch.float64)
        value = problem.finished(nothing, nothing.view(0, problem.columns))
        return Sums(nothing, value, radius=nothing.clone())
    with on_device_of(problem.data):
        return run(plan_for(problem, profile_of(problem.data.device)), problem)


def run(plan: Plan, problem: Problem) -> Sums:
    whole: Sums | None = None
    rows, rest, tried = None, problem, None
    for stage in plan.stages:
        if tried and len(rest.queries) >= plan.replanned_from and rows is not None and whole:
            anew = plan_for(rest, profile_of(rest.data.device), tried)._replace(
                replanned_from=math.inf
            )
            return _with_rows(whole, rows, run(anew, rest))
        count, is_sweep = rest.queries.shape[0], stage.schedule in ("all_pairs", "tree")
        if count < stage.fewest_queries or (is_sweep and stage.arithmetic == tried):
            continue
        if stage.schedule == "tree" and rest.prepared is None:  # later stages need the same tree
            rest = rest._replace(prepared=Prepared())
        tried, watcher = stage.arithmetic if is_sweep else tried, progress.current()
        found = _run_stage(stage, rest, plan)
        left = None if found.leaves_none else _left(found, rest)
        if watcher:
            watcher.end_stage(stage, count, count - (0 if left is None else len(left)))
        whole = found if whole is None or rows is None else _with_rows(whole, rows, found)
        if left is None or not len(left):
            return whole
        rows, rest = left if rows is None else rows[left], _only(rest, left)
    raise AssertionError("a plan ends in float64, which leaves no query")


def _run_stage(stage: Stage, problem: Problem, plan: Plan) -> Sums:
    end = back_end("_pairs.sums", problem.data.device)
    if stage.schedule == "all_pairs":
        found: Sums = end.sweep(problem, stage.arithmetic, None, stage.tiles)
    elif stage.schedule == "tree":
        visits = near_tiles.visits_of(problem, plan.survey)
        found = end.sweep(problem, stage.arithmetic, visits, stage.tiles)
    else:
        problem.require_finite()
        if stage.placed is not None:
            log_sum, mean, kept = grid.run(problem, stage.placed, end.grid.convolve)
        else:
            log_sum, mean, kept = nearest_samples.sums(problem, plan.is_forced)
        value = problem.finished(log_sum, mean)
        found = Sums(log_sum.where(kept, math.nan), value, leaves_none=False)
    return found


def _left(found: Sums, problem: Problem) -> Tensor:
    """The rows to pass on. A member of a batch goes on as a whole."""
    is_left = found.log_sum.isnan()
    if problem.members > 1:
        by_member = is_left.view(problem.members, -1)
        is_left = by_member.any(1, keepdim=True).expand_as(by_member).flatten()
    return is_left.nonzero()[:, 0]


def _only(problem: Problem, rows: Tensor) -> Problem:
    if len(rows) == len(problem.queries):
        return problem  # whose queries may be its samples, and are then sorted once
    if problem.members == 1:
        return problem.only(rows)
    n, m = (len(points) // problem.members for points in (problem.data, problem.queries))
    samples = (rows[::m] // m * n)[:, None] + torch.arange(n, device=rows.device)
    return problem.only(rows).over(samples.flatten())._replace(members=len(samples))


def _with_rows(whole: Sums, rows: Tensor, found: Sums) -> Sums:
    whole.log_sum[rows], whole.value[rows] = found.log_sum, found.value
    return whole
