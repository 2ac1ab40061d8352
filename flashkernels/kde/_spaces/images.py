"""Sums within a box, as sums on the open plane at each query's mirror images and translates.

A kernel that reflects at a bound is that of a sample and of its image. Kernels are even, so the
query can be mirrored instead, and the samples stay as they are. An image is left out if even the
whole weight, at the nearest point of the box, would be too small a share of the query's own sum.
Finding those costs more than a small sum, which therefore takes all that could matter to any query.
"""

import math
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flashkernels._pairs.sums.plan import is_brief
from flashkernels._pairs.sums.problem import Problem, Sums
from flashkernels._pairs.sums.run import solve
from flashkernels._pairs.sums.samples import Prepared, recall
from flashkernels._pairs.sums.shapes import COMPACT
from flashkernels.kde._spaces.shapes import Box

MOST_IMAGES = 1 << 15  # of one query

# A Gaussian this many periods wide wraps to a constant, within 1e-12. Two mirrors make a period.
_FLAT = 1.2
_MOST_UNSIFTED = 32  # of a query's images, in a sum that leaves none out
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
    reduction, sides = problem.reduction, list(zip(box.sides, problem.bandwidth, strict=True))
    flat = [
        axis
        for axis, ((low, high, wraps), h) in enumerate(sides)
        if reduction.kernel == "gaussian" and h >= _FLAT * (high - low) * (1 if wraps else 2)
    ]
    axes = [
        axis
        for axis, (low, high, _) in enumerate(box.sides)
        if (math.isfinite(low) or math.isfinite(high)) and axis not in flat
    ]

    def inside(points: Tensor) -> Tensor:
        points = box.wrapped(points)
        if flat:
            points[:, flat] = 0
        return points

    data, prepared = recall(
        problem.prepared, "wrapped", (problem.bandwidth, reduction.kernel),
        lambda: (inside(problem.data), Prepared()),
    )  # fmt: skip
    plain = problem._replace(
        data=data,
        queries=inside(problem.queries),
        reduction=reduction._replace(includes_own_term=False),
        prepared=prepared,
    ).unfinished()
    # Beyond this many units of u, all of a query's further images hold under the skipped share:
    # e^-16 or e^-30 for each, with a factor of e^2 an axis for their number.
    margin = 2 * len(axes) + math.log(problem.purpose.gain)
    margin += 30 if problem.precision == "float64" else 16
    cells = {axis: _cells(*sides[axis], reduction.kernel, margin) for axis in axes}
    count = math.prod(map(len, cells.values()))
    if 0 < count <= _MOST_UNSIFTED and is_brief(plain, count - 1):
        log_sum, mean = _over_cells(plain, box, cells)
    else:
        log_sum, mean = _over_near_images(plain, box, axes, margin)

    for axis in flat:  # where a term is 1, and the kernel's mass is spread evenly over the box
        (low, high, _), h = sides[axis]
        log_sum += math.log(math.sqrt(math.tau) * h / (high - low))
        if reduction.moment == "energy":
            mean += 1 / 2
    if not all(wraps for _, _, wraps in box.sides):
        log_sum.masked_fill_(box.outside(problem.queries).any(1), -math.inf)
    return Sums(log_sum, problem.finished(log_sum, mean))


def _cells(side: tuple[float, float, bool], h: float, kernel: str, margin: float) -> range:
    """Those that can matter along one axis, wherever the query is. Empty, if that is not known.

    Cell k is the box moved by k widths. Between bounds, odd cells are mirrored.
    """
    low, high, wraps = side
    if high - low == math.inf:
        return range(-1, 1) if math.isfinite(low) else range(2)
    if kernel == "exponential":
        return range(0)
    nearest = (high - low) / (2 if wraps else 1)  # each sample has an image this near to the query
    reach = h if kernel in COMPACT else math.hypot(nearest, h * math.sqrt(2 * margin))
    most = int(min(reach / (high - low), MOST_IMAGES)) + 1
    return range(-most, most + 1)


