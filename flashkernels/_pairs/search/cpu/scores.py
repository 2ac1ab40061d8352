"""The exact scores of `metrics.py`.

For vectors of up to NARROW columns, the sums go column by column. The tree takes the same steps in
each of its lanes, so a pair's score has the same bits whichever search finds it.
"""

import math
from functools import partial

import numpy as np

from flashkernels._pairs.search.cpu.steps import Array
from flashkernels._pairs.search.metrics import (
    COSINE,
    EUCLIDEAN,
    LONGEST,
    MAGNITUDE,
    NARROW,
    SHORTEST,
)
from flashkernels._runtime.jit import subroutine
from flashkernels._runtime.simd import multiply_add

_LARGEST_SQUARE = math.nextafter(LONGEST * LONGEST, math.inf)  # whose root still rounds to LONGEST

_in_any_order = partial(subroutine, fastmath={"reassoc", "contract"})


def empty_found(shape: tuple[int, ...], k: int) -> tuple[Array, Array, Array]:
    """The fields of a `Found` for queries in this shape, in NumPy's faster, large pages."""
    return np.zeros((*shape, k)), np.zeros((*shape, k), np.int64), np.zeros(shape, np.int64)


@subroutine(forceinline=True)
def gain_of(vector: Array, metric: int) -> float:
    """What a vector (parts, width) is multiplied by before it is scored, or NaN if it is bad."""
    if metric != COSINE:
        return 1.0 if _squares(vector) <= _LARGEST_SQUARE else math.nan
    total = 0.0
    if vector.size > NARROW:
        total = _squares(vector)
    else:
        for column in range(vector.shape[1]):
            total = multiply_add(np.float64(vector[0, column]), vector[0, column], total)
    norm = math.sqrt(total)
    return 1 / norm if SHORTEST <= norm <= LONGEST else math.nan


@_in_any_order
def _squares(rows: Array) -> float:
    total = 0.0
    for part in range(len(rows)):
        for column in range(rows.shape[1]):
            entry = np.float64(rows[part, column])
            total += entry * entry
    return total


@subroutine(forceinline=True)
def exact(query: Array, query_gain: float, point: Array, gain: float, metric: int) -> float:
    """The query is (parts, width)."""
    if len(point) > NARROW or metric == MAGNITUDE:
        return _wide(query, point, metric) * (gain * query_gain)
    total = 0.0
    for column in range(len(point)):
        q, x = np.float64(query[0, column]), np.float64(point[column])
        if metric == EUCLIDEAN:
            total = multiply_add(x - q, x - q, total)
        else:
            total = multiply_add(q * query_gain, x * gain, total)
    return -total if metric == EUCLIDEAN else total


@_in_any_order
def _wide(query: Array, point: Array, metric: int) -> float:
    score = 0.0
    for part in range(len(query)):
        total = 0.0
        if metric == EUCLIDEAN:
            for column in range(len(point)):
                difference = np.float64(query[part, column]) - point[column]
                total -= difference * difference
        else:
            for column in range(len(point)):
                total += np.float64(query[part, column]) * point[column]
        score += total * total if metric == MAGNITUDE else total
    return score
