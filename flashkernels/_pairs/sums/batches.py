"""A problem with any number of members, summed a bounded number of them at a time."""

import torch
from torch import Tensor

from flashkernels._pairs.sums import run
from flashkernels._pairs.sums.problem import Problem, Sums
from flashkernels._pairs.tree.boxes import tree_end

# Each member is padded to whole tiles. This many padded coordinates are made at a time, or as many
# as the batch itself has.
PADDED_ENTRIES = 1 << 23


def solve(problem: Problem) -> Sums:
    """As `run.solve`. Members have no left-out samples and no values."""
    (data, queries, *_), members = problem, problem.members
    if members == 1:
        return run.solve(problem)
    n, m, tile = len(data) // members, len(queries) // members, tree_end(data.device).TILE
    padded = (n + -n % tile + m + -m % tile) * data.shape[1]
    step = max(PADDED_ENTRIES, data.numel() + queries.numel()) // padded + 1
    if step >= members:
        return run.solve(problem)
    parts = []
    for first in range(0, members, step):
        own, asked = (slice(first * rows, (first + step) * rows) for rows in (n, m))
        part = problem._replace(
            data=data[own], queries=queries[asked], weights=problem.weights.only(own),
            members=min(step, members - first),
        )  # fmt: skip
        parts.append(run.solve(part)[:2])
    log_sum, value = map(torch.cat, zip(*parts, strict=True))
    return Sums(log_sum, value)


def total_weights(problem: Problem) -> Tensor:
    """Of each member of a weighted problem, (members, 1). `Weights` has only the largest."""
    assert problem.weights.log2 is not None
    return problem.weights.log2.view(problem.members, -1).exp2().sum(1, keepdim=True)


def log_densities(problem: Problem, log_sum: Tensor) -> Tensor:
    if problem.members == 1 or problem.weights.log2 is None:
        return log_sum - problem.log_constant
    constants = total_weights(problem).log() - problem.log_height
    return (log_sum.view(problem.members, -1) - constants).flatten()
