"""The searches of one set of unit points on one device, and the choice between them."""

from functools import cached_property
from typing import Any, Literal

from flashkernels._pairs.search.cells import Search, UnitPoints
from flashkernels._pairs.search.groups import TILE, group, needed_share
from flashkernels._runtime.devices import back_end

Grouping = Literal["auto"] | int | None

# "auto" groups no fewer points, and none that would themselves need a larger share of the groups.
FEWEST_GROUPED, _LARGEST_SHARE = 8192, 0.4


class Searches:
    """Each is built when it is first chosen. All give the same indices."""

    def __init__(self, points: UnitPoints, groups: Grouping, k: int) -> None:
        self._points, self._groups, self._k = points, groups, k
        self._back_end = back_end("_pairs.search", points.unit.device)

    def choose(self, count: int) -> Search:
        """The search for `count` queries at a time."""
        if self._tries_groups(count) and self._grouped is not None:
            return self._grouped
        return self._exhaustive

    def _tries_groups(self, count: int) -> bool:
        if self._groups != "auto":
            return self._groups is not None
        n, grouped = self._points.n, self._back_end.GroupedSearch
        pays = count >= grouped.FEWEST_QUERIES and count * n >= grouped.FEWEST_PAIRS
        return pays and n >= FEWEST_GROUPED and self._k <= TILE

    @cached_property
    def _exhaustive(self) -> Any:
        return self._back_end.ExhaustiveSearch(self._points)

    @cached_property
    def _grouped(self) -> Search | None:
        is_given = isinstance(self._groups, int)
        count = self._groups if isinstance(self._groups, int) else self._points.n
        found = group(*self._points, count, self._k)
        if not is_given and needed_share(found, *self._points) > _LARGEST_SHARE:
            return None
        return self._back_end.GroupedSearch(self._exhaustive, found)
