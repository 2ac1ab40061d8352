"""Costs that come back every few calls, such as a flush, which a median of single calls misses.

A short sample follows a priming call, so the samples are every second call. They all fall on one
side of a cycle of two calls, and show a longer cycle either themselves or in their priming calls.
"""

from collections.abc import Callable, Sequence

import numpy as np

_REPEATS = 4  # the times that a cycle must be seen
_UNEVEN = 1.3  # a dear call takes at least this many times as long as a cheap one
_LOOKS = (13, 29)  # the numbers of samples at which to look, of which the first is left out


def alternates(last_two_ms: Sequence[float], timed_call: Callable[[], float]) -> bool:
    """Whether every second call is dear. It calls again only for as long as that seems so."""
    times = list(last_two_ms)
    while _is_cycle(times, 2, max):
        if len(times) == 2 * _REPEATS:
            return True
        times.append(timed_call())
    return False


def longer_cycle(samples_ms: Sequence[float], priming_ms: Sequence[float]) -> int:
    """A number of calls that is a whole number of cycles, or 1 if none shows."""
    if len(samples_ms) in _LOOKS:
        for count in range(2, len(samples_ms) // _REPEATS + 1):
            for times in (samples_ms[1:], priming_ms[1:]):
                if len(times) >= count * _REPEATS and _is_cycle(times, count, np.median):
                    return 2 * count
    return 1


def _is_cycle(times_ms: Sequence[float], count: int, usual: Callable[..., float]) -> bool:
    """Whether every call at one place in it is dearer than is `usual` at another."""
    places = [times_ms[first::count] for first in range(count)]
    return max(map(min, places)) > _UNEVEN * min(map(usual, places))
