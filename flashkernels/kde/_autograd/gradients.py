"""Gradients of the Gaussian log-density, from two sweeps and no matrix of pairs.

In bandwidths, with P_ij the share of sample j in the sum S_i of query i, and g the gradient that
comes in:

    dq_i = g_i sum_j P_ij (x_j - q_i)     the mean offset, which the forward sweep finds
    dx_j = sum_i g_i P_ij (q_i - x_j)     the same sweep over the queries, with weights g_i / S_i
    M = sum_ij g_i P_ij (x_j - q_i) (x_j - q_i)' = -(sum_i q_i dq_i' + sum_j x_j dx_j')

The bandwidth's gradient follows from M - I sum g. That of a lone number needs only M's trace, the
mean energy, which a forward sweep can find in place of the offset.

The last form of M magnifies errors by the points' distance from its origin. So a query that is very
far from that origin, like one that is very far from every sample, has its terms found directly.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from flashkernels._pairs.sums.certify import DEEPEST_GRADIENT
from flashkernels._pairs.sums.problem import (
    Mean,
    Moment,
    Problem,
    Purpose,
    Reduction,
    per_axis,
)
from flashkernels._pairs.sums.run import solve
from flashkernels.kde._bandwidth.forms import Frame
from flashkernels.kde._inputs import Inputs

# The ways back for a query: a sweep at the call's precision, one in float64, or term by term.
_SWEPT, _SWEPT_IN_FLOAT64, _BY_SHARES = range(3)
# Deeper than this, not even float64 cancels a pull's weight against its term.
_DEEPEST_IN_FLOAT64 = 1e10
# The same for a query's distance from the origin times that from its samples, in the second moment.
_LONGEST_LEVER = 1e10
_BLOCK_ENTRIES = 1 << 22


class Needs(NamedTuple):
    """Which gradients are wanted."""

    data: bool
    queries: bool
    bandwidth: bool
    weights: bool

    def moment(self, bandwidth: Tensor) -> Moment:
        """What the forward sweep must find."""
        if self.queries or (self.bandwidth and bandwidth.numel() > 1):
            return "offset"
        return "energy" if self.bandwidth else "none"


class Saved(NamedTuple):
    """What the forward sweep leaves, for each query."""

    log_sum: Tensor
    mean: Tensor  # (m, columns): the moment, in bandwidths
    radius: Tensor  # from the centre of the samples, if a second moment will need it


class Gradients(NamedTuple):
    """In float64, and empty where they are not needed."""

    data: Tensor
    queries: Tensor
    bandwidth: Tensor
    weights: Tensor  # for weights whose largest is 1


def forward(problem: Problem, inputs: Inputs, needs: Needs) -> Saved:
    is_second = needs.bandwidth and problem.reduction.moment == "offset"
    sums = inputs.solve(
        problem._replace(purpose=Purpose("second moment" if is_second else "gradient"))
    )
    m = len(sums.log_sum)
    radius = sums.log_sum.new_zeros(m, dtype=torch.float32) if sums.radius is None else sums.radius
    # Where every u overflows the mean is NaN, and the log-density a constant -inf.
    mean = sums.value.nan_to_num_(nan=0) if problem.columns else sums.value.new_empty(m, 0)
    return Saved(sums.log_sum, mean, radius.float())


def backward(
    problem: Problem,
    needs: Needs,
    frame: Frame,
    form: int,
    saved: Saved,
    g: Tensor,
) -> Gradients:
    """`form` is the bandwidth's number of dimensions."""
    d, nothing = len(frame.widths), g.new_empty(0)
    scale = per_axis(frame.widths, g.device, 1.0, -1)
    g = g.masked_fill(saved.log_sum == -math.inf, 0)
    second_moment = needs.bandwidth and problem.reduction.moment == "offset"
    dx = dq = dh = dw = nothing
    levers, depth = None, problem.weights.log_total - saved.log_sum
    way = (depth > DEEPEST_GRADIENT).char().masked_fill_(depth > _DEEPEST_IN_FLOAT64, _BY_SHARES)
    far_rows: list[Tensor] = []
    if second_moment:
        # The gradients sum to 0, so any origin will do. A central one loses the fewest digits.
        origin = problem.queries[saved.radius.argmin(0, keepdim=True)].double() if len(g) else 0
        q, x = ((points - origin) * scale for points in (problem.queries, problem.data))
        levers = q.norm(dim=1)
        is_far = levers * (depth + 1).sqrt() > _LONGEST_LEVER
        way.masked_fill_(is_far, _BY_SHARES)
    if needs.data or needs.weights or second_moment:
        dx, dw, far_rows = _pulls(problem, saved, way, g, levers, needs.weights)
    if problem.reduction.moment == "offset":
        dq = g[:, None] * saved.mean

    def products(left: Tensor, right: Tensor) -> Tensor:
        """The sum of the rows' outer products, or only its diagonal where that is enough."""
        return left.T @ right if form == 2 else (left * right).sum(0)

    if second_moment:
        swept = dq.masked_fill((way == _BY_SHARES)[:, None], 0) if far_rows else dq
        moment = -(products(q, swept) + products(x, dx))
    for offsets, pulls, weight_pulls in _direct_terms(problem, g, far_rows):
        dx += pulls.sum(0)
        if needs.weights:
            dw += weight_pulls.sum(0)
        if second_moment:
            moment += products(pulls.flatten(0, 1), offsets.flatten(0, 1))

    if second_moment and form == 2:
        excess, whitener = moment - g.sum().expand(d).diag(), frame.whitener(g.device)
        dh = whitener @ (excess + excess.T) @ whitener.T / 4
    elif second_moment:
        dh = (moment - g.sum()) * scale
    elif needs.bandwidth:
        dh = g @ (2 * saved.mean[:, 0] - d) * scale[0]
        dh = dh * scale[0] / 2 if form == 2 else dh  # a 1 x 1 matrix holds h^2

    def on_users_axes(gradient: Tensor) -> Tensor:
        return gradient * scale if frame.shear is None else gradient * scale @ frame.shear.T

    return Gradients(
        on_users_axes(dx) if needs.data else nothing,
        on_users_axes(dq) if needs.queries else nothing,
        dh,
        dw - g.sum() * math.exp(-problem.weights.log_total) if needs.weights else nothing,
    )


