"""Values that differ only by rounding, which a bandwidth rule must not take for a spread.

0.1 + 0.2 is one bit from 0.3. A difference of larger numbers, such as the interval between two
times, is much farther from its true value. Its size alone does not tell that from a real spread.
Its pattern does: the same few levels come again and again, a *rounding step* apart.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

_LAST_BITS = 2  # values within this many of their type's eps are always the same value
_MOST_STEPS = 4  # the levels of one value span no more than this many of their largest step
_BINARY_STEP, _RELATIVE_STEP = 2.0**-10, 2.0**-16  # the largest rounding steps of each kind
_DECIMALS = 7  # a value with no more decimal places than this was recorded, and not computed


def merged(values: Tensor, eps: float) -> Tensor:
    """Sorted rows, (axes, n), in which values that differ only by rounding are made equal.

    `eps` is that of the type in which they came. A *run* is a chain of rounding steps.
    """
    steps, is_link = pad(values.diff(), (1, 0)), pad(_rounding_steps(values, eps), (1, 0))
    run = (~is_link).cumsum(1).contiguous() - 1

    def over_run(terms: Tensor, reduction: str) -> Tensor:
        return terms.scatter_reduce(1, run, terms, reduction, include_self=False).gather(1, run)

    low, high = over_run(values, "amin"), over_run(values, "amax")
    count = over_run(torch.ones_like(run), "sum")
    levels = 1 + over_run((is_link & (steps > 0)).long(), "sum")
    is_narrow = high - low <= _MOST_STEPS * over_run(steps.where(is_link, 0), "amax")
    is_one = (high - low <= _LAST_BITS * eps * low.abs()) | (is_narrow & (count >= 2 * levels))
    return low.where(is_one, values)


def widest_run(size: Tensor) -> Tensor:
    """No wider range of values of this size is merged. Most data needs no closer look."""
    return _MOST_STEPS * (_RELATIVE_STEP * size).clamp(min=_BINARY_STEP)


def _rounding_steps(values: Tensor, eps: float) -> Tensor:
    """Whether the step from each value to the next may be rounding."""
    steps, sizes = values.diff(), values.abs()[:, 1:].maximum(values.abs()[:, :-1])
    in_last_bits = steps <= _LAST_BITS * eps * sizes
    # Larger operands leave a few of their own last bits: a power of two times 1, 3, 5 or 7.
    is_binary = (steps <= _BINARY_STEP) & ((steps.frexp().mantissa * 8).frac() == 0)
    # A change of unit hides that pattern, but the values are then no short decimals.
    shifted = values * 10**_DECIMALS
    is_computed = (shifted - shifted.round()).abs() > _LAST_BITS * eps * shifted.abs()
    is_rescaled = (steps <= _RELATIVE_STEP * sizes) & (is_computed[:, 1:] | is_computed[:, :-1])
    return in_last_bits | is_binary | is_rescaled
