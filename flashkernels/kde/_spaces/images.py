"""Sums within a box, as sums on the open plane at each query's mirror images and translates.

A kernel that reflects at a bound is that of a sample and of its image. Kernels are even, so the
query can be mirrored instead, and the samples stay as they are. An image is left out if even the
whole weight, at the nearest point of the box, would be too small a share of the query's own sum.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from flashkernels._pairs.sums.problem import Problem, Sums
from flashkernels._pairs.sums.run import solve
from flashkernels._pairs.sums.samples import Prepared, recall
from flashkernels._pairs.sums.shapes import COMPACT
from flashkernels.kde._spaces.shapes import Box

MOST_IMAGES = 1 << 15  # of one query

# A Gaussian this many periods wide wraps to a constant, within 1e-12. Two mirrors make a period.
_FLAT = 1.2
_ENTRIES = 1 << 24  # the coordinates of the images that are made at a time


class TooManyImages(ValueError):
    pass


class _Images(NamedTuple):
    """In the order of their queries, each of which is its own image too."""

    query: Tensor
    points: Tensor
    signs: Tensor  # -1 on each axis that is mirrored
    room: Tensor  # what is left of the squared reach, in bandwidths, after the gaps so far


def sums(problem: Problem, box: Box) -> Sums:
    """A query outside the box has a log-sum of -inf."""
    problem.require_finite()
    h, reduction = box.low.new_tensor(problem.bandwidth), problem.reduction
    turn = (box.high - box.low) * (2 - box.wraps.double())
    is_flat = (h >= _FLAT * turn) & (reduction.kernel == "gaussian")
    queries = box.wrapped(problem.queries).masked_fill_(is_flat, 0)
    data, prepared = recall(
        problem.prepared, "wrapped", (problem.bandwidth, reduction.kernel),
        lambda: (box.wrapped(problem.data).masked_fill_(is_flat, 0), Prepared()),
    )  # fmt: skip
    plain = problem._replace(
        data=data,
        queries=queries,
        reduction=reduction._replace(includes_own_term=False),
        prepared=prepared,
    ).unfinished()
    axes = ((box.low.isfinite() | box.high.isfinite()) & ~is_flat).nonzero()[:, 0].tolist()

    direct = solve(plain)
    log_sum, mean = direct.log_sum, direct.value.view(len(queries), max(problem.columns, 1))
    # Beyond this many units of u, all of a query's further images hold under the skipped share:
    # e^-16 or e^-30 for each, with a factor of e^2 an axis for their number.
    margin = (
        (30 if problem.precision == "float64" else 16)
        + 2 * len(axes)
        + math.log(problem.purpose.gain)
    )
    room = _squared_reach(problem, log_sum, margin)
    start, step = 0, len(queries)
    while axes and start < len(queries):
        rows = torch.arange(start, min(start + step, len(queries)), device=queries.device)
        images = _Images(
            rows, queries[rows], torch.ones_like(queries[rows], dtype=torch.int8), room[rows]
        )
        for axis in axes:
            if (further := _along(axis, images, box, problem, margin)) is None:
                step = max(len(rows) // 4, 1)
                break
            images = further
        else:
            _add(images, plain, log_sum, mean)
            start += step

    # Along a flat axis a term is 1, where the kernel's mass is spread evenly over the box.
    log_sum += (math.sqrt(math.tau) * h / (box.high - box.low))[is_flat].log().sum()
    if reduction.moment == "energy":
        mean += int(is_flat.sum()) / 2
    log_sum.masked_fill_(box.outside(problem.queries).any(1), -math.inf)
    return Sums(log_sum, problem.finished(log_sum, mean))


def _squared_reach(problem: Problem, log_sum: Tensor, margin: float) -> Tensor:
    if problem.reduction.kernel in COMPACT:
        return torch.ones_like(log_sum)
    decay = (problem.weights.log_total - log_sum).clamp(min=0) + margin
    return 2 * decay if problem.reduction.kernel == "gaussian" else decay * decay


def _along(axis: int, images: _Images, box: Box, problem: Problem, margin: float) -> _Images | None:
    """Each image's own images along one axis. None if they are too many to make at once.

    Cell k is the box moved by k widths. Between bounds, odd cells are mirrored.
    """
    low, high, h = float(box.low[axis]), float(box.high[axis]), problem.bandwidth[axis]
    x, reach, width = images.points[:, axis], images.room.clamp(min=0).sqrt() * h, high - low
    if problem.reduction.kernel == "gaussian":  # along this axis, each sample has a nearer image
        reach = reach.clamp(max=math.hypot(width, h * math.sqrt(2 * margin)))
    # The gaps between the box and the images in cells -1 and 1. Two cells on, add two widths.
    below, above = (high - x, x - low) if box.wraps[axis] else (x - low, high - x)
    if width == math.inf:
        lower, upper = ((gap <= reach) & gap.isfinite() for gap in (below, above))
    else:
        lower, upper = (
            ((reach - gap) / width).floor().clamp(-1, MOST_IMAGES) + 1 for gap in (below, above)
        )
        if not box.wraps[axis]:  # the gaps alternate, so take one more cell wherever there are two
            lower, upper = (count + (reach >= width) for count in (lower, upper))
    lower, counts = lower.long(), lower.long() + upper.long() + 1
    if (
        int(counts.new_zeros(len(problem.queries)).index_add_(0, images.query, counts).max())
        > MOST_IMAGES
    ):
        raise TooManyImages(
            f"a query has over {MOST_IMAGES:,} images within the kernel's reach: narrow the "
            "bandwidth, or give bounds and periods on fewer axes"
        )
    if (
        int(counts.sum()) * images.points.shape[1] > _ENTRIES
        and images.query[0] != images.query[-1]
    ):
        return None

    parent = torch.repeat_interleave(counts)
    cell = torch.arange(len(parent), device=x.device) - (counts.cumsum(0) - counts + lower)[parent]
    query, points, signs, room = (field[parent] for field in images)
    x, is_mirrored = points[:, axis], (cell % 2 == 1) & ~box.wraps[axis]
    if width == math.inf:
        moved = (low - (x - low)).where(cell < 0, high + (high - x))
    else:
        moved = (low + (high - x)).where(is_mirrored, x) + cell.double() * width
    points[:, axis] = moved = moved.where(cell != 0, x)
    signs[:, axis] = 1 - 2 * is_mirrored
    room = room - ((moved - moved.clamp(low, high)) / h).square()
    kept = ((room >= 0) | (cell == 0)).nonzero()[:, 0]
    return _Images(query[kept], points[kept], signs[kept], room[kept])


def _add(images: _Images, plain: Problem, log_sum: Tensor, mean: Tensor) -> None:
    """Put the sums over all of their images in place of some queries' direct ones."""
    logs, means = log_sum[images.query], mean[images.query]
    is_new = (images.signs < 0).any(1) | (images.points != plain.queries[images.query]).any(1)
    if not is_new.any():
        return
    found = solve(plain.only(images.query[is_new])._replace(queries=images.points[is_new]))
    logs[is_new], means[is_new] = found.log_sum, found.value.view(len(found.value), -1)
    if plain.reduction.moment == "offset":
        means *= images.signs
    rows, own, lengths = images.query.unique_consecutive(return_inverse=True, return_counts=True)
    top = torch.segment_reduce(logs, "max", lengths=lengths).nan_to_num(neginf=0)
    shares = (logs - top[own]).exp()[:, None]
    terms = torch.cat([shares, (shares * means).where(shares > 0, 0)], 1)
    totals = torch.segment_reduce(terms, "sum", lengths=lengths)
    log_sum[rows], mean[rows] = top + totals[:, 0].log(), totals[:, 1:] / totals[:, :1]
