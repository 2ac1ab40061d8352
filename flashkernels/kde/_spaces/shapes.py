"""Where the data lives, if not on the open plane: within bounds, on a circle, or on a globe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._pairs import sphere
from flashkernels._runtime.callers import warn_caller
from flashkernels._runtime.options import require_choice

# For all axes or for each. None, or infinity, leaves an axis or one of its ends open.
PerAxis = float | Sequence[float | None] | NDArray[Any] | Tensor | None
Bounds = tuple[PerAxis, PerAxis]
Metric = Literal["euclidean", "haversine"]

_BY_AXIS = (
    "If bounds is a (low, high) pair for each axis, as SciPy takes them, give (lows, highs), "
    "which is tuple(zip(*bounds))"
)


@dataclass(frozen=True)
class Box:
    """Each axis reflects at its finite ends, or wraps. One that wraps runs from 0 to its period."""

    low: Tensor
    high: Tensor
    wraps: Tensor
    sides: list[tuple[float, float, bool]]  # the same for each axis, on the host
    origin: list[int]  # what was taken off the points and the bounds, if they are large integers

    def wrapped(self, points: Tensor) -> Tensor:
        """In float64, and clamped to the bounds."""
        points = points.double()
        return points.remainder(self.high).where(self.wraps, points.clamp(self.low, self.high))

    def outside(self, points: Tensor) -> Tensor:
        """For each coordinate. A bound of 0.1 holds the float32 that is nearest to 0.1."""
        low, high = self.low.to(points.dtype), self.high.to(points.dtype)
        return ((points < low) | (points > high)) & ~self.wraps

    def restored(self, points: Tensor, stored: torch.dtype) -> Tensor:
        """Widened from a shorter type. Any that its rounding took past a bound return there."""
        if not stored.is_floating_point or stored.itemsize >= points.dtype.itemsize:
            return points
        inside = points.clamp(self.low, self.high).to(points.dtype)
        return inside.where((inside.to(stored) == points) & points.isfinite() & ~self.wraps, points)

    def folded(self, points: Tensor) -> Tensor:
        """Float64 points, reflected and wrapped until they lie inside."""
        low, high, turn = self.low, self.high, 2 * (self.high - self.low)
        along = (points - low).remainder(turn)
        between = low + along.minimum(turn - along)
        once = (2 * low - points).where(points < low, 2 * high - points)
        mirrored = between.where(turn.isfinite(), once)
        return self.wrapped(mirrored.where(self.outside(points), points))

    def require_inside(self, name: str, points: Tensor) -> None:
        if all(wraps or -low == high == math.inf for low, high, wraps in self.sides):
            return
        for row, axis in self.outside(points).nonzero()[:1].tolist():
            value, low, high = (
                _as_given(float(x[axis]), self.origin[axis])
                for x in (points[row], self.low, self.high)
            )
            raise ValueError(
                f"row {row} of {name} has {value} on axis {axis}, outside the bounds {low} and "
                f"{high}" + f". {_BY_AXIS}" * (points.shape[1] == 2)
            )

    def warn_if_meant_by_axis(self, data: Tensor) -> None:
        """On two axes, bounds ((a, b), (c, d)) may have been meant as a to b, and c to d."""
        if data.shape[1] != 2 or any(self.origin):
            return
        (a, c, first_wraps), (b, d, second_wraps) = self.sides
        if (
            a < b < c < d
            and not (first_wraps or second_wraps)
            and data[:, 0].max() <= b
            and data[:, 1].min() >= c
        ):
            warn_caller(
                f"the bounds are {a:g} to {c:g} on axis 0, and {b:g} to {d:g} on axis 1, but the "
                f"data lies within {a:g} to {b:g}, and {c:g} to {d:g}. {_BY_AXIS}"
            )


class Sphere:
    """Points are a latitude and a longitude, in radians."""

    require_inside = staticmethod(sphere.require_inside)


Space = Box | Sphere


class SpaceOptions(NamedTuple):
    """As a user gives them."""

    bounds: Bounds | None = None
    period: PerAxis = None
    metric: str = "euclidean"

    @property
    def named(self) -> str:
        """The options that are in use, for a message. It is empty for the open plane."""
        if self.bounds is self.period is None and self.metric == "euclidean":
            return ""
        require_choice("metric", self.metric, get_args(Metric))
        names = ["bounds"] * (self.bounds is not None) + ["period"] * (self.period is not None)
        return " and ".join(names + ["metric='haversine'"] * (self.metric == "haversine"))

    def space_for(self, data: Tensor, origin: Tensor | None = None) -> Space | None:
        """For samples (n, d), off which `origin` has been taken."""
        if not self.named:
            return None
        d = data.shape[1]
        if self.metric == "haversine":
            if self.bounds is not None or self.period is not None:
                raise ValueError(f"{self.named} do not go together")
            if d != 2:
                raise ValueError(
                    f"metric='haversine' needs latitude and longitude, not {d} columns"
                )
            return Sphere()
        try:
            lows, highs = (None, None) if self.bounds is None else self.bounds
        except (TypeError, ValueError):
            raise ValueError(
                f"bounds must be (low, high), not {self.bounds!r}. {_BY_AXIS}"
            ) from None
        if isinstance(self.bounds, list) and isinstance(lows, tuple):
            raise ValueError(f"bounds is a list of tuples, which has two readings. {_BY_AXIS}")
        zero = [0] * d if origin is None else [int(x) for x in origin.tolist()]
        low = _per_axis("bounds", lows, zero, -math.inf)
        high = _per_axis("bounds", highs, zero, math.inf)
        period = _per_axis("period", self.period, [0] * d, math.inf)
        wraps = period < math.inf
        if not (low < high).all():
            raise ValueError(
                f"bounds must be (low, high) with low under high on each axis, not {self.bounds!r}"
                + f". {_BY_AXIS}" * (d == 2)
            )
        if not (period > 0).all():
            raise ValueError(f"period must be positive, not {self.period!r}")
        if (wraps & (np.isfinite(low) | np.isfinite(high))).any():
            raise ValueError("an axis cannot have both bounds and a period: give it None in one")
        low, high = np.where(wraps, 0, low), np.where(wraps, period, high)
        ends = torch.from_numpy(np.stack([low, high, wraps])).to(data.device, non_blocking=True)
        sides = list(zip(low.tolist(), high.tolist(), wraps.tolist(), strict=True))
        return Box(ends[0], ends[1], ends[2].bool(), sides, zero)


OPEN_PLANE = SpaceOptions()


def _per_axis(name: str, given: PerAxis, origin: list[int], absent: float) -> NDArray[np.float64]:
    """Less the origin, which comes off an integer before it is rounded."""
    d = len(origin)
    try:
        entries = np.array(given.tolist() if isinstance(given, Tensor) else given, object)
        numbers = [
            absent if x is None else float((int(x) if isinstance(x, Integral) else float(x)) - zero)
            for x, zero in zip(np.broadcast_to(entries, d), origin, strict=True)
        ]
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} needs a number or None, for all axes or for each of the {d}, not {given!r}"
        ) from None
    return np.array(numbers)


def _as_given(value: float, origin: int) -> float:
    return origin + round(value) if origin and math.isfinite(value) else value
