"""Points that are taken off all others before float64 rounds them, so that their digits count.

Distances are the same from any origin. A bad one does harm all the same: beside a fill value of
1e20, float64 cannot tell ordinary points apart.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from flashkernels._pairs.sums.problem import CENTRE_ROWS
from flashkernels._runtime.integers import ALL_EXACT, less, rounded_column

# From this many bandwidths away, float64's rounding moves a point by 1e-5 of one.
_HARMLESS = 2.0**36


def middle(points: Tensor, probes: int = CENTRE_ROWS) -> Tensor:
    """Of (..., rows, d), the median of a few rows, in float64: (..., 1, d)."""
    ordered = points.detach()[..., :: points.shape[-2] // probes + 1, :].double().sort(-2).values
    return ordered[..., ordered.shape[-2] // 2, None, :]


def unless_harmful(centre: Tensor, queries: Tensor, width: float) -> Tensor:
    """The centre, or 0 on an axis where a query near 0 would lose more than its own rounding.

    `width` is the kernel's narrowest.
    """
    if not queries.shape[-2]:
        return centre
    nearest = queries.detach().double().abs().amin(-2, keepdim=True)
    return centre.where(centre.abs() <= 2 * nearest + _HARMLESS * width, 0)


class Shift(NamedTuple):
    """What was taken off integers that float64 cannot hold, such as times in nanoseconds."""

    origin: Tensor  # (d,), on the CPU
    spans: list[float]  # as `rounded_spans` gives them


def shifted(samples: Tensor, queries: Tensor, wraps: bool) -> tuple[Tensor, Tensor, Shift | None]:
    """Both in float64, about the middle of whichever is narrower. They are (rows, d).

    If some axis `wraps` around, a point that lies far out may still be beside any other.
    """
    sets = [x.double() for x in (samples, queries) if len(x)]
    ends = torch.stack([torch.stack(x.aminmax(dim=0)) for x in sets])  # (sets, 2, d)
    if not (is_large := ends.abs().amax((0, 1)) >= ALL_EXACT).any():
        return samples, queries, None
    narrower = ends.diff(dim=1)[:, 0].argmin(0, keepdim=True)
    origin = torch.cat([middle(x) for x in sets]).gather(0, narrower)[0]
    origin = origin.nan_to_num(0, 0, 0).where(is_large, 0).round()
    x = less(samples, origin)
    q = x if queries is samples else less(queries, origin)
    spans = rounded_spans(*[torch.cat([x, q])] * 2) if wraps else rounded_spans(x, q)
    return x, q, Shift(origin.cpu(), spans)


def rounded_spans(samples: Tensor, queries: Tensor) -> list[float]:
    """For each axis of shifted integers, how far out both a sample and a query lie.

    It is 0 unless that is so far that they were rounded. Where only one kind of point is far out,
    its rounding is nothing beside its distance from the other.
    """
    if not queries.numel():
        return [0.0] * samples.shape[-1]
    spans = samples.abs().amax(-2).minimum(queries.abs().amax(-2)).view(-1, samples.shape[-1])
    return spans.where(spans >= ALL_EXACT / 2, 0).amax(0).tolist()


def rounded_in_a_table(table: object, floats: Tensor) -> list[float]:
    """The same where a table's integers were rounded as they joined its other columns."""
    if isinstance(table, Tensor) or not (found := rounded_column(table, floats.numpy())):
        return []
    return [0.0] * found[0] + [float(floats[:, found[0]].abs().max())]


def require_resolved(spans: Iterable[float], widths: Iterable[float]) -> None:
    for axis, (span, width) in enumerate(zip(spans, widths, strict=False)):
        if math.inf > span > width * _HARMLESS:
            raise ValueError(
                f"the integers on axis {axis} lie {span:.2g} from their origin, which is too far "
                f"for float64 at a bandwidth of {width:g}: subtract a value near them, or split "
                "the data into shorter spans. Is one a code for a missing value?"
            )