def _moved(x: Tensor, cell: Tensor, side: tuple[float, float, bool]) -> tuple[Tensor, Tensor]:
    """The images of these coordinates in these cells, and whether each is mirrored."""
    low, high, wraps = side
    is_mirrored = (cell % 2 == 1) & (not wraps)
    if high - low == math.inf:
        moved = (low - (x - low)).where(cell < 0, high + (high - x))
    else:
        moved = (low + (high - x)).where(is_mirrored, x) + cell.double() * (high - low)
    return moved.where(cell != 0, x), is_mirrored


def _over_cells(plain: Problem, box: Box, cells: dict[int, range]) -> tuple[Tensor, Tensor]:
    """The log-sums and the means over every query's image in each of these cells, in one sum."""
    (m, d), reduction, device = plain.queries.shape, plain.reduction, plain.queries.device
    table = np.array(list(product(*cells.values())), np.int64)
    count, points = len(table), plain.queries.repeat(len(table), 1)
    signs = torch.ones(count, 1, d, device=device) if reduction.moment == "offset" else None
    for axis, own in zip(cells, table.T, strict=True):
        cell = torch.from_numpy(own[:, None]).to(device, non_blocking=True)
        moved, is_mirrored = _moved(plain.queries[:, axis], cell, box.sides[axis])
        points[:, axis] = moved.flatten()
        if signs is not None:
            signs[:, :, axis] = 1 - 2 * is_mirrored
    if reduction.left_out is not None:
        reduction = reduction._replace(left_out=reduction.left_out.repeat(count))
    found = solve(plain._replace(queries=points, reduction=reduction))
    logs = found.log_sum.view(count, m)
    log_sum = reduce(torch.logaddexp, logs)
    if not plain.columns:
        return log_sum, log_sum
    means, shares = found.value.view(count, m, plain.columns), (logs - log_sum).exp()[..., None]
    terms = (shares * (means if signs is None else means * signs)).where(shares > 0, 0)
    return log_sum, terms.sum(0).where(log_sum[:, None].isfinite(), means[count // 2])


def _over_near_images(
    plain: Problem, box: Box, axes: list[int], margin: float
) -> tuple[Tensor, Tensor]:
    """The same over the images that can matter to each query, which its direct sum tells."""
    direct, queries = solve(plain), plain.queries
    log_sum, mean = direct.log_sum, direct.value.view(len(queries), max(plain.columns, 1))
    room = _squared_reach(plain, log_sum, margin)
    start, step = 0, len(queries)
    while axes and start < len(queries):
        rows = torch.arange(start, min(start + step, len(queries)), device=queries.device)
        images = _Images(
            rows, queries[rows], torch.ones_like(queries[rows], dtype=torch.int8), room[rows]
        )
        for axis in axes:
            if (further := _along(axis, images, box, plain, margin)) is None:
                step = max(len(rows) // 4, 1)
                break
            images = further
        else:
            _add(images, plain, log_sum, mean)
            start += step
    return log_sum, mean


def _squared_reach(problem: Problem, log_sum: Tensor, margin: float) -> Tensor:
    if problem.reduction.kernel in COMPACT:
        return torch.ones_like(log_sum)
    decay = (problem.weights.log_total - log_sum).clamp(min=0) + margin
    return 2 * decay if problem.reduction.kernel == "gaussian" else decay * decay


def _along(axis: int, images: _Images, box: Box, problem: Problem, margin: float) -> _Images | None:
    """Each image's own images along one axis. None if they are too many to make at once."""
    (low, high, wraps), h = box.sides[axis], problem.bandwidth[axis]
    x, reach, width = images.points[:, axis], images.room.clamp(min=0).sqrt() * h, high - low
    if problem.reduction.kernel == "gaussian":  # along this axis, each sample has a nearer image
        reach = reach.clamp(max=math.hypot(width, h * math.sqrt(2 * margin)))
    # The gaps between the box and the images in cells -1 and 1. Two cells on, add two widths.
    below, above = (high - x, x - low) if wraps else (x - low, high - x)
    if width == math.inf:
        lower, upper = ((gap <= reach) & gap.isfinite() for gap in (below, above))
    else:
        lower, upper = (
            ((reach - gap) / width).floor().clamp(-1, MOST_IMAGES) + 1 for gap in (below, above)
        )
        if not wraps:  # the gaps alternate, so take one more cell wherever there are two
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
    moved, is_mirrored = _moved(points[:, axis], cell, box.sides[axis])
    points[:, axis] = moved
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
