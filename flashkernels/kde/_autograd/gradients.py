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

from flashkernels._pairs.sums import batches, certify
from flashkernels._pairs.sums.problem import Mean, Moment, Problem, Purpose, Reduction, per_axis
from flashkernels._pairs.sums.shapes import LN2
from flashkernels.kde._bandwidth.forms import Frame

# The ways back for a query: a sweep at the call's precision, one in float64, term by term, or none.
_SWEPT, _SWEPT_IN_FLOAT64, _BY_SHARES, _OVERFLOWED = range(4)
# Deeper than this, not even float64 cancels a pull's weight against its term.
_DEEPEST_IN_FLOAT64 = 1e10
# A query's *lever* is its distance from the second moment's origin. The same limit holds for that
# times its distance from its samples.
_LONGEST_LEVER = 1e10
# Float32 cannot take much more than a lever that magnifies its errors by this.
_MOST_GAIN = 6
_BLOCK_ENTRIES = 1 << 22


class Needs(NamedTuple):
    """Which gradients are wanted."""

    data: bool
    queries: bool
    bandwidth: bool
    weights: bool

    def moment(self, bandwidth: Tensor | float) -> Moment:
        """What the forward sweep must find."""
        is_several = isinstance(bandwidth, Tensor) and bandwidth.numel() > 1
        if self.queries or (self.bandwidth and is_several):
            return "offset"
        return "energy" if self.bandwidth else "none"


class Saved(NamedTuple):
    """What the forward sweep leaves."""

    log_sum: Tensor  # (m,)
    mean: Tensor  # (m, columns): the mean energy, or the mean offset divided by the widths
    origin: Tensor  # (1, d) for a second moment, and otherwise (0, d)


class _Group(NamedTuple):
    """Queries that go back together."""

    way: int
    sign: float  # of their g
    rows: Tensor | None  # None for all
    lever: float  # their longest


def for_gradients(problem: Problem, needs: Needs) -> Problem:
    """The forward sweep of a problem that has the moment which `needs` names."""
    if problem.reduction.moment != "offset":
        return problem._replace(purpose=Purpose("gradient"))
    purpose = Purpose("second moment" if needs.bandwidth else "gradient")
    return problem._replace(finish=_per_width(problem.bandwidth, 1.0), purpose=purpose)


def forward(problem: Problem) -> Saved:
    log_sum, value, _, _, radius = batches.solve(problem)
    if radius is not None and len(radius):
        # The gradients sum to 0, so any origin will do. A central one loses the fewest digits.
        origin = problem.queries.index_select(0, radius.argmin()).double()
    else:
        is_second = problem.purpose.use == "second moment"
        origin = log_sum.new_empty(int(is_second), len(problem.bandwidth))
    return Saved(log_sum, value if problem.columns else log_sum.new_empty(len(value), 0), origin)


