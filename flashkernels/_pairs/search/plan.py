"""The choice of a search, for the index and the matcher alike. It changes a call's time, no more.

    shortlist         any metric: a 16-bit product, then float64 for the few pairs that it leaves
    8-bit shortlist   the same after a faster, coarser product, for wide points on a GPU
    tree              narrow points, of which a query scores those nearby (`runs.py` tries it out)
    cells             magnitudes of unit points: a product so close that few pairs need float64
    groups            the same, among the groups of points that a query needs (`unit_searches.py`)

Each is priced from the call's shape and the device's profile. A tree and groups take time to make,
which later calls may or may not repay, so they wait until `Savings` affords them.
"""

import math
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import lru_cache
from typing import NamedTuple

from torch import Tensor

from flashkernels._pairs.search.metrics import COARSE_WIDTHS
from flashkernels._pairs.search.profiles import Pace, Profile, Search
from flashkernels._pairs.search.segments import Found
from flashkernels._pairs.search.trees import PointTree
from flashkernels._runtime.contexts import holding

# With fewer, the 8-bit screen would leave too many of its tiles to be multiplied again.
_POINTS_PER_NEIGHBOUR = 2048


class Shape(NamedTuple):
    n: int
    width: int
    m: int
    k: int


class Plan(NamedTuple):
    search: Search
    time: float  # in microseconds
    tree: PointTree | None = None
    to_beat: float = math.inf  # for a tree: the time without it


class Searched(NamedTuple):
    """What one search of one run or segment did. The numbers are those of `Found`."""

    search: Search
    lengths: Tensor
    passed_on: int


class Savings:
    """What some calls would have saved, had they had a tree or groups."""

    def __init__(self) -> None:
        self._missed = 0.0

    def afford(self, saving: float, cost: float) -> bool:
        """Whether the calls so far would have repaid the cost, or this one alone does."""
        is_repaid = max(self._missed, saving) >= cost
        self._missed = 0.0 if is_repaid else self._missed + max(saving, 0)
        return is_repaid


_forced: ContextVar[Search | None] = ContextVar("forced", default=None)
_records: ContextVar[list[Searched] | None] = ContextVar("records", default=None)
forced_search = _forced.get


def forced(search: Search) -> AbstractContextManager[Search]:
    """For tests and races. It holds in this thread, wherever the search applies."""
    return holding(_forced, search)


def recorded() -> AbstractContextManager[list[Searched]]:
    """A list of the searches of runs and segments that this thread makes meanwhile."""
    return holding(_records, [])


def record(search: Search, found: Found) -> None:
    if (records := _records.get()) is not None:
        records.append(Searched(search, found.lengths, found.passed_on))


def plan_for(shape: Shape, profile: Profile, searches: tuple[Search, ...]) -> Plan:
    """The fastest of those searches that the device has for this width, unless one is forced."""
    return _fastest(shape, profile.paces, searches, _forced.get())


@lru_cache(maxsize=256)
def _fastest(
    shape: Shape, paces: tuple[Pace, ...], searches: tuple[Search, ...], chosen: Search | None
) -> Plan:
    plans = [Plan(pace.search, _time(shape, pace)) for pace in paces if pace.search in searches]
    is_sparse = shape.n >= _POINTS_PER_NEIGHBOUR * shape.k or chosen == "8-bit shortlist"
    if shape.width not in COARSE_WIDTHS or not is_sparse:
        plans = [plan for plan in plans if plan.search != "8-bit shortlist"]
    return min(plans, key=lambda plan: (plan.search != chosen, plan.time))


def _time(shape: Shape, pace: Pace) -> float:
    return sum(x * y for x, y in zip(amounts(shape, pace.fewest_queries), pace[2:], strict=True))


def amounts(shape: Shape, fewest_queries: int) -> tuple[float, ...]:
    """What a search's time is made of: the call, its queries, their neighbours, and the pairs.

    Those three count once as such, and once for each column. The neighbours are those that a
    running list of the k best would take in. Last comes a share of the pairs for each of the k.
    """
    n, width, m, k = shape
    neighbours, pairs = m * k * math.log1p(n / k), max(m, fewest_queries) * n
    return 1, m, m * width, neighbours, neighbours * width, pairs, pairs * width, pairs * width * k
