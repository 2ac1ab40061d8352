"""Great-circle distances between *places*, each a latitude and a longitude in radians.

The index searches the places' unit vectors, whose distances, the *chords*, rank them as the *arcs*
do up to rounding. It takes a few more neighbours than were asked for, measures those again by the
haversine formula, and looks further until no other place can be as near.
"""

import torch
from torch import Tensor

from flashkernels._pairs import sphere
from flashkernels._pairs.search.point_set import PointSet
from flashkernels._pairs.search.runs import Subset
from flashkernels._runtime.arrays import Array
from flashkernels.neighbors import _inputs
from flashkernels.neighbors._search import Search, Which, first_row

_CHORD_ERROR = 2.0**-46  # the most that the vectors' chord is from that of the formula's arc
_TIED = 1e-12  # the contract lets chords swap that agree to this share of themselves
_SPARE = 2  # neighbours beyond those that were asked for
_BYTES_PER_ARC = 96


def require_places(name: str, places: Tensor, first: int) -> None:
    _inputs.require_in_range(name, places, first, is_cosine=False)
    sphere.require_inside(name, places, first)


def _arcs(queries: Tensor, places: Tensor) -> Tensor:
    """From queries, (m, 2), each to its own places, (m, k, 2)."""
    north, east = (
        (places[..., axis] - queries[:, axis, None]).div_(2).sin_().square_() for axis in (0, 1)
    )
    east *= places[..., 0].contiguous().cos() * queries[:, :1].contiguous().cos()
    return north.add_(east).clamp_(0, 1).sqrt_().asin_().mul_(2)


class ArcSearch(Search):
    """The point set has the unit vectors of `places`."""

    def __init__(
        self, point_set: PointSet, queries: _inputs.Rows, allowed: Array | None, in_double: bool,
        places: Tensor,
    ) -> None:  # fmt: skip
        super().__init__(point_set, queries, allowed, in_double)
        self._places = places[: point_set.n]

    def bytes_per_query(self, k: int) -> int:
        return super().bytes_per_query(k + _SPARE) + _BYTES_PER_ARC * (k + _SPARE)

    def _vectors(self, which: Which) -> Tensor:
        places = super()._vectors(which).double()
        require_places("queries", places, first_row(which))
        return places

    def _best(self, vectors: Tensor, which: Which, k: int) -> tuple[Tensor, Tensor]:
        arcs = vectors.new_empty(len(vectors), k)
        indices = torch.empty_like(arcs, dtype=torch.int64)
        unseen = vectors.new_empty(len(vectors))  # no other place has a shorter chord
        pending, wanted = torch.arange(len(vectors), device=self.device), k + _SPARE
        budget = max(len(vectors) * self.bytes_per_query(k), 10**7)
        count, only = self.count, self._only
        while len(pending):
            if wanted > k + _SPARE and only is self._only and len(pending) * wanted > count:
                count, only = self._without_late_copies(k)
            wanted = min(wanted, count)
            for rows in pending.split(max(budget // self.bytes_per_query(wanted - _SPARE), 1)):
                units = sphere.unit_vectors(vectors[rows])[:, None]
                scores, found = self.point_set.best(units, wanted, only)
                found = found.sort(1).values  # so that ties come in the order of their indices
                exact, order = _arcs(vectors[rows], self._places[found]).sort(dim=1, stable=True)
                arcs[rows], indices[rows] = exact[:, :k], found.gather(1, order[:, :k])
                unseen[rows] = scores[:, -1].abs().sqrt() * (1 - _TIED) - _CHORD_ERROR
            if wanted == count:
                break
            last = arcs[pending, -1]  # where it is 0, the places are the query's first copies
            pending = pending[(last > 0) & (2 * (last / 2).sin() >= unseen[pending])]
            wanted *= 4
        return arcs, indices

    def _without_late_copies(self, k: int) -> tuple[int, list[Subset]]:
        """The allowed places less each one's copies after the k-th, which no query can need."""
        rows = torch.arange(len(self._places), device=self.device)
        rows = rows if self._mask is None else rows[self._mask]
        for axis in (0, 1):
            rows = rows[self._places[rows, axis].argsort(stable=True)]
        in_order = self._places[rows]
        mask = torch.zeros(len(self._places), dtype=torch.bool, device=self.device)
        mask[rows[:k]], mask[rows[k:]] = True, (in_order[k:] != in_order[:-k]).any(1)
        return int(mask.count_nonzero()), self.point_set.only(mask)
