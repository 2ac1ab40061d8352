"""The tree search on a CPU. `trees.py` says what a node's bound is, and why none is too low.

A query goes down the tree, best child first, with a node's children or a tile's points in the
vector's lanes. It passes over all that cannot beat its *floor*, the k-th best so far.

Queries are sorted as the points are, so the last one's k-th score tells what this one's may be. The
floor starts at that guess, which saves most of the work of raising it. If fewer than k points
reach it, the query goes down again with none.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from flashkernels._pairs.search.cpu.ranking import Listed, arrange, deliver, is_better, new_listed
from flashkernels._pairs.search.cpu.scores import empty_found, gain_of
from flashkernels._pairs.search.cpu.steps import Array
from flashkernels._pairs.search.metrics import COSINE, EUCLIDEAN, INNER_PRODUCT, OutOfRange
from flashkernels._pairs.search.segments import NO_POINT, Found
from flashkernels._pairs.search.trees import CHORD_SLACK, PointTree
from flashkernels._pairs.tree import cpu as tree
from flashkernels._pairs.tree.boxes import FAN_OUT
from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.simd import (
    at_least,
    largest,
    loader,
    lowest_lane,
    maximum,
    multiply_add,
    prefetch,
    splat,
    store,
    where_above,
)
from flashkernels._runtime.threads import for_ranges

_LEAST_GUESSED = 3  # for a smaller k, the last query's k-th score tells too little
_FEWEST_SORTED = 64  # queries
# A guess is meant to let through k points, and this many times sqrt(k) more.
_SPARE_DEVIATIONS = 3

_load = loader(FAN_OUT)


class _Nodes(NamedTuple):
    """A `PointTree` as arrays, without its order."""

    points: Array
    boxes: Array
    marks: Array
    firsts: Array


class _State(NamedTuple):
    """A thread's. The first three have a row for each level, from the points up."""

    bounds: Array  # of the children of the node that is open there
    numbers: Array  # which node that is
    waiting: Array  # a word with a bit for each child that is yet to be looked at
    query: Array
    listed: Listed  # the points that have beaten the floor