def _pulls(
    problem: Problem, saved: Saved, way: Tensor, g: Tensor,
    levers: Tensor | None, for_weights: bool,
) -> tuple[Tensor, Tensor, list[Tensor]]:  # fmt: skip
    """dx and, if asked for, sum_i g_i P_ij / w_j. Then the queries that no sweep could take.

    `levers` are the queries' distances from the origin of a second moment, if one will be found.
    The weights keep the forward sums' range, which bounds the depth of any term that matters.
    """
    data, log2_weights = problem.data, problem.weights.log2
    dx, dw = g.new_zeros(data.shape), g.new_zeros(len(data) if for_weights else 0)
    # These are not scaled to a largest of 1: one far query would cost the rest their digits.
    log2 = g.abs().log2_().sub_(saved.log_sum, alpha=1 / math.log(2))
    far_rows = []
    for own_way, sign, rows in _groups(g, way):
        if own_way == _BY_SHARES:
            far_rows.append(torch.arange(len(g), device=g.device)[rows])
            continue
        left_out = problem.reduction.left_out
        if left_out is not None and isinstance(rows, Tensor):
            left_out = torch.full_like(left_out, -1).index_put_((rows,), left_out[: len(rows)])
        weights = problem.weights._replace(log2=log2[rows])
        purpose = Purpose("backward", 1.0 if levers is None else 1 + float(levers[rows].max()))
        sums = solve(
            Problem(
                problem.queries[rows], data, problem.bandwidth, weights,
                Reduction(moment="offset", left_out=left_out), Mean(torch.float64), purpose,
                problem.precision if own_way == _SWEPT else "float64", problem.method,
            )
        )  # fmt: skip
        log_share = sums.log_sum
        if log2_weights is not None:
            log_share = log_share + log2_weights * math.log(2)
        dx.addcmul_(log_share.exp()[:, None], sums.value.nan_to_num_(nan=0), value=sign)
        if for_weights:
            dw.add_(sums.log_sum.exp(), alpha=sign)
    return dx, dw, far_rows


def _direct_terms(
    problem: Problem, g: Tensor, rows: list[Tensor]
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For blocks of a few far queries: q_i - x_j, that times g_i P_ij, and g_i P_ij / w_j."""
    log2, left_out = problem.weights.log2, problem.reduction.left_out
    scale = per_axis(problem.bandwidth, g.device, 1.0, -1)
    for block in torch.cat(rows).split(_BLOCK_ENTRIES // problem.data.numel() + 1) if rows else ():
        offsets = (problem.queries[block, None].double() - problem.data) * scale
        exponents = offsets.square().sum(2) / -2
        if left_out is not None:
            exponents.scatter_(1, left_out[block, None], -math.inf)
        log_weights = 0 if log2 is None else log2 * math.log(2)
        for _ in range(2):  # the first time, rounding may lose the weights beside the distances
            exponents -= (exponents + log_weights).logsumexp(1, keepdim=True)
        pulls = g[block, None] * (exponents + log_weights).exp()
        offsets.nan_to_num_()
        yield offsets, offsets * pulls[:, :, None], g[block, None] * exponents.exp()


def _groups(g: Tensor, way: Tensor) -> Iterator[tuple[int, float, Tensor | slice]]:
    """Queries that share a way and a sign of g: the way, the sign and their rows."""
    if not len(g):
        return
    low, high, first, last = torch.stack([*g.aminmax(), *way.aminmax()]).tolist()
    if not math.isfinite(high - low):  # loss scaling expects to see that in the result
        yield 0, math.nan, slice(None)
        return
    if first == last and (low > 0 or high < 0):
        yield int(first), math.copysign(1, low), slice(None)
        return
    for own in range(int(first), int(last) + 1):
        for sign in (-1, 1):
            if len(rows := ((way == own) & (g * sign > 0)).nonzero()[:, 0]):
                yield own, sign, rows
