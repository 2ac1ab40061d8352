"""The kernels that score shortlists in float64, and put them in order.

Lists are (m, room). One that has outgrown its room counts as empty, since it will be made again.
"""

import triton
import triton.language as tl

from flashkernels._pairs.search import segments
from flashkernels._pairs.search.gpu.directions import COSINE
from flashkernels._pairs.search.gpu.scores import (
    is_better,
    narrow_query,
    narrow_scores,
    wide_scores,
)
from flashkernels._runtime.launch import kernel

_NO_POINT = tl.constexpr(segments.NO_POINT)


@triton.jit
def _stretch(counts, room, PLACES: tl.constexpr):
    """This program's row, the first of its PLACES places, and the length of the row's list."""
    blocks = tl.cdiv(room, PLACES)
    row = (tl.program_id(0) // blocks).to(tl.int64)
    count = tl.load(counts + row)
    return row, tl.program_id(0) % blocks * PLACES, tl.where(count > room, 0, count)


@kernel(sizes="room")
def rescore(
    queries, query_inverse_norms, points, inverse_norms, lists, counts, scores, room,
    METRIC: tl.constexpr, PARTS: tl.constexpr, WIDTH: tl.constexpr,
    POINTS: tl.constexpr, SPAN: tl.constexpr,
):  # fmt: skip
    """The exact scores of POINTS places of one list, from SPAN columns at a time.

    It also marks the places past the list's count as empty.
    """
    row, first, count = _stretch(counts, room, POINTS)
    places, score = first + tl.arange(0, POINTS), tl.zeros((POINTS,), tl.float64)
    exist, query = places < count, queries + row * (PARTS * WIDTH)
    if first < count:
        listed = tl.load(lists + row * room + places, exist, 0)
        starts = points + listed.to(tl.int64) * WIDTH
        if SPAN == 1:
            entries, _ = narrow_query(query, METRIC, WIDTH)
            if METRIC == COSINE:
                score = narrow_scores(entries, starts, tl.load(inverse_norms + listed), METRIC, 1)
            else:
                score = narrow_scores(entries, starts, None, METRIC, 1)
        else:
            score = wide_scores(query, starts, exist, METRIC, PARTS, WIDTH, SPAN)
            if METRIC == COSINE:
                score *= tl.load(inverse_norms + listed) * tl.load(query_inverse_norms + row)
    tl.store(lists + row * room + places, _NO_POINT, ~exist & (places < room))
    tl.store(scores + row * room + places, tl.where(exist, score, -float("inf")), places < room)


@kernel(sizes="room k")
def rank(lists, counts, scores, best_indices, best_scores, room, k, PLACES: tl.constexpr):
    """Store the k best of each list in order, (m, k). A point's rank is how many others beat it.

    That takes count^2 comparisons, and for a short list less time than the launches of a sort.
    """
    row, start, count = _stretch(counts, room, PLACES)
    lists, scores, places = lists + row * room, scores + row * room, start + tl.arange(0, PLACES)
    index = tl.load(lists + places, places < room, _NO_POINT)
    score = tl.load(scores + places, places < room, 0.0)
    beaten = tl.zeros((PLACES,), tl.int32)
    for other in tl.range(tl.where(start < count, count, 0), loop_unroll_factor=8):
        beaten += is_better(tl.load(scores + other), tl.load(lists + other), score, index).to(
            tl.int32
        )
    ranks = tl.where(index == _NO_POINT, places, beaten)
    tl.store(best_indices + row * k + ranks, index, ranks < k)
    tl.store(best_scores + row * k + ranks, score, ranks < k)
