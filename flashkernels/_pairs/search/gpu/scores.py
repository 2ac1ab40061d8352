"""The exact scores of `metrics.py`, from the points and queries as they were given.

For vectors of up to NARROW columns, the sums go column by column. The tree and the shortlist take
the same steps, so a pair's score has the same bits whichever search finds it.
"""

import triton
import triton.language as tl

from flashkernels._pairs.search.gpu.directions import COSINE, EUCLIDEAN, MAGNITUDE, is_in_range


@triton.jit
def narrow_query(query, METRIC: tl.constexpr, WIDTH: tl.constexpr):
    """A tuple of its entries, those of a unit vector under the cosine, and whether it is good."""
    entries, squares = (tl.load(query).to(tl.float64),), tl.zeros((), tl.float64)
    for column in tl.static_range(1, WIDTH):
        entries += (tl.load(query + column).to(tl.float64),)  # type: ignore[assignment]
    for column in tl.static_range(WIDTH):
        squares = tl.fma(entries[column], entries[column], squares)
    norm = tl.sqrt(squares)
    if METRIC == COSINE:
        entries = [entry * (1 / norm) for entry in entries]  # type: ignore[assignment]
    return entries, is_in_range(norm, METRIC)


@triton.jit
def narrow_scores(query, starts, gains, METRIC: tl.constexpr, STRIDE: tl.constexpr):
    """For the points whose columns lie STRIDE apart from these pointers on. `gains` may be None."""
    total = tl.zeros(starts.shape, tl.float64)
    for column in tl.static_range(len(query)):
        x = tl.load(starts + column * STRIDE).to(tl.float64)
        if gains is not None:
            x *= gains
        if METRIC == EUCLIDEAN:
            total = tl.fma(x - query[column], x - query[column], total)
        else:
            total = tl.fma(x, query[column], total)
    return -total if METRIC == EUCLIDEAN else total


@triton.jit
def wide_scores(
    query, starts, exist,
    METRIC: tl.constexpr, PARTS: tl.constexpr, WIDTH: tl.constexpr, SPAN: tl.constexpr,
):  # fmt: skip
    """For the points that start at these pointers. Under the cosine, both norms are still in it."""
    POINTS: tl.constexpr = starts.shape[0]
    score = tl.zeros((POINTS,), tl.float64)
    for part in tl.static_range(PARTS):
        # Each point's threads load the query for themselves, and so never wait for others.
        own = query + part * WIDTH + tl.zeros((POINTS, 1), tl.int32)
        total = tl.zeros((POINTS, SPAN), tl.float64)
        for first in range(0, WIDTH, SPAN):
            columns = first + tl.arange(0, SPAN)[None, :]
            wanted = exist[:, None] & (columns < WIDTH)
            x = tl.load(starts[:, None] + columns, wanted, 0.0).to(tl.float64)
            q = tl.load(own + columns, wanted, 0.0).to(tl.float64)
            total += (q - x) * (x - q) if METRIC == EUCLIDEAN else q * x
        summed = tl.sum(total, 1)
        score += summed * summed if METRIC == MAGNITUDE else summed
    return score


@triton.jit
def is_better(score, index, other, other_index):
    """Ties go to the lower index."""
    return (score > other) | ((score == other) & (index < other_index))
