"""The schedule "tree": a tile of queries visits only the tiles of samples that can matter to it.

A query has a *floor*: the log of the largest term that it can lose from every sample at once. A
tile is skipped if its heaviest weight, times the kernel at the gap between the boxes, is under the
floor of every query. Where a moment is wanted, the kernel counts 1 + u times, which bounds both u
and r. A compact kernel skips the tiles beyond its edge, and loses nothing.

A floor is a share of a lower bound on the query's sum. That is its own term if it is a sample, and
else the sum over one sample of each tile, which is the same problem on fewer points.
"""

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from flashkernels._pairs.sums import certify, plan
from flashkernels._pairs.sums.problem import LogDensity, Problem, Purpose, Visits
from flashkernels._pairs.sums.samples import Prepared, recall
from flashkernels._pairs.sums.shapes import COMPACT, LN2
from flashkernels._pairs.tree.boxes import Reach, Tree, by_tile, sketched, tree_end, tree_of
from flashkernels._runtime.devices import back_end

if TYPE_CHECKING:
    from flashkernels._pairs.sums.survey import Survey


def visits_of(problem: Problem, survey: "Survey | None") -> Visits:
    data, prepared, widths = problem.data, problem.prepared, problem.bandwidth
    if data.device.type == "cpu":  # whose sort needs finite points. A GPU looks as it packs them.
        problem.require_finite()
    sort = tree_end(data.device).sort
    axes = recall(
        prepared, "axes", widths, lambda: (survey or plan.surveyed(problem)).axes.to(data.device)
    )

    def tree_of_samples() -> Tree:
        sketch = sketched(data, axes)
        order = recall(prepared, "order", (), lambda: sort(sketch.points))  # any width can use it
        return tree_of(sketch, order, _log_weights(problem))

    samples = queries = recall(prepared, "tree", widths, tree_of_samples)
    if problem.queries is not data:
        sketch = sketched(problem.queries, axes)
        queries = tree_of(sketch, sort(sketch.points))

    share = certify.skipped_share(problem)
    floors = _least_log_sums(problem, samples, queries) + math.log(share / len(data))
    if problem.purpose.use == "second moment":
        floors -= (certify.leverage(problem) * queries.sketch.lengths).log1p()
    return Visits(samples, queries, floors, _reach(problem), share)


def narrowed(visits: Visits, is_left: Tensor) -> tuple[Tensor, Visits]:
    """The rows of the queries that a stage has left, in the tree's order, and their visits."""
    order = visits.queries.order
    places = (is_left if order is None else is_left[order]).nonzero()[:, 0]
    queries = tree_of(visits.queries.sketch, places)._replace(order=None)
    rest = visits._replace(queries=queries, floors=visits.floors[places])
    return places if order is None else order[places], rest


def _log_weights(problem: Problem) -> Tensor | None:
    return None if problem.weights.log2 is None else problem.weights.log2 * LN2


def _reach(problem: Problem) -> Reach:
    kernel, moment, *_ = problem.reduction
    return Reach("compact" if kernel in COMPACT else kernel, moment != "none")


def _least_log_sums(problem: Problem, samples: Tree, queries: Tree) -> Tensor:
    """For the sorted queries. Those of a compact kernel are not used."""
    if problem.reduction.kernel in COMPACT or problem.peaks_at_own_term:
        return torch.zeros_like(queries.sketch.lengths)
    device, tile = problem.data.device, tree_end(problem.data.device).TILE

    def one_of_each_tile() -> tuple[Tensor, Tree, Prepared]:
        places = torch.arange(0, len(problem.data), tile, device=device)
        if (marks := _log_weights(problem)) is not None:
            marks = marks if samples.order is None else marks[samples.order]
            places += by_tile(marks, tile).argmax(1)  # the first of equals, and so never padding
        rows = places if samples.order is None else samples.order[places]
        return rows, tree_of(samples.sketch, places, marks)._replace(order=None), Prepared()

    rows, tree, prepared = recall(problem.prepared, "few", problem.bandwidth, one_of_each_tile)
    plain = problem.reduction._replace(moment="none", values=None)
    few = problem._replace(reduction=plain).over(rows)
    few = few._replace(
        finish=LogDensity(torch.float64), purpose=Purpose("floor"), prepared=prepared
    )
    if problem.purpose.use == "backward":  # whose weights exceed 1, so that no sum tells its depth
        few = few._replace(precision="float64")
    arithmetic, on_tree = plan.for_floors(few)
    visits = None
    if on_tree:  # a rough sum is enough
        visits = Visits(tree, queries, _least_log_sums(few, tree, queries) - 1, _reach(few), 0)
    log_sum: Tensor = back_end("_pairs.sums", device).sweep(few, arithmetic, visits, None).log_sum
    if arithmetic != "float64":  # less its tolerance, since u_min is at most log_total - log_sum
        most = certify.ABSOLUTE + certify.RELATIVE * few.weights.log_total
        log_sum = (
            log_sum.mul_(1 + certify.RELATIVE).sub_(most).nan_to_num_(-math.inf, neginf=-math.inf)
        )
    return log_sum if queries.order is None else log_sum[queries.order]