def backward(
    problem: Problem, frame: Frame, needs: Needs, form: int, saved: Saved, g: Tensor
) -> list[Tensor | None]:
    """The four gradients in float64, or None. There must be a query.

    `form` is the bandwidth's number of dimensions, and its gradient has an entry for each axis if
    the moment is the offset. That of the weights is (members, n), for a largest weight of 1.
    """
    (log_sum, mean, origin), widths = saved, problem.bandwidth
    scale, is_second = per_axis(widths, g.device, 1.0, -1), problem.purpose.use == "second moment"
    q = problem.queries - origin if is_second else None
    levers = None if q is None else torch.linalg.vector_norm(q * scale, dim=1)
    groups = None
    if needs.data or needs.weights or is_second:
        groups = _one_group(problem, g, log_sum, levers)
    if not groups:  # where every u overflows, the mean is NaN and the log-density a constant
        g, mean = g.masked_fill(log_sum == -math.inf, 0), mean.nan_to_num(nan=0)
    g_column, dx, dh, dw, far = g.unsqueeze(1), None, None, None, None
    dq = g_column * mean if problem.reduction.moment == "offset" else None
    if groups is not None:
        groups = groups or list(_groups(problem, g, log_sum, levers))
        dx, dw = _pulls(problem, groups, log_sum, g, needs.weights)
        far = next((group.rows for group in groups if group.way == _BY_SHARES), None)

    if q is not None and dq is not None and dx is not None:
        swept, x = dq if far is None else dq.index_fill(0, far, 0), problem.data - origin
        if form == 2:  # I sum g - M, or else its diagonal
            deficit = (q.T @ swept + x.T @ dx) * scale[:, None] / scale
            deficit += g.sum().expand(len(widths)).diag()
        else:
            deficit = torch.cat([torch.addcmul(g_column, q, swept), x.mul_(dx)]).sum(0)
    for own, offsets, pulls, weight_pulls in () if far is None else _direct_terms(problem, g, far):
        assert dx is not None
        dx[own] += pulls.sum(0) * scale
        if dw is not None:
            dw[own] += weight_pulls.sum(0)
        if is_second:
            left, right = pulls.flatten(0, 1), offsets.flatten(0, 1)
            deficit -= left.T @ right if form == 2 else (left * right).sum(0)

    if is_second and form == 2:
        whitener = frame.whitener(g.device)
        dh = whitener @ (deficit + deficit.T) @ whitener.T / -4
    elif is_second:
        dh = deficit.mul_(per_axis(widths, g.device, -1.0, -1))
    elif needs.bandwidth:
        dh = g @ (2 * mean[:, 0] - len(widths)) / widths[0]
        dh = dh / (2 * widths[0]) if form == 2 else dh  # a 1 x 1 matrix holds h^2
    if dw is not None:
        g_sums = g.view(problem.members, -1).sum(1, keepdim=True)
        dw = dw.view(problem.members, -1) - g_sums / batches.total_weights(problem)
    if frame.shear is not None:
        dx, dq = (None if x is None else x @ frame.shear.T for x in (dx, dq))
    return [dx, dq, dh, dw]


def _per_width(widths: tuple[float, ...], factor: float) -> Mean:
    return Mean(torch.float64, tuple(factor / width for width in widths))


def _one_group(problem: Problem, g: Tensor, log_sum: Tensor, levers: Tensor | None) -> list[_Group]:
    """All the queries, if one wait shows that they can take one sweep. Otherwise no group."""
    measured = torch.stack([g, log_sum] if levers is None else [g, log_sum, levers])
    (low, least, *_), (high, _, *longest) = torch.stack(measured.aminmax(dim=1)).tolist()
    lever, depth = max(longest, default=0.0), problem.weights.log_total - least
    is_near = depth <= certify.DEEPEST_GRADIENT and lever * certify.leverage(problem) <= _MOST_GAIN
    has_one_sign = (low > 0 or high < 0) and math.isfinite(high - low)
    return [_Group(_SWEPT, math.copysign(1, low), None, lever)] if is_near and has_one_sign else []


