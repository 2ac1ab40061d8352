"""Costs that come back every few calls, such as a flush, which a median of single calls misses."""

from collections.abc import Callable

import numpy as np

_REPEATS, _LONGEST = 3, 10  # the times that a cycle must be seen, and the most calls in one
_UNEVEN = 1.25  # a dear call takes at least this many times as long as a cheap one


def period(timed_call: Callable[[], float], spare_calls: int, last_two_ms: list[float]) -> int:
    """The calls in a method's cycle, or 1 if it has none.

    If there are too few `spare_calls` for a longer cycle, it looks only for one of two, and only
    for as long as the times go on alternating.
    """
    if spare_calls >= 2 * _REPEATS:
        return _period_of([timed_call() for _ in range(min(spare_calls, _LONGEST * _REPEATS))])
    times = list(last_two_ms)
    while _alternate(times) and len(times) < 2 * _REPEATS:
        times.append(timed_call())
    return 2 if _alternate(times) else 1


def _period_of(times_ms: list[float]) -> int:
    for count in range(2, len(times_ms) // _REPEATS + 1):
        phases = [times_ms[first::count] for first in range(count)]
        if max(map(min, phases)) > _UNEVEN * min(float(np.median(x)) for x in phases):
            return count
    return 1


def _alternate(times_ms: list[float]) -> bool:
    cheap, dear = sorted([times_ms[::2], times_ms[1::2]])
    return min(dear) > _UNEVEN * max(cheap)
