"""Intervals of times and of their ratios, and when enough samples have been taken."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtr, ndtri, stdtrit

FEWEST_SAMPLES, MOST_SAMPLES = 30, 300  # for stopping on a tight interval, and in all
TIGHT = 0.025  # the half-width of the median's interval, relative to it, at which sampling stops
OVERRUN = 5  # a call of this many budgets is sampled once
FAR_BEHIND = 10  # a method that takes this many times the leading one's time gets few samples
ONE_ROUND = 1.5  # a single sample is taken to be right within this factor
_FEWEST_RANKED = 6  # the range of fewer values misses their median more than 5% of the time
# Drift is this many standard deviations of the medians of this many blocks of consecutive rounds.
# Both are fitted to recorded samples, so that a row's halves rarely have disjoint intervals.
_DEVIATIONS, _BLOCKS = 2.5, 5
_FEWEST_IN_BLOCKS = 3 * _BLOCKS  # the median of a shorter block follows a single stall


class Ratio(NamedTuple):
    """A speed-up or another figure, with its 95% interval where there are enough rounds for one."""

    value: float
    low: float | None
    high: float | None


def median(values: Any) -> Ratio:
    """Of positive values, in the order of their rounds.

    Rounds are not independent: a machine has slow and fast spells, which more rounds do not
    average away. So the interval is the wider, at each end, of the one that independent values
    would have and the one that their drift gives. Values too few to show a drift get their range,
    and fewer still Student's interval.
    """
    rounds = np.asarray(values, float).tolist()
    ordered, count = sorted(rounds), len(rounds)
    middle = _middle(ordered)
    if count < 2:
        return Ratio(middle, None, None)
    # A time too short for the clock has no logarithm.
    if _FEWEST_RANKED <= count < _FEWEST_IN_BLOCKS or ordered[0] <= 0:
        return Ratio(middle, ordered[0], ordered[-1])
    if count < _FEWEST_RANKED:
        factor = math.exp(students_margin(np.log(ordered)))
        low, high = middle / factor, middle * factor
    else:
        outside, factor = _ranks_outside(count), _drift(rounds)
        low = min(middle / factor, ordered[outside])
        high = max(middle * factor, ordered[-1 - outside])
    # A stall must not leave less known than any one of the values would tell.
    return Ratio(middle, max(low, ordered[0] / ONE_ROUND), min(high, ordered[-1] * ONE_ROUND))


def _middle(ordered: list[float]) -> float:
    """The median of sorted values. NumPy's would take most of the time between two samples."""
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


@functools.cache
def _ranks_outside(count: int) -> int:
    """How many of this many independent values lie beyond each end of their median's interval."""
    return int((bdtr(np.arange(count), count, 0.5) <= 0.025).sum()) - 1


def _drift(rounds: list[float]) -> float:
    """The factor by which the median may differ in another stretch of rounds."""
    edges = [len(rounds) * block // _BLOCKS for block in range(_BLOCKS + 1)]
    medians = [_middle(sorted(rounds[start:end])) for start, end in itertools.pairwise(edges)]
    return math.exp(_DEVIATIONS * np.log(medians).std(ddof=1))


def paired_ratio(above: Any, below: Any) -> Ratio:
    """The median, over the rounds that both took part in, of one's time over the other's."""
    rounds = min(len(above), len(below))
    if rounds < 2:
        return Ratio(float(np.median(above) / np.median(below)), None, None)
    return median(np.asarray(above[:rounds]) / np.asarray(below[:rounds]))


def geometric_mean(ratios: Sequence[Ratio]) -> Ratio:
    """Of positive figures that all have an interval, or of which none has.

    A slow spell of the machine can move every point the same way, so their errors need not cancel.
    The interval therefore joins the means of their ends, and does not shrink with their number.
    """

    def mean(values: Sequence[Any]) -> float:
        return math.exp(np.log(values).mean()) if min(values) > 0 else 0.0

    values, lows, highs = zip(*ratios, strict=True)
    if None in lows:
        return Ratio(mean(values), None, None)
    return Ratio(mean(values), mean(lows), mean(highs))


def widened_for_best(ratio: Ratio, count: int) -> Ratio:
    """With the interval that it needs if it was picked as the best of `count` figures.

    The best of many is often the luckiest. So each interval grows as a normal one would have to,
    for all of them to hold at once 95% of the time (Bonferroni's correction).
    """
    value, low, high = ratio
    if low is None or high is None:
        return ratio
    stretch = float(ndtri(0.025 / count) / ndtri(0.025))
    if low <= 0:
        return Ratio(value, value + (low - value) * stretch, value + (high - value) * stretch)
    return Ratio(value, value * (low / value) ** stretch, value * (high / value) ** stretch)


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
    middle, low, high = median(samples_ms)
    assert low is not None
    assert high is not None
    return high - low <= 2 * TIGHT * middle
