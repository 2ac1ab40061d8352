"""The choice of a search for a segment. It changes a call's time, and never a bit of its result.

A tree takes time to make, which later calls may or may not repay. So it is made once the searches
without it, this one included, have cost as much, or a few times as much where the points are wide.
A few queries then try it out.
"""

import math
import threading
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Literal, NamedTuple

from torch import Tensor

from flashkernels._pairs.search import trees
from flashkernels._pairs.search.metrics import MAGNITUDE, NARROW
from flashkernels._pairs.search.segments import Segment, Subset
from flashkernels._pairs.search.trees import PointTree
from flashkernels._pairs.tree.boxes import FAN_OUT
from flashkernels._runtime import devices
from flashkernels._runtime.contexts import holding

Search = Literal["tree", "shortlist"]

_PROBES = 16  # the queries that try a tree out
_FEWEST_TRIED = 256  # fewer queries are taken to be like the points
_SURE_AXES = 4  # each two beyond these double the wait for a tree, up to three times over


class Profile(NamedTuple):
    """What things cost on a kind of device, in microseconds."""

    query: float  # to pack one for the screen
    pair: float  # to screen one
    entry: float  # for each column of a pair
    fewest_queries: int  # the screen of fewer takes as long, since it waits for memory
    listed: float  # for each point that raises a floor
    tree: float  # to make one, however few its points are
    sorted_point: float
    boxed_entry: float  # for each column of each point
    marked_point: float  # to leave out the points that are not allowed, beyond the screen's time
    lane: float  # to score a point or a box of the tree
    lane_entry: float


# Of one core with AVX2.
CPU = Profile(
    query=0.2, pair=3e-4, entry=1.4e-5, fewest_queries=6, listed=0.1,
    tree=200, sorted_point=0.08, boxed_entry=6e-3, marked_point=3e-3,
    lane=1.6e-3, lane_entry=1.3e-4,
)  # fmt: skip


class Searched(NamedTuple):
    """What one search of one segment did."""

    search: Search
    lengths: Tensor  # as in `Found`


_forced: ContextVar[Search | None] = ContextVar("forced", default=None)
_records: ContextVar[list[Searched] | None] = ContextVar("records", default=None)


def forced(search: Search) -> AbstractContextManager[Search]:
    """For tests and races. It holds in this thread, wherever the search applies."""
    return holding(_forced, search)


def recorded() -> AbstractContextManager[list[Searched]]:
    """A list of the searches that this thread makes meanwhile."""
    return holding(_records, [])


def record(search: Search, lengths: Tensor) -> None:
    if (records := _records.get()) is not None:
        records.append(Searched(search, lengths))


class Planner:
    """For one segment, whose tree it keeps. Threads may share it."""

    def __init__(self, segment: Segment) -> None:
        self.segment, self._lock = segment, threading.Lock()
        self._tree: PointTree | None = None
        self._spent = 0.0  # on searches that a tree might have saved
        self._walks: dict[int, float] = {}  # by the size of k: the time of a query like a point
        is_narrow = segment.points.shape[1] <= NARROW and segment.metric != MAGNITUDE
        self._can_have_tree = is_narrow and not devices.uses_triton(segment.points.device)

    def tree_for(self, queries: Tensor, k: int, subset: Subset | None) -> PointTree | None:
        """The tree in which to search for these queries, (m, parts, width), if that is faster."""
        if not self._can_have_tree or _forced.get() == "shortlist":
            return None
        m, (n, width) = queries.shape[0], self.segment.points.shape
        screen = m * (CPU.query + CPU.listed * k * math.log1p(n / k))
        screen += max(m, CPU.fewest_queries) * n * (CPU.pair + width * CPU.entry)
        # What a walk must cost less than. Leaving points out takes the tree longer than the screen.
        saving = math.inf if _forced.get() else screen - n * CPU.marked_point * (subset is not None)
        with self._lock:
            tree = self._tried(m, k, saving)
        if tree is None:
            return None
        if m < _FEWEST_TRIED and m * self._walks[k.bit_length()] >= saving:
            return None
        tree = tree if subset is None else subset.within(tree)
        if m < _FEWEST_TRIED or self._is_one_tile:
            return tree
        probes = queries[:: max(m // _PROBES, _FEWEST_TRIED // 4), 0]
        return tree if m * self._walk(tree, probes, k) < saving else None

    @property
    def _is_one_tile(self) -> bool:
        return self.segment.n <= FAN_OUT

    def _tried(self, m: int, k: int, saving: float) -> PointTree | None:
        """The tree, with a time in `_walks`. A new one is dropped unless it serves this call."""
        segment, size, tree = self.segment, k.bit_length(), self._tree
        if tree is None:
            if m * self._walks.get(size, 0) >= saving:
                return None
            n, width = segment.points.shape
            doubt = 1 if self._is_one_tile else 2 ** min(max(width - _SURE_AXES, 0) / 2, 3)
            self._spent += saving
            if self._spent < doubt * (CPU.tree + n * (CPU.sorted_point + width * CPU.boxed_entry)):
                return None
            tree, self._spent = trees.tree_of(segment.points, segment.inverse_norms), 0.0
        if size not in self._walks:  # a point finds itself too, which tells nothing
            probes = segment.points[:: segment.n // _PROBES + 1]
            self._walks[size] = self._walk(tree, probes, min(k + 1, segment.n))
        if m * self._walks[size] < saving:
            self._tree = tree
        return self._tree

    def _walk(self, tree: PointTree, probes: Tensor, k: int) -> float:
        """The time of a query that is like these."""
        walk = devices.back_end("_pairs.search", probes.device).walk
        lanes = walk.best(tree, probes.contiguous(), k, self.segment.metric).lengths.numpy().mean()
        return float(lanes * (CPU.lane + probes.shape[1] * CPU.lane_entry))
