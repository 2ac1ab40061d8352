"""The shortlist search of one segment on a CPU. `sifting.py` has its kernels."""

import math

import torch
from torch import Tensor

from flashkernels._pairs.halves import compounded
from flashkernels._pairs.search.cells import float32_roundoffs
from flashkernels._pairs.search.cpu import sifting
from flashkernels._pairs.search.cpu.steps import GROUP, LANES, QUAD
from flashkernels._pairs.search.metrics import OutOfRange
from flashkernels._pairs.search.segments import NO_POINT, Directions, Segment, take_best
from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.threads import for_ranges

FEWEST_PRODUCTS = 0  # of entries: it has no launches to repay

_MOST_ROWS = 128  # the queries in a task, which stay in a core's cache beside one tile
_TASK_PRODUCTS = 1 << 35  # about a second's, so that Ctrl-C need not wait
_MOST_PLACES = 1 << 20  # in the heaps of all the shares, which take up to 128 bytes each
_LEAST_SHARED = 1 << 25  # fewer products of entries do not repay a second thread


def pack_points(points: Tensor, metric: int, centre: Tensor) -> Directions:
    (n, width), tiles = points.shape, math.ceil(len(points) / LANES)
    rounded = points.new_empty(tiles, width, LANES, dtype=torch.int16)
    fields = (rounded, centre.new_empty(tiles, LANES), centre.new_empty(tiles, LANES))
    inverse_norms = centre.new_empty(n)
    arrays = [x.numpy() for x in (points[:, None], centre, *fields, inverse_norms)]

    def task(start: int, stop: int) -> None:
        sifting.pack_points(*arrays, host_buffer((1, width), torch.float64), metric, start, stop)

    for_ranges(task, tiles, 16 * LANES * width)
    return Directions(*fields, inverse_norms, compounded(float32_roundoffs(width, GROUP)))


def bytes_per_query(segment: Segment, k: int) -> int:
    return 40 * segment.points.shape[1] + 128 * k + 1024


def best(segment: Segment, queries: Tensor, k: int, present: Tensor) -> tuple[Tensor, Tensor]:
    """A task is a block of queries and, if those are too few for the threads, a share of tiles."""
    (m, parts, width), (n, tiles) = queries.shape, (len(segment.points), len(segment.rounded))
    packed = _packed(segment, queries)
    points = sifting.Points(
        given=segment.points.numpy(),
        inverse_norms=segment.inverse_norms.numpy(),
        tiles=segment.rounded.numpy(),
        lengths=segment.lengths.numpy(),
        present=present.numpy(),
    )
    blocks = math.ceil(m / max(min(_MOST_ROWS, _TASK_PRODUCTS // (n * width)), 16))
    rows = QUAD * math.ceil(m / (blocks * QUAD))
    blocks = math.ceil(m / rows)
    worthwhile = min(rows * n * width // _LEAST_SHARED, n // (8 * k), tiles)
    worthwhile = min(worthwhile, _MOST_PLACES // (m * k))
    shares = max(min(math.ceil(torch.get_num_threads() / blocks), worthwhile), 1)
    scores = torch.full((shares, m, k), -torch.inf, dtype=torch.float64, device="cpu")
    indices = torch.full((shares, m, k), NO_POINT, device="cpu")

    def task(start: int, stop: int) -> None:
        for block, share in (divmod(number, shares) for number in range(start, stop)):
            first, last = block * rows, min((block + 1) * rows, m)
            heaps = (x[share, first:last].numpy() for x in (scores, indices))
            span = share * tiles // shares, (share + 1) * tiles // shares
            sifting.sift(
                points, packed, sifting.new_lists(first, width, *heaps), segment.metric, *span
            )

    for_ranges(task, blocks * shares, 8 * rows * parts * n * width // shares + 1)
    by_index, order = indices.transpose(0, 1).flatten(1).sort()
    return take_best(scores.transpose(0, 1).flatten(1).gather(1, order), by_index, k)


def _packed(segment: Segment, queries: Tensor) -> sifting.Queries:
    m, parts, width = queries.shape
    packed = sifting.Queries(
        given=queries.double().numpy(),
        inverse_norms=host_buffer(m, torch.float64),
        quads=host_buffer((math.ceil(m * parts / QUAD), width, QUAD), torch.float32),
        terms=host_buffer((m, 3), torch.float64),
    )
    packed.quads[-1] = 0  # for the places that stay unused
    frame = segment.query_centre.numpy(), segment.coefficients.numpy()
    direction = host_buffer((parts, width), torch.float64)
    if not sifting.pack_queries(packed, *frame, direction, segment.metric):
        raise OutOfRange
    return packed
