"""The searches of one set of unit points, for the largest |<point, query>|. `plan.py` picks one."""

import threading
from functools import cached_property
from typing import Any, Literal

from flashkernels._pairs.search import plan
from flashkernels._pairs.search.cells import LAST_POINT, Search, UnitPoints, from_columns
from flashkernels._pairs.search.groups import TILE, group, needed_share
from flashkernels._pairs.search.magnitudes import MagnitudeSearch
from flashkernels._pairs.search.profiles import profile_of
from flashkernels._runtime.devices import back_end

Grouping = Literal["auto"] | int | None

# "auto" groups no fewer points, and none that would themselves need a larger share of the groups.
FEWEST_GROUPED, _LARGEST_SHARE = 8192, 0.4
# Scores this close survive one 16-bit product, and a larger share of them makes it the slower way.
_CLOSE, _CROWDED = 1e-3, 0.003
_SAMPLE, _PROBES = 2048, 32  # the points among which that share is found, and those that ask


class Searches:
    """Each is built when it is first chosen. All give the same indices."""

    def __init__(self, points: UnitPoints, groups: Grouping, k: int) -> None:
        self._points, self._groups, self._k = points, groups, k
        self._back_end = back_end("_pairs.search", points.unit.device)
        self._profile, self._savings = profile_of(points.unit.device), plan.Savings()
        self._has_afforded, self._lock = False, threading.Lock()

    def choose(self, count: int, at_once: int) -> Search:
        """The search for `count` queries, of which it gets `at_once` at a time."""
        if self._points.n > LAST_POINT + 1:  # more than the cell search's keys can number
            return self._shortlist
        shape = plan.Shape(self._points.n, self._points.width, at_once, self._k)
        chosen = plan.plan_for(shape, self._profile, ("cells", "shortlist", "8-bit shortlist"))
        if chosen.search != "cells" and not plan.forced_search() and self._is_crowded:
            chosen = plan.plan_for(shape, self._profile, ("cells",))
        if self._tries_groups(shape, chosen, count) and self._grouped is not None:
            return self._grouped
        return self._exhaustive if chosen.search == "cells" else self._shortlist

    def _tries_groups(self, shape: plan.Shape, other: plan.Plan, count: int) -> bool:
        if self._groups != "auto" or plan.forced_search():
            return plan.forced_search() == "groups" or isinstance(self._groups, int)
        if shape.m < self._profile.fewest_grouped or shape.n < FEWEST_GROUPED or shape.k > TILE:
            return False
        grouped = plan.plan_for(shape, self._profile, ("groups",))
        saving = (other.time - grouped.time) * count / shape.m
        if saving > 0 and not self._has_afforded:
            cost = self._profile.groups.time(shape.n, shape.width)
            with self._lock:
                self._has_afforded |= self._savings.afford(saving, cost)
        return saving > 0 and self._has_afforded

    @cached_property
    def _is_crowded(self) -> bool:
        """Whether many other points score about as well as the best, if a query is a point."""
        (unit, is_complex), n = self._points, self._points.n
        sample = from_columns(unit[:: n // _SAMPLE + 1], is_complex)
        best = (sample[:: _SAMPLE // _PROBES] @ sample.mH).abs()
        share = float(((best > 1 - _CLOSE).sum() - len(best)) / best.numel())
        return share > max(_CROWDED, 2 * self._k / n)

    @cached_property
    def _shortlist(self) -> Search:
        return MagnitudeSearch(self._points, self._k)

    @cached_property
    def _exhaustive(self) -> Any:
        return self._back_end.ExhaustiveSearch(self._points, self._k)

    @cached_property
    def _grouped(self) -> Search | None:
        is_given = isinstance(self._groups, int)
        count = self._groups if isinstance(self._groups, int) else self._points.n
        found = group(*self._points, count, self._k)
        if not is_given and needed_share(found, *self._points) > _LARGEST_SHARE:
            return None
        return self._back_end.GroupedSearch(self._exhaustive, found)
