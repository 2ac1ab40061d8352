"""The choice of a search for a segment. It changes a call's time, and never a bit of its result.

A tree takes time to make, which later calls may or may not repay. So it is made once the searches
without it, this one included, have cost as much. That is at most twice the time of the best choice
in hindsight.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

from torch import Tensor

from flashkernels._pairs.search import trees
from flashkernels._pairs.search.metrics import MAGNITUDE, NARROW
from flashkernels._pairs.search.segments import Segment
from flashkernels._pairs.tree.boxes import FAN_OUT
from flashkernels._runtime import devices

Search = Literal["tree", "shortlist"]

_PROBES = 16  # the points that are searched for, to see how much of a tree a query opens
_SURE_AXES = 4  # each two beyond these halve the odds that a tree of unseen points will pay


class Profile(NamedTuple):
    """What things cost on a kind of device, in microseconds."""

    query: float  # to pack one for the screen
    pair: float  # to screen one
    entry: float  # for each column of a pair
    fewest_queries: int  # the screen of fewer takes as long, since it waits for memory
    listed: float  # for each point that raises a floor
    tree: float  # to make one, however few its points are
    sorted_point: float
    boxed_entry: float  # for each column of each point, and for two more
    lane: float  # to score a point or a box of the tree
    lane_entry: float


# Of one core with AVX2.
CPU = Profile(
    query=0.2, pair=3e-4, entry=1.4e-5, fewest_queries=6, listed=0.1,
    tree=150, sorted_point=0.07, boxed_entry=6e-3, lane=1.6e-3, lane_entry=1.3e-4,
)  # fmt: skip


class Searched(NamedTuple):
    """What one search of one segment did."""

    search: Search
    lengths: Tensor  # as in `Found`


_forced: ContextVar[Search | None] = ContextVar("forced", default=None)
_records: ContextVar[list[Searched] | None] = ContextVar("records", default=None)


@contextmanager
def forced(search: Search) -> Iterator[None]:
    """For tests and races. It holds in this thread, wherever the search applies."""
    token = _forced.set(search)
    try:
        yield
    finally:
        _forced.reset(token)


@contextmanager
def recorded() -> Iterator[list[Searched]]:
    """A list of the searches that this thread makes meanwhile."""
    records: list[Searched] = []
    token = _records.set(records)
    try:
        yield records
    finally:
        _records.reset(token)


def record(search: Search, lengths: Tensor) -> None:
    if (records := _records.get()) is not None:
        records.append(Searched(search, lengths))


def has_tree(segment: Segment) -> bool:
    """Whether the tree search can take it."""
    is_narrow = segment.points.shape[1] <= NARROW and segment.metric != MAGNITUDE
    return is_narrow and not devices.uses_triton(segment.points.device)


def plan_for(segment: Segment, m: int, k: int, is_masked: bool) -> Search:
    """For m queries. If it gives "tree", the segment has one."""
    if not has_tree(segment) or _forced.get() == "shortlist":
        return "shortlist"
    profile, n, width = CPU, segment.n, segment.points.shape[1]
    each = profile.query + profile.listed * k * math.log1p(n / k)
    screen = m * each + max(m, profile.fewest_queries) * n * (profile.pair + width * profile.entry)
    boxing = profile.tree + n * (width + 2) * profile.boxed_entry
    if segment.tree is None:
        doubt = 2 ** max((width - _SURE_AXES) / 2, 0) if n > FAN_OUT else 1
        segment.spent += max(screen - boxing * is_masked, 0)
        if segment.spent < doubt * (boxing + n * profile.sorted_point) and not _forced.get():
            return "shortlist"
        segment.tree = trees.tree_of(segment.points, segment.inverse_norms)
    walk = m * _lanes(segment, segment.tree, k) * (profile.lane + width * profile.lane_entry)
    return "tree" if walk + boxing * is_masked < screen or _forced.get() else "shortlist"


def _lanes(segment: Segment, tree: trees.PointTree, k: int) -> float:
    """The points and boxes that a query scores in the tree, if it is like one of the points."""
    size = k.bit_length()
    if size not in segment.lanes:
        walk = devices.back_end("_pairs.search", segment.points.device).walk
        probes = segment.points[:: segment.n // _PROBES + 1].contiguous()
        # A probe finds itself, which would tell nothing.
        found = walk.best(tree, probes, min(k + 1, segment.n), segment.metric)
        segment.lanes[size] = float(found.lengths.double().mean())
    return segment.lanes[size]
