"""Intervals of times and of their ratios, and when enough samples have been taken."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, stdtrit

FEWEST_SAMPLES, MOST_SAMPLES = 30, 300  # for stopping on a tight interval, and in all
TIGHT = 0.01  # the half-width of the median's interval, relative to it, at which sampling stops
OVERRUN = 5  # a call of this many budgets is sampled once
FAR_BEHIND = 10  # a method that takes this many times the leading one's time gets few samples
_FEWEST_RANKED = 6  # the range of fewer values misses their median more than 5% of the time


class Ratio(NamedTuple):
    """A speed-up or another figure, with its 95% interval where there are enough rounds for one."""

    value: float
    low: float | None
    high: float | None


def median(values: Any) -> Ratio:
    """Of positive values. The interval comes from their ranks, or if few from Student's t."""
    ordered, count = np.sort(values), len(values)
    middle = float(np.median(ordered))
    if count < 2:
        return Ratio(middle, None, None)
    if count < _FEWEST_RANKED:
        factor = math.exp(students_margin(np.log(ordered)))
        return Ratio(middle, middle / factor, middle * factor)
    outside = int((bdtr(np.arange(count), count, 0.5) <= 0.025).sum()) - 1  # at each end
    return Ratio(middle, float(ordered[outside]), float(ordered[-1 - outside]))


def paired_ratio(above: Any, below: Any) -> Ratio:
    """The median, over the rounds that both took part in, of one's time over the other's."""
    rounds = min(len(above), len(below))
    if rounds < 2:
        return Ratio(float(np.median(above) / np.median(below)), None, None)
    return median(np.asarray(above[:rounds]) / np.asarray(below[:rounds]))


def students_margin(values: Any) -> float:
    """The half-width of their mean's 95% interval."""
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return float(stdtrit(len(values) - 1, 0.975) * error)


def time_columns(samples_ms: Sequence[float]) -> dict[str, Any]:
    """A time is *noisy* if its samples scatter so far that something must have disturbed them."""
    fastest, low, middle, high = np.percentile(samples_ms, [0, 25, 50, 75])
    return dict(zip(("time_ms", "time_ms_lo", "time_ms_hi"), median(samples_ms), strict=True)) | {
        "noisy": bool(middle > 2 * fastest or high > 1.5 * low)
    }


def enough(
    samples_ms: Sequence[float], first_call_ms: float, seconds: float, leader_ms: float = math.inf
) -> bool:
    """Whether the budget of `seconds` is spent, or the median is known as well as it matters."""
    count, budget_ms = len(samples_ms), 1e3 * seconds
    is_behind = count > 0 and min(samples_ms) >= FAR_BEHIND * leader_ms
    # An interval is worth some overrun, but that of two samples is too wide to decide anything.
    # A lone sample may have stalled, so the first call must have been long too.
    if count < 3:
        longest_ms = budget_ms if is_behind else OVERRUN * budget_ms
        return count == 1 and min(first_call_ms, *samples_ms) >= longest_ms
    if is_behind:
        return sum(samples_ms) >= budget_ms / 2 or count >= _FEWEST_RANKED
    if sum(samples_ms) >= budget_ms or count >= MOST_SAMPLES:
        return True
    if count < FEWEST_SAMPLES:
        return False
    low, middle, high = np.percentile(samples_ms, [25, 50, 75])
    notch = 1.58 * (high - low) / np.sqrt(count)  # as in a box plot
    return bool(notch <= TIGHT * middle)