def _groups(
    problem: Problem, g: Tensor, log_sum: Tensor, levers: Tensor | None
) -> Iterator[_Group]:
    """By their ways and signs, so that a few far queries cost the others nothing."""
    if not g.isfinite().all():  # loss scaling expects to see that in the result
        yield _Group(_OVERFLOWED, math.nan, None, 0.0)
        return
    depth = problem.weights.log_total - log_sum
    is_wide, is_direct = depth > certify.DEEPEST_GRADIENT, depth > _DEEPEST_IN_FLOAT64
    if levers is not None:
        is_wide |= levers * certify.leverage(problem) > _MOST_GAIN
        is_direct |= levers * (depth + 1).sqrt() > _LONGEST_LEVER
    # Twice the way, plus 1 for a sweep's negative g. Queries with a g of 0 pull nothing.
    kinds = (2 * is_wide + (g < 0)).masked_fill_(is_direct, 2 * _BY_SHARES)
    kinds.masked_fill_(g == 0, -1)
    for kind in kinds.unique().tolist():
        if kind >= 0:
            rows = (kinds == kind).nonzero()[:, 0]
            lever = 0.0 if levers is None else float(levers[rows].max())
            yield _Group(kind // 2, -1.0 if kind % 2 else 1.0, rows, lever)


def _pulls(
    problem: Problem, groups: list[_Group], log_sum: Tensor, g: Tensor, for_weights: bool
) -> tuple[Tensor, Tensor | None]:
    """dx and, if asked for, sum_i g_i P_ij / w_j, from the groups that a sweep can take."""
    # These are not scaled to a largest of 1: one far query would cost the rest their digits.
    log2 = g.abs().log2_().sub_(log_sum, alpha=1 / LN2)
    dx, log2_weights = None, problem.weights.log2
    dw = g.new_zeros(len(problem.data)) if for_weights else None
    for group in groups:
        if group.way == _OVERFLOWED:
            return g.new_full(problem.data.shape, math.nan), None if dw is None else dw + math.nan
        if group.way == _BY_SHARES:
            continue
        log_pull, mean = _swept_back(problem, group, log2)
        if dw is not None:
            dw.add_(log_pull.exp(), alpha=group.sign)
        if log2_weights is not None:
            log_pull.add_(log2_weights, alpha=LN2)
        pulls = mean.nan_to_num_(nan=0).mul_(log_pull.exp_().unsqueeze(1))
        dx = pulls if dx is None else dx.add_(pulls)
    return g.new_zeros(problem.data.shape) if dx is None else dx, dw


def _swept_back(problem: Problem, group: _Group, log2: Tensor) -> tuple[Tensor, Tensor]:
    """For each sample, the log-sum over a group, and its mean offset per width times its sign.

    The weights keep the forward sums' range, which bounds the depth of any term that matters.
    """
    (way, sign, rows, lever), members = group, problem.members
    queries, left_out, takes_part = problem.queries, problem.reduction.left_out, None
    if rows is not None and members > 1:  # members keep their size, and each needs some weight
        log2 = torch.full_like(log2, -math.inf).index_copy_(0, rows, log2[rows]).view(members, -1)
        takes_part = log2.amax(1, keepdim=True) > -math.inf
        log2 = log2.where(takes_part, 0).flatten()
    elif rows is not None:
        queries, log2 = queries[rows], log2[rows]
        if left_out is not None:
            left_out = torch.full_like(left_out, -1).index_put_((rows,), left_out[: len(rows)])
    # It is rounded up to one of a few values, since a GPU keeps a sweep's recipe for each.
    gain = 2 ** (math.ceil(8 * math.log2(1 + lever)) / 8)
    log_sum, mean, *_ = batches.solve(
        Problem(
            queries, problem.data, problem.bandwidth, problem.weights._replace(log2=log2),
            Reduction(moment="offset", left_out=left_out), _per_width(problem.bandwidth, sign),
            Purpose("backward", gain), problem.precision if way == _SWEPT else "float64",
            problem.method, members=members,
        )
    )  # fmt: skip
    if takes_part is not None:
        log_sum = log_sum.view(members, -1).where(takes_part, -math.inf).flatten()
    return log_sum, mean


def _direct_terms(
    problem: Problem, g: Tensor, rows: Tensor
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """For a few queries at a time: their samples, q_i - x_j, g_i P_ij times that, and over w_j."""
    left_out, scale = problem.reduction.left_out, per_axis(problem.bandwidth, g.device, 1.0, -1)
    n, owners = len(problem.data) // problem.members, rows // (len(g) // problem.members)
    for member in owners.unique().tolist():
        own = slice(member * n, (member + 1) * n)
        data, log2 = problem.data[own], problem.weights.only(own).log2
        log_weights = 0 if log2 is None else log2 * LN2
        for block in rows[owners == member].split(_BLOCK_ENTRIES // data.numel() + 1):
            offsets = (problem.queries[block, None].double() - data) * scale
            exponents = offsets.square().sum(2) / -2
            if left_out is not None:
                exponents.scatter_(1, left_out[block, None], -math.inf)
            for _ in range(2):  # the first time, rounding may lose the weights beside the distances
                exponents -= (exponents + log_weights).logsumexp(1, keepdim=True)
            pulls = g[block, None] * (exponents + log_weights).exp()
            offsets.nan_to_num_()
            yield own, offsets, offsets * pulls[:, :, None], g[block, None] * exponents.exp()
