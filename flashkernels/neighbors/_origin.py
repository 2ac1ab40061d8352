"""Exact distances between integers beyond 2^53, such as times in nanoseconds.

Float64 would round those by more than they may differ. So an index whose first points are such
integers takes an *origin* off every point and query. What float64 cannot hold even then is refused.
The cosine and the inner product need none of this, since their scale is that of the whole vectors.
"""

from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from flashkernels._runtime.integers import (
    ALL_EXACT,
    LOW_BITS,
    WIDE,
    difference,
    rounded_column,
)

_STEP = 2.0**LOW_BITS
_HARMLESS = 2.0**-44  # of a query's least distance: rounding may move it this far, in the contract


class Origin(NamedTuple):
    offsets: Tensor  # (d,), in float64: multiples of _STEP
    dtype: torch.dtype  # of the points

    def restored(self, held: Tensor) -> Tensor:
        """The points as they were given."""
        high = (held / _STEP).floor_()
        low = (held - high * _STEP).long()
        return ((high + self.offsets / _STEP).long() << LOW_BITS | low).view(self.dtype)


def origin_of(points: Tensor) -> Origin | None:
    """Near the median, in each column that needs it and that it leaves exact."""
    if not _may_round(points):
        return None
    medians = points.double().median(0).values
    offsets = (medians / _STEP).round_() * _STEP
    helps = (points.double().abs().amax(0) >= ALL_EXACT) & ~difference(points, offsets)[1].any(0)
    return Origin(offsets.where(helps, 0), points.dtype)


def shifted(rows: Tensor, origin: Origin | None) -> tuple[Tensor, Tensor | None]:
    """The rows less the origin, and what float64 loses of each entry, if it can lose anything."""
    if origin is None and not _may_round(rows):
        return rows, None
    return difference(rows, 0.0 if origin is None else origin.offsets)


def held_exactly(points: Tensor, origin: Origin | None) -> Tensor:
    """The points less the origin, from which they can be restored. NaN is left to later checks."""
    held, lost = shifted(points, origin)
    if lost is not None and (lost > 0).any():
        column = int((lost > 0).nonzero()[0, 1])
        _refuse("points", column, points[:, column])
    if origin is not None and points.dtype != origin.dtype:
        is_other = (origin.restored(held).double() != points.double()) & held.isfinite()
        if is_other.any():
            raise ValueError(
                f"row {int(is_other.nonzero()[0, 0])} of points does not fit {origin.dtype}, in "
                "which this index holds its points because they are integers beyond 2^53"
            )
    return held


def require_harmless(queries: Tensor, lost: Tensor, least_distances: Tensor) -> None:
    """A query far from every point, as a fill value is, may be rounded."""
    matters = lost.sum(1) > _HARMLESS * least_distances
    if matters.any():
        column = int(lost[matters].amax(0).argmax())
        _refuse("queries", column, queries[:, column])


def require_unrounded(name: str, table: Any, rows: Any) -> None:
    """For a table that has become these rows."""
    if found := rounded_column(table, rows):
        _refuse(name, *found)


def _may_round(rows: Tensor) -> bool:
    return rows.dtype in WIDE and float(rows.double().norm(torch.inf)) >= ALL_EXACT


def _refuse(name: str, place: int, column: Tensor) -> NoReturn:
    middle = int(column[int(column.double().median(0).indices)].item())
    raise ValueError(
        f"float64 would round column {place} of {name}, and so change the distances. Subtract "
        f"{middle} from that column of all points and queries, as integers. If it then still goes "
        "beyond 2^53, take a coarser unit, or convert it to float64 to accept the rounding"
    )
