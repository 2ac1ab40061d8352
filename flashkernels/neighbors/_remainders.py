"""Exact distances between integers beyond 2^53, such as times in nanoseconds.

The index searches their nearest floats for a few more neighbours than were asked for, and measures
those again with the remainders. It looks further until no other point can be nearer.
The cosine and the inner product need none of this, since their scale is that of the whole vectors.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from flashkernels._pairs.search.point_set import PointSet
from flashkernels._runtime.integers import ALL_EXACT

_TIED = 2.0**-41  # the contract lets distances swap that agree to this share of themselves
_WORKING_BYTES = 10**8


def appended(
    held: Tensor | None, n: int, new: Tensor | None, shape: torch.Size, device: torch.device
) -> Tensor | None:
    """The rows of n points, then those of new ones of this shape, then rows to spare. None is 0."""
    if held is None and new is None:
        return None
    end = n + shape[0]
    if held is None or len(held) < end:
        room = torch.zeros(end + n, shape[1], dtype=torch.float64, device=device)
        room[:n] = 0 if held is None else held[:n]
        held = room
    held[n:end] = 0 if new is None else new.to(device)
    return held


def nearest(
    search: Callable[[Tensor, int], tuple[Tensor, Tensor]], point_set: PointSet, count: int,
    held: Tensor | None, queries: Tensor, rest: Tensor, k: int,
) -> tuple[Tensor, Tensor]:  # fmt: skip
    """The distances and indices, where `search` finds them among the floats of `count` points.

    `held` and `rest` are the remainders of the points and of the queries.
    """
    distances = rest.new_empty(len(queries), k)
    indices = torch.empty_like(distances, dtype=torch.int64)
    large = queries.double().where(queries.double().abs() >= ALL_EXACT / 2, 0)
    slack = large.norm(dim=1) * 2.0**-52  # the most that rounding adds to a near point's distance
    pending, wanted = torch.arange(len(queries), device=queries.device), min(2 * k, count)
    while len(pending):
        each = point_set.bytes_per_query(wanted) + 32 * wanted * (queries.shape[1] + 1)
        unseen = torch.empty_like(slack)  # every other point's float is at least this far away
        for rows in pending.split(max(_WORKING_BYTES // each, 1)):
            rounded, found = search(queries[rows], wanted)
            found = found.sort(1).values  # so that ties come in the order of their indices
            offsets = _gathered(point_set.runs, found) - queries[rows, None]
            offsets += (0 if held is None else held[found]) - rest[rows, None]
            exact, order = offsets.square_().sum(2).sqrt_().sort(dim=1, stable=True)
            distances[rows], indices[rows] = exact[:, :k], found.gather(1, order[:, :k])
            unseen[rows] = rounded[:, -1] * (1 + _TIED)
        if wanted == count:
            break
        reach = distances[:, -1] + slack
        pending = pending[(reach > unseen)[pending] & (distances[pending, -1] > 0)]
        # Between points whose large entries have the same floats, rounding only shortens distances.
        is_open = _has_other_floats(point_set.runs, large[pending], reach[pending])
        pending = pending[is_open | (distances[pending, -1] > unseen[pending])]
        wanted = min(4 * wanted, count)
    return distances, indices


def _gathered(runs: list[Tensor], indices: Tensor) -> Tensor:
    points = indices.new_empty(*indices.shape, runs[0].shape[1], dtype=torch.float64)
    for run in runs:
        is_inside = (indices >= 0) & (indices < len(run))
        points[is_inside], indices = run[indices[is_inside]].double(), indices - len(run)
    return points


def _has_other_floats(runs: list[Tensor], large: Tensor, reach: Tensor) -> Tensor:
    """For each query, whether a point differs from one of its large entries, within its reach."""
    found = torch.zeros_like(reach, dtype=torch.bool)
    for column in large.any(0).nonzero()[:, 0].tolist():
        floats, own = (
            torch.cat([run[:, column] for run in runs]).double().unique(),
            large[:, column],
        )
        first = torch.searchsorted(floats, own - reach)
        found |= torch.searchsorted(floats, own + reach, right=True) - first > torch.isin(
            own, floats
        )
    return found
