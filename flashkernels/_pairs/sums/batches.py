"""A batch of problems of one size, summed a bounded number of them at a time."""

import math

import torch
from torch import Tensor

from flashkernels._pairs.sums.problem import (
    LogDensity,
    Mean,
    Precision,
    Problem,
    Reduction,
    Weights,
)
from flashkernels._pairs.sums.run import solve
from flashkernels._pairs.sums.shapes import LN2
from flashkernels._pairs.tree.boxes import tree_end

# Each problem is padded to whole tiles. This many padded coordinates are made at a time, or as many
# as the batch itself has.
PADDED_ENTRIES = 1 << 23


def sums(
    data: Tensor,
    queries: Tensor,
    bandwidth: tuple[float, ...],
    log2_weights: Tensor | None,
    reduction: Reduction,
    precision: Precision,
    dtype: torch.dtype = torch.float64,
) -> tuple[Tensor, Tensor]:
    """The log-sums, (b, m), and the means in bandwidths, (b, m, columns), in `dtype`.

    Without a moment, the second is (b, m, 1): the log-densities, if the weights are equal.
    `data` is (b, n, d), and `queries` (b, m, d). A problem's weights, (b, n), have a largest of 1.
    """
    (b, n, d), m, tile = data.shape, queries.shape[1], tree_end(data.device).TILE
    log_range = math.log(n)  # with log(n) for the total, these are bounds for every problem
    if log2_weights is not None:
        log_range -= LN2 * float(log2_weights.nan_to_num(neginf=0).min())
    finish = LogDensity(dtype) if reduction.moment == "none" else Mean(dtype)
    step = max(PADDED_ENTRIES, b * (n + m) * d) // ((n + -n % tile + m + -m % tile) * d) + 1
    parts = []
    for first in range(0, b, step):
        x, q, log2 = (
            None if given is None else given[first : first + step].flatten(0, 1).contiguous()
            for given in (data, queries, log2_weights)
        )
        assert x is not None
        assert q is not None
        weights, members = Weights(log2, math.log(n), log_range), len(x) // n
        problem = Problem(x, q, bandwidth, weights, reduction, finish, precision=precision)
        parts.append(solve(problem._replace(members=members))[:2])
    log_sum, value = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
    return log_sum.view(b, m), value.view(b, m, -1)
