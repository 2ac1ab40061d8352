"""Values that differ only by rounding, which a bandwidth rule must not take for a spread.

0.1 + 0.2 is one bit from 0.3. A difference of larger numbers, such as the interval between two
times, is much farther from its true value. Its size alone does not tell it from a real spread, but
it takes only a few values, again and again.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

_LAST_BITS = 2  # values within this many of their type's eps are always the same value
# A wider run of values is one value only if it has no more levels than this, and repeats them.
_MOST_LEVELS = 64
# Its width must also be under the first share of its size, or under the second share of both its
# size and its distance from the other values.
_NEGLIGIBLE, _SMALL = 2.0**-36, 2.0**-10
# Near 0 the axis's largest value stands for the size. It is capped, since it may be an outlier.
_LARGEST_OPERAND = 2.0**16


def could_be_rounding(low: Tensor, high: Tensor, largest: Tensor) -> Tensor:
    """A quick test that all values which `merged` joins pass. `largest` is their axis's in size."""
    return high - low <= (_SMALL * torch.maximum(low.abs(), high.abs())).maximum(
        _near_zero(largest)
    )


def merged(values: Tensor, eps: float) -> Tensor:
    """Sorted rows, (axes, n), in which values that differ only by rounding are made equal.

    `eps` is that of the type in which they came.
    """
    tolerance = _LAST_BITS * eps * values.abs()
    low, high = (values.gather(1, end) for end in _runs(values, tolerance))
    values = low.where(high - low <= _LAST_BITS * eps * low.abs(), values)

    near_zero = _near_zero(values.abs().amax(1, keepdim=True))
    first, last = _runs(values, (_SMALL * values.abs()).maximum(near_zero))
    low, high, steps = values.gather(1, first), values.gather(1, last), values.diff()
    level = pad((steps > 0).cumsum(1), (1, 0))
    levels = level.gather(1, last) - level.gather(1, first) + 1
    repeats = (levels <= _MOST_LEVELS) & (last - first + 1 >= 2 * levels)

    gaps = pad(steps, (1, 1), value=math.inf)
    isolation = gaps.gather(1, first).minimum(gaps.gather(1, last + 1)).nan_to_num(posinf=0)
    negligible = (max(_NEGLIGIBLE, 4 * _LAST_BITS * eps) * low.abs()).maximum(near_zero)
    widest = negligible.maximum(_SMALL * isolation.minimum(low.abs()))
    is_whole = (low == low.round()) & (high == high.round())  # as counts and codes are, exactly
    return low.where(repeats & (high - low <= widest) & ~is_whole, values)


def _near_zero(largest: Tensor) -> Tensor:
    return _NEGLIGIBLE * largest.clamp(max=_LARGEST_OPERAND)


def _runs(values: Tensor, tolerance: Tensor) -> tuple[Tensor, Tensor]:
    """For each value, the first and last place of its run, in which no step exceeds `tolerance`."""
    labels = pad((values.diff() > tolerance[:, 1:]).cumsum(1), (1, 0)).contiguous()
    return torch.searchsorted(labels, labels), torch.searchsorted(labels, labels, right=True) - 1
