"""Points that are taken off all others before float64 rounds them, so that their digits count.

Distances are the same from any origin. A bad one does harm all the same: beside a fill value of
1e20, float64 cannot tell ordinary points apart.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from flashkernels._pairs.sums.problem import CENTRE_ROWS
from flashkernels._runtime.integers import ALL_EXACT, added

_ALLOWED_ROUNDING = 1e-5  # in bandwidths
_FARTHEST_CENTRE = 2.0**36  # in bandwidths: from farther away, float64 may round by more than that
# Rounding a 64-bit integer changes a distance of this or more by under 1e-12 of it.
_APART = ALL_EXACT / 2
_FILLS_AT_EACH_END = 3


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
    return centre.where(centre.abs() <= 2 * nearest + _FARTHEST_CENTRE * width, 0)


class Shift(NamedTuple):
    """What was taken off integers that float64 cannot hold, such as times in nanoseconds."""

    origin: Tensor  # (..., 1, d)
    remainders: Tensor  # of the queries, once it was taken off
    rounding: list[float]  # on each axis, the largest remainder that can change a result

    def restored(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Moved queries with the origin back on, as floats and their remainders."""
        return added(points, self.remainders, self.origin)


def shifted(
    samples: Tensor, queries: Tensor, remainders: Iterable[Tensor | None], wraps: bool = False
) -> tuple[Tensor, Tensor, Shift]:
    """Both (..., rows, d) in float64, about the middle of the narrower, leaving fill values aside.

    Rounding is harmless where only one kind of point lies far out, and in a fill value. That is not
    so if some axis `wraps` around, since a far point may then be beside any other.
    """
    x, q = samples.double(), queries.double()
    x_rest, q_rest = (
        torch.zeros_like(like) if rest is None else rest.to(like).view(like.shape)
        for rest, like in zip(remainders, (x, q), strict=True)
    )
    both, sizes = torch.cat([x, q], -2).detach(), [n for n in (x.shape[-2], q.shape[-2]) if n]
    low, high = both.amin(-2, keepdim=True), both.amax(-2, keepdim=True)
    if is_narrow := bool((high - low < _APART).all()):  # so that no difference is rounded
        origin = middle(x)
    else:
        is_fill = _is_fill(both, torch.cat([x_rest, q_rest], -2))
        sets = map(_middle_and_span, both.split(sizes, -2), is_fill.split(sizes, -2))
        middles, spans = map(torch.stack, zip(*sets, strict=True))
        origin = middles.gather(0, spans.argmin(0, keepdim=True))[0].nan_to_num(0, 0, 0)
    origin = origin.round().where(high.maximum(-low) >= ALL_EXACT, 0)
    if is_narrow:
        x = x - origin + x_rest
        q = x if queries is samples else q - origin + q_rest
        return x, q, Shift(origin, torch.zeros_like(q_rest), [])

    x, x_rest = added(x, x_rest, -origin)
    q, q_rest = (x, x_rest) if queries is samples else added(q, q_rest, -origin)
    rounding = torch.cat([x_rest, q_rest], -2).abs()
    if not wraps:
        is_far = (torch.cat([x, q], -2).abs() >= _APART) & ~is_fill
        far_x, far_q = (s.any(-2, keepdim=True) for s in is_far.tensor_split([sizes[0]], -2))
        rounding = rounding.where(is_far & far_x & far_q, 0)
    has_nan = both.isnan().any()  # which a later check names
    return x, q, Shift(origin, q_rest, largest(rounding.masked_fill(has_nan, 0)))


def _is_fill(values: Tensor, rest: Tensor) -> Tensor:
    """Whether each is one of its axis's outermost values, with nothing near it but exact copies."""
    values = values.clamp(-(2.0**65), 2.0**65)  # beyond any 64-bit integer, and finite
    is_fill = torch.zeros_like(values, dtype=torch.bool)
    for sign in (1, -1):
        for _ in range(_FILLS_AT_EACH_END):
            end = (sign * values).masked_fill(is_fill, -torch.inf).argmax(-2, keepdim=True)
            gaps = (values - values.gather(-2, end) + (rest - rest.gather(-2, end))).abs()
            if (has_neighbour := ((gaps > 0) & (gaps < _APART)).any(-2, keepdim=True)).all():
                break
            is_fill |= (gaps == 0) & ~has_neighbour
    return is_fill


def _middle_and_span(points: Tensor, is_fill: Tensor) -> tuple[Tensor, Tensor]:
    """Of the values that are no fills. Where there are none, the span is infinite."""
    points = points.where(~is_fill, points.gather(-2, is_fill.byte().argmin(-2, keepdim=True)))
    span = points.amax(-2, keepdim=True) - points.amin(-2, keepdim=True)
    return middle(points), span.masked_fill(is_fill.all(-2, keepdim=True), torch.inf)


def largest(remainders: Tensor | None) -> list[float]:
    """The size of the largest on each axis, of (..., rows, d)."""
    if remainders is None or not remainders.numel():
        return []
    return remainders.abs().flatten(0, -2).amax(0).tolist()


def require_resolved(
    rounding: Iterable[float],
    widths: Iterable[float],
    remedy: str = "split the data into shorter spans, or convert it to float64 to accept that",
) -> None:
    """Refuse the `rounding` of each axis, unless it is negligible beside the kernel's width."""
    for axis, (error, width) in enumerate(zip(rounding, widths, strict=False)):
        if error > width * _ALLOWED_ROUNDING:
            raise ValueError(
                f"float64 would move the integers on axis {axis} by up to {error:.3g}, which is "
                f"too far at a bandwidth of {width:g}: {remedy}"
            )
