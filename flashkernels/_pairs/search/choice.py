"""A dictionary's searches on one device, and the choice between them."""

from typing import Literal

from torch import Tensor

from flashkernels._runtime.devices import back_end
from flashkernels._pairs.search import groups as _groups
from flashkernels.matching._atoms import Atoms
from flashkernels._pairs.search.magnitudes import Search

Grouping = Literal["auto"] | int | None

# "auto" leaves alone a smaller dictionary, and one whose own atoms would need a larger share of it.
FEWEST_ATOMS, _LARGEST_SHARE = 8192, 0.4


class Searches:
    """The grouped search is built when it is first needed."""

    def __init__(self, atoms: Atoms, unit: Tensor) -> None:
        self.atoms, self._back_end = atoms, back_end("_pairs.search", atoms.device)
        self._exhaustive = self._back_end.ExhaustiveSearch(atoms, unit)
        self._with_groups: Search | None = None

    def unit(self) -> Tensor:
        """The unit atoms, (n, width), in float64."""
        return self._exhaustive.unit()

    def choose(self, groups: Grouping, k: int, count: int, chunk: int | None) -> Search:
        """The search for `count` signals, `chunk` at a time. `groups` and `k` never change."""
        n, grouped = self.atoms.n, self._back_end.GroupedSearch
        if groups == "auto":
            together = min(count, chunk or count)
            pays = together >= grouped.FEWEST_SIGNALS and together * n >= grouped.FEWEST_PAIRS
            if not pays or n < FEWEST_ATOMS or k > _groups.TILE:
                return self._exhaustive
        elif groups is None:
            return self._exhaustive
        if self._with_groups is None:
            unit, is_complex = self.unit(), self.atoms.is_complex
            found = _groups.group(unit, is_complex, n if groups == "auto" else groups, k)
            loose = (
                groups == "auto" and _groups.needed_share(found, unit, is_complex) > _LARGEST_SHARE
            )
            self._with_groups = self._exhaustive if loose else grouped(self._exhaustive, found)
        return self._with_groups
