"""The shortlist search of one segment on a CPU. `sifting.py` has its kernels."""

import math

import numpy as np
import torch
from torch import Tensor

from flashkernels._pairs.halves import compounded
from flashkernels._pairs.search.cpu import sifting
from flashkernels._pairs.search.cpu.scores import empty_found
from flashkernels._pairs.search.cpu.steps import LANES, QUAD
from flashkernels._pairs.search.metrics import OutOfRange
from flashkernels._pairs.search.segments import Directions, Found, Segment, take_best
from flashkernels._runtime.threads import for_ranges

_MOST_ROWS = 128  # the queries in a block, which stay in a core's cache beside one tile
_TASK_PRODUCTS = 1 << 35  # about a second's, so that Ctrl-C need not wait
_MOST_PLACES = 1 << 20  # in the lists of all the shares, which take up to 128 bytes each
_LEAST_SHARED = 1 << 25  # fewer products of entries do not repay a second thread
_SUM_ERROR = compounded(3)  # the sum is exact, and is then rounded to float32 and scaled


def pack_points(points: Tensor, metric: int, centre: Tensor) -> Directions:
    (n, width), tiles = points.shape, math.ceil(len(points) / LANES)
    words = math.ceil(width / 2)
    rounded = points.new_zeros(tiles, words, LANES, dtype=torch.int32)
    lengths, roundings = centre.new_zeros(2, tiles, LANES)
    fields = rounded, lengths, roundings, centre.new_empty(n)
    arrays = [x.numpy() for x in (points[:, None], centre, *fields)]

    def task(start: int, stop: int) -> None:
        own = np.zeros(words, np.int32)
        sifting.pack_points(*arrays, own.view(np.int16)[None], own, metric, start, stop)

    for_ranges(task, tiles, 16 * LANES * (width + 16))
    return Directions(*fields, _SUM_ERROR)


def bytes_per_query(width: int, k: int) -> int:
    return 16 * width + 96 * k + 64


def best(segment: Segment, queries: Tensor, k: int, present: Tensor) -> Found:
    """A task is some blocks of queries or, if those are too few for the threads, a share of one."""
    (m, parts, width), n, (tiles, words, _) = queries.shape, segment.n, segment.rounded.shape
    held = segment.points, segment.inverse_norms, segment.rounded, segment.lengths, present
    frame = segment.query_centre, segment.coefficients
    points, given = sifting.Points(*(x.numpy() for x in (*held, *frame))), queries.numpy()
    blocks = math.ceil(m / max(min(_MOST_ROWS, _TASK_PRODUCTS // (n * width)), 16))
    rows = QUAD * math.ceil(m / (blocks * QUAD))
    blocks = math.ceil(m / rows)
    worthwhile = min(rows * n * width // _LEAST_SHARED, n // (8 * k), tiles)
    worthwhile = min(worthwhile, _MOST_PLACES // (m * k))
    shares = max(min(math.ceil(torch.get_num_threads() / blocks), worthwhile), 1)
    fields = empty_found((shares, m), k)

    def task(start: int, stop: int) -> None:
        lists = sifting.new_lists(min(rows, m), parts, words, k)
        for share in range(start // blocks, (stop - 1) // blocks + 1):
            own = slice(max(start - share * blocks, 0) * rows, (stop - share * blocks) * rows)
            block = given[own], *(x[share, own] for x in fields)
            span = share * tiles // shares, (share + 1) * tiles // shares
            if not sifting.sift(points, sifting.Block(*block), lists, segment.metric, *span):
                raise OutOfRange

    for_ranges(task, blocks * shares, rows * parts * (n // shares + 64) * (width + 16) // 4)
    if shares == 1:
        scores, indices, lengths = (torch.from_numpy(x[0]) for x in fields)
        return Found(scores, indices, lengths)
    scores, indices, lengths = (torch.from_numpy(x).transpose(0, 1).flatten(1) for x in fields)
    indices, order = indices.sort()
    return Found(*take_best(scores.gather(1, order), indices, k), lengths.sum(1))