def best(built: PointTree, queries: Tensor, k: int, metric: int) -> Found:
    """For queries (m, width)."""
    (m, width), levels = queries.shape, len(built.firsts)
    nodes, given = _Nodes(*(x.numpy() for x in built[1:])), queries.numpy()
    found = empty_found((m,), k)
    rows = _in_order(queries, metric) if m >= _FEWEST_SORTED and levels > 2 else np.arange(m)
    # By how much the guess lies farther out than the last k-th point, in the squared distance.
    is_guessed = k >= _LEAST_GUESSED and metric != INNER_PRODUCT
    spare = (1 + _SPARE_DEVIATIONS / math.sqrt(k)) ** (2 / width) if is_guessed else math.inf

    def task(start: int, stop: int) -> None:
        bounds, (numbers, waiting) = np.zeros((levels, FAN_OUT)), np.zeros((2, levels), np.int64)
        state = _State(bounds, numbers, waiting, np.zeros(width), new_listed(2 * k + 2 * FAN_OUT))
        if not _walk(nodes, state, given, rows[start:stop], *found, metric, spare):
            raise OutOfRange

    for_ranges(task, m, (k + 16) * min(len(built.order), 128 << width // 2))
    scores, indices, lengths = map(torch.from_numpy, found)
    return Found(scores, indices, lengths)


def _in_order(queries: Tensor, metric: int) -> Array:
    rows = normalize(queries.double()) if metric == COSINE else queries.double()
    if not math.isfinite(rows.sum()):
        raise OutOfRange
    return tree.sort(rows, 2 * FAN_OUT).numpy()


@cached_kernel()
def _walk(
    nodes: _Nodes, state: _State, queries: Array, rows: Array,
    scores: Array, indices: Array, lengths: Array, metric: int, spare: float,
) -> bool:  # fmt: skip
    """Fill these rows of a `Found`. False if a query is bad."""
    guess, perfect = -math.inf, 1.0 if metric == COSINE else 0.0
    for place, row in enumerate(rows):
        ahead, k = rows[min(place + 2, len(rows) - 1)], scores.shape[1]
        prefetch(queries, ahead * queries.shape[1])  # since the rows lie far apart
        prefetch(lengths, ahead)
        for at in range(ahead * k, ahead * k + min(k + 7, 64), 8):
            prefetch(scores, at)
            prefetch(indices, at)
        gain, opened = gain_of(queries[row : row + 1], metric), 0
        if math.isnan(gain):
            return False
        for column in range(len(state.query)):
            state.query[column] = queries[row, column] * gain
        while True:
            opened += _descend(nodes, state, metric, guess, scores[row], indices[row])
            if indices[row, -1] != NO_POINT or guess == -math.inf:
                break
            guess = -math.inf
        lengths[row] = opened * FAN_OUT
        if spare < math.inf:
            guess = min(perfect + (scores[row, -1] - perfect) * spare, scores[row, -1])
    return True


@subroutine(forceinline=True)
def _descend(
    nodes: _Nodes, state: _State, metric: int, guess: float, scores: Array, indices: Array
) -> int:
    """Find one query's best points from the guess up, and count the nodes that that opens.

    Places that stay empty get NO_POINT.
    """
    k, top, listed = len(scores), len(nodes.firsts) - 1, state.listed
    floor, last, count = guess, NO_POINT, 0
    crowd = 2 * k + 8 if k >= _LEAST_GUESSED else k + 1
    level, number, opened = top, 0, 0
    while level <= top:
        opened += 1
        at = nodes.firsts[level] + number
        if level:
            found = _bounds(nodes.boxes[at - len(nodes.points)], state.query, metric)
        else:
            found = _scores(nodes.points[at], state.query, metric)
        absent, nothing = splat(found, -math.inf), splat(found, math.nan)
        found = where_above(_load(nodes.marks, at * FAN_OUT), absent, found, nothing)
        store(state.bounds, level * FAN_OUT, found)
        wants_one = k == 1 and level == 0
        word = _best_lanes(found, floor) if wants_one else at_least(found, splat(found, floor))
        if level:
            state.waiting[level], state.numbers[level] = word, number
        else:
            level = 1
            while word:
                lane, word = np.uint64(lowest_lane(word)), word & (word - 1)
                score, point = state.bounds[0, lane], -np.int64(nodes.marks[np.uint64(at), lane])
                listed.scores[np.uint64(count)], listed.indices[np.uint64(count)] = score, point
                count += is_better(score, point, floor, last)
            if count >= (k if floor == -math.inf else crowd):
                arrange(listed, count, k - 1, k)
                floor, last, count = listed.scores[k - 1], listed.indices[k - 1], k

        while level <= top:
            marks = nodes.marks[nodes.firsts[level] + state.numbers[level]]
            child = _best_child(marks, state, level, floor, last)
            if child >= 0:
                level, number = level - 1, state.numbers[level] * FAN_OUT + child
                break
            level += 1
    deliver(listed, count, scores, indices)
    return opened


@subroutine(forceinline=True)
def _scores(points: Array, query: Array, metric: int) -> Any:
    """Of a tile's points, by the steps of `scores.exact`."""
    total = zero = splat(_load(points, 0), 0)
    if metric == EUCLIDEAN:
        for column, entry in enumerate(query):
            gap = splat(zero, entry) - _load(points, column * FAN_OUT)
            total = multiply_add(gap, gap, total)
        return zero - total
    for column, entry in enumerate(query):
        total = multiply_add(splat(zero, entry), _load(points, column * FAN_OUT), total)
    return total


@subroutine(forceinline=True)
def _bounds(run: Array, query: Array, metric: int) -> Any:
    """The best score that each of a node's children may hold."""
    squares = product = zero = splat(_load(run, 0), 0)
    highs = len(query) * FAN_OUT
    for column, entry in enumerate(query):
        below = splat(zero, -entry) - _load(run, column * FAN_OUT)
        above = splat(zero, entry) - _load(run, highs + column * FAN_OUT)
        gap = maximum(maximum(below, above), zero)
        squares = multiply_add(gap, gap, squares)
    if metric == EUCLIDEAN:
        return zero - squares
    for column, entry in enumerate(query):
        corner = _load(run, (entry > 0) * highs + column * FAN_OUT)
        product = multiply_add(splat(zero, abs(entry)), corner, product)
    by_chord = splat(zero, 1 + CHORD_SLACK) - splat(zero, 0.5) * squares
    return where_above(product, by_chord, by_chord, product) if metric == COSINE else product


@subroutine(forceinline=True)
def _best_lanes(bounds: Any, floor: float) -> int:
    """A word with a bit for each of the largest bounds, if they reach the floor."""
    return int(at_least(bounds, splat(bounds, largest(maximum(bounds, splat(bounds, floor))))))


@subroutine(forceinline=True)
def _best_child(marks: Array, state: _State, level: int, floor: float, last: int) -> int:
    """Take it from those that wait, or give -1 if none of them can beat the floor."""
    word = state.waiting[level]
    if word & (word - 1):
        word &= _best_lanes(_load(state.bounds, level * FAN_OUT), floor)
    if not word:
        return -1
    child, word = np.uint64(lowest_lane(word)), word & (word - 1)
    while word:
        lane, word = np.uint64(lowest_lane(word)), word & (word - 1)
        child = lane if marks[lane] > marks[child] else child
    if not is_better(state.bounds[level, child], -marks[child], floor, last):
        return -1
    state.waiting[level] ^= 1 << np.int64(child)
    state.bounds[level, child] = -math.inf
    return np.int64(child)  # type: ignore[return-value]
