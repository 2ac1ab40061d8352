"""A problem with any number of members, summed a bounded number of them at a time."""

from typing import NamedTuple

import torch
from torch import Tensor

from flashkernels._pairs.halves import FLOAT64_ROUNDOFF
from flashkernels._pairs.sums import progress, run
from flashkernels._pairs.sums.plan import Stage
from flashkernels._pairs.sums.problem import Problem, Reduction, Sums, per_axis
from flashkernels._pairs.sums.shapes import LN2
from flashkernels._pairs.tree.boxes import tree_end
from flashkernels._runtime import devices

# Each member is padded to whole tiles. This many padded coordinates are made at a time, or as many
# as the batch itself has.
PADDED_ENTRIES = 1 << 23
_TINY = 1024  # members of up to this many pairs would leave their tiles almost empty
_STORED_ERROR = 1e-10  # in u, which is a tenth of what the precision "float64" allows


class _Storing(NamedTuple):
    """Where torch's stored product beats almost empty tiles."""

    pairs_per_axis: int  # of a member, at most
    many: int  # the fewest members times axes that repay its launches
    entries: int  # that it stores at a time


_ON_A_GPU, _ON_A_CPU = _Storing(_TINY, 1 << 17, 1 << 25), _Storing(3, 1 << 13, 1 << 19)


def solve(problem: Problem) -> Sums:
    """As `run.solve`. Members have no left-out samples and no values."""
    (data, queries, *_), members = problem, problem.members
    if members == 1:
        return run.solve(problem)
    n, m, tile = len(data) // members, len(queries) // members, tree_end(data.device).TILE
    is_plain = problem.reduction == Reduction() and problem.purpose.use == "result"
    limits, d = _ON_A_GPU if devices.uses_triton(data.device) else _ON_A_CPU, data.shape[1]
    is_tiny = n * m <= min(_TINY, limits.pairs_per_axis * d)
    if is_plain and is_tiny and members * (d + 8) >= limits.many:
        sums = _stored(problem, n, m, limits.entries)
        if sums is not None:
            return sums
    padded = (n + -n % tile + m + -m % tile) * d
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


def _stored(problem: Problem, n: int, m: int, entries: int) -> Sums | None:
    """Plain Gaussian sums from a batched product in float64, unless the points are too wide for it.

    A member's points count from its first sample. If none is farther than R bandwidths from there,
    each u errs by at most 2 (d + 8) R^2 roundoffs.
    """
    d, log2 = len(problem.bandwidth), problem.weights.log2
    scale = per_axis(problem.bandwidth, problem.data.device, 1.0, -1)
    step = entries // (n * m + (n + m) * d) + 1
    data, queries = problem.data.view(-1, n, d), problem.queries.view(-1, m, d)
    parts, widest = [], []
    for first in range(0, len(data), step):
        own = slice(first, first + step)
        centre = data[own, :1].double()
        x, q = (z[own].to(centre, copy=True).sub_(centre).mul_(scale) for z in (data, queries))
        of_x, of_q = (torch.linalg.vector_norm(z, dim=2).square_().div_(-2) for z in (x, q))
        logs = of_x if log2 is None else of_x + LN2 * log2.view(-1, n)[own]
        parts.append((logs[:, None].baddbmm(q, x.mT).logsumexp(2) + of_q).flatten())
        widest += [of_x.min(), of_q.min()]
    if not -4 * (d + 8) * FLOAT64_ROUNDOFF * float(torch.stack(widest).min()) <= _STORED_ERROR:
        return None
    if watcher := progress.announce(problem.pairs):
        watcher.advance(problem.pairs)
        watcher.end_stage(Stage("all_pairs", "float64"), len(problem.queries), len(problem.queries))
    log_sum = torch.cat(parts)
    return Sums(log_sum, problem.finished(log_sum, log_sum))


def total_weights(problem: Problem) -> Tensor:
    """Of each member of a weighted problem, (members, 1). `Weights` has only the largest."""
    assert problem.weights.log2 is not None
    return problem.weights.log2.view(problem.members, -1).exp2().sum(1, keepdim=True)


def log_densities(problem: Problem, log_sum: Tensor) -> Tensor:
    if problem.members == 1 or problem.weights.log2 is None:
        return log_sum - problem.log_constant
    constants = total_weights(problem).log() - problem.log_height
    return (log_sum.view(problem.members, -1) - constants).flatten()
