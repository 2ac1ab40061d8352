"""Putting a list of scored points in order, with few branches that a processor could mispredict.

A heap mispredicts at every level. Here a long list is cut about pivots, as in quicksort, and in a
short stretch a point's rank is counted in the vector's lanes: it is how many others score more.
"""

import math
from typing import NamedTuple

import numpy as np

from flashkernels._pairs.search.cpu.steps import LANES, Array
from flashkernels._pairs.search.segments import NO_POINT
from flashkernels._runtime.jit import subroutine
from flashkernels._runtime.simd import count_above, loader, splat, store

_SHORT = 48
_RANKED = 16  # the points whose ranks are counted together

_load = loader(_RANKED)


class Listed(NamedTuple):
    """Scores and indices, of which none may come twice, and scratch for ordering them."""

    scores: Array
    indices: Array
    ends: Array  # a stack of the stretches that are not in order yet
    ranks: Array  # within a short stretch
    new_scores: Array  # of that stretch, in order
    new_indices: Array


def new_listed(room: int) -> Listed:
    return Listed(
        scores=np.zeros(room + LANES),
        indices=np.zeros(room, np.int64),
        ends=np.zeros(room + 1, np.int64),
        ranks=np.zeros(_SHORT + LANES, np.int64),
        new_scores=np.zeros(_SHORT),
        new_indices=np.zeros(_SHORT + LANES, np.int64),
    )


@subroutine(forceinline=True)
def is_better(score: float, point: float, other_score: float, other: float) -> bool:
    return (score > other_score) | ((score == other_score) & (point < other))


@subroutine
def deliver(listed: Listed, count: int, scores: Array, indices: Array) -> None:
    """Fill these with the best of the list, best first, and then with NO_POINT."""
    arrange(listed, count, 0, len(scores))
    _copy(listed.scores, listed.indices, scores, indices, min(count, len(scores)))
    for place in range(count, len(scores)):
        scores[place], indices[place] = -math.inf, NO_POINT


@subroutine
def arrange(listed: Listed, count: int, first: int, k: int) -> None:
    """Bring the k best to the front, in order from the place `first` on. The rest may be lost."""
    scores, indices, ends = listed.scores, listed.indices, listed.ends
    if k == 1:
        _best_to_front(scores[:count], indices[:count])
        return
    low, depth, state, ends[0] = 0, 0, 1, count
    while low < min(k, count):
        high = ends[depth]
        if high > first and high - low > _SHORT:
            state, depth = (state * 1103515245 + 12345) % 2**31, depth + 1
            ends[depth] = low + _cut(scores[low:high], indices[low:high], state)
            continue
        if high > first:
            _sort_short(listed, scores[low:high], indices[low:high])
        low, depth = high, depth - 1


@subroutine(forceinline=True)
def _best_to_front(scores: Array, indices: Array) -> None:
    for place in range(1, len(scores)):
        if is_better(scores[place], indices[place], scores[0], indices[0]):
            scores[0], indices[0] = scores[place], indices[place]


@subroutine(forceinline=True)
def _cut(scores: Array, indices: Array, random: int) -> int:
    """Bring the points that beat the median of three to the front. It returns their count."""
    third = len(scores) // 3
    a = random % third
    b, c = a + third, a + 2 * third
    a_beats_b = is_better(scores[a], indices[a], scores[b], indices[b])
    b_beats_c = is_better(scores[b], indices[b], scores[c], indices[c])
    a_beats_c = is_better(scores[a], indices[a], scores[c], indices[c])
    median = b if a_beats_b == b_beats_c else c if a_beats_b == a_beats_c else a
    pivot, its_index, end = scores[median], indices[median], np.uint64(0)
    for place in range(len(scores)):
        score, index = scores[place], indices[place]
        scores[place], indices[place] = scores[end], indices[end]
        scores[end], indices[end] = score, index
        end += np.uint64(is_better(score, index, pivot, its_index))
    return np.int64(end)  # type: ignore[return-value]


@subroutine(forceinline=True)
def _sort_short(listed: Listed, scores: Array, indices: Array) -> None:
    ranks, new_scores, new_indices = listed.ranks, listed.new_scores, listed.new_indices
    for first in range(0, len(scores), _RANKED):
        own, rank = _load(scores, first), splat(_load(ranks, 0), 0)
        for other in scores:
            rank = count_above(rank, splat(own, other), own)
        store(ranks, first, rank)
        store(new_indices, first, splat(rank, NO_POINT))
    for i in range(len(scores)):
        place, score, index = np.uint64(ranks[i]), scores[i], indices[i]
        while new_indices[place] != NO_POINT:  # ties have one rank, and go on from it by index
            held = new_indices[place]
            new_indices[place], index = min(held, index), max(held, index)
            place += np.uint64(1)
        new_scores[place], new_indices[place] = score, index
    _copy(new_scores, new_indices, scores, indices, len(scores))


@subroutine(forceinline=True)
def _copy(scores: Array, indices: Array, to_scores: Array, to_indices: Array, count: int) -> None:
    for place in range(count):
        to_scores[place], to_indices[place] = scores[place], indices[place]
