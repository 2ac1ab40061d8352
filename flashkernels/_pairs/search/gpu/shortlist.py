"""The shortlist search of one segment on a GPU. `sifting.py` describes its steps."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from flashkernels._pairs.search.gpu import directions, ranking, sifting
from flashkernels._pairs.search.metrics import OutOfRange
from flashkernels._pairs.search.segments import Directions, Found, Segment, take_best
from flashkernels._pairs.tensor_cores import STEP, tensor_cores_of
from flashkernels._runtime.devices import on_device_of
from flashkernels._runtime.launch import cdiv, next_power_of_2

FEWEST_PRODUCTS = 1 << 32  # of entries, which repay its launches beside the cell search

_LANES = sifting.LANES.value
_FINE_CELLS = 8  # in a tile, where the tiles alone would be too few to give a close floor
_BYTES_PER_PLACE = 64  # of a list, while it is sorted
_MOST_PLACES = 1 << 21  # of the long lists that are made at once
_PROGRAMS = 1024  # enough to fill a GPU
_SIFTED = 64  # the parts of queries in a step of `sift`
_MOST_COUNTED = 512  # places of a list that is ranked by counting, and not by a sort


class ProductTiles(NamedTuple):
    rows: int
    warps: int
    stages: int


def tiles_for(m: int, parts: int) -> ProductTiles:
    """Measured on Hopper, among the shapes that fit the 99 KB of shared memory of consumer GPUs."""
    return ProductTiles(16 if m <= 32 else 128 // parts, 4, 3)


class Screened(NamedTuple):
    """What is known of each query after the one product of all pairs."""

    given: Tensor
    inverse_norms: Tensor
    directions: Tensor
    terms: Tensor
    tile_maxima: Tensor
    kth_bounds: Tensor


def pack_points(points: Tensor, metric: int, centre: Tensor) -> Directions:
    (n, width), tiles = points.shape, cdiv(len(points), _LANES)
    depth, pitch = _depth_and_pitch(width)
    rounded = points.new_empty(tiles, _LANES, pitch, dtype=torch.float16)
    lengths, roundings = (centre.new_empty(tiles, _LANES) for _ in range(2))
    inverse_norms, rows = centre.new_empty(n), 512 // depth
    with on_device_of(points):
        directions.pack_points.launch(
            (tiles * _LANES // rows, 1),
            points=points, centre=centre, directions=rounded, lengths=lengths, roundings=roundings,
            inverse_norms=inverse_norms, n=n, tiles=tiles,
            METRIC=metric, WIDTH=width, PITCH=pitch, LANES=_LANES, ROWS=rows, SPAN=depth,
        )  # fmt: skip
    sum_error = pitch // STEP * tensor_cores_of(points.device).step_error
    return Directions(rounded, lengths, roundings, inverse_norms, sum_error)


def bytes_per_query(segment: Segment, k: int) -> int:
    tiles, _, pitch = segment.rounded.shape
    maxima_and_waiting = 4 * tiles * (_cells(segment, k) + 2)
    return maxima_and_waiting + 40 * pitch + _BYTES_PER_PLACE * _first_room(segment, k)


def best(segment: Segment, queries: Tensor, k: int, present: Tensor) -> Found:
    """Most shortlists fit a little more than k places. The others are made again, longest first.

    A pair's product is the same wherever it stands in a tile, so a list's length does not change.
    """
    if queries.data_ptr() % 16:  # the kernels load 16 bytes at a time
        queries = queries.clone()
    with on_device_of(queries):
        counts, room = queries.new_empty(len(queries), dtype=torch.int32), _first_room(segment, k)
        screened = _screen(segment, queries, k, present, counts)
        scores, indices = _best_listed(segment, screened, k, present, counts, room)
        lengths = counts.cpu()
        if lengths.numpy().min() < 0:
            raise OutOfRange
        found = Found(scores, indices, lengths)
        if lengths.numpy().max() <= room:
            return found

        lengths, order = lengths.sort(descending=True)
        done, crowded, order = 0, int((lengths > room).sum()), order.to(queries.device)
        while done < crowded:
            room = int(lengths[done])
            rows = order[done : min(done + max(_MOST_PLACES // room, 1), crowded)]
            own = Screened(*(field[rows] for field in screened))
            counts = torch.zeros_like(rows, dtype=torch.int32)
            scores[rows], indices[rows] = _best_listed(segment, own, k, present, counts, room)
            done += len(rows)
        return found


def _screen(segment: Segment, queries: Tensor, k: int, present: Tensor, counts: Tensor) -> Screened:
    (m, parts, width), (tiles, _, pitch) = queries.shape, segment.rounded.shape
    rounded, terms = segment.rounded.new_empty(m, parts, pitch), present.new_empty(m, 3)
    inverse_norms = segment.inverse_norms.new_empty(m)
    directions.pack_queries.launch(
        (m, 1),
        queries=queries, centre=segment.query_centre, coefficients=segment.coefficients,
        directions=rounded, terms=terms, inverse_norms=inverse_norms, counts=counts, m=m,
        METRIC=segment.metric, PARTS=parts, WIDTH=width, PITCH=pitch,
        SPAN=min(pitch & -pitch, 256), num_warps=1,
    )  # fmt: skip

    cells, (rows, warps, stages) = _cells(segment, k), tiles_for(m, parts)
    maxima = present.new_empty(m, tiles * cells)
    sifting.lower_bounds.launch(
        (cdiv(m, rows) * tiles, 1),
        maxima=maxima, ROWS=rows, CELLS=cells, num_warps=warps, num_stages=stages,
        **_operands(segment, rounded, terms, present),
    )  # fmt: skip
    if k > tiles * cells:
        kth_bounds = present.new_full((m,), -torch.inf)
    else:
        kth_bounds = maxima.amax(1) if k == 1 else maxima.topk(k, sorted=False).values.amin(1)
    tile_maxima = maxima if cells == 1 else maxima.view(m, tiles, cells).amax(2)
    return Screened(queries, inverse_norms, rounded, terms, tile_maxima, kth_bounds)


def _best_listed(
    segment: Segment, screened: Screened, k: int, present: Tensor, counts: Tensor, room: int
) -> tuple[Tensor, Tensor]:
    """It adds each shortlist's length to `counts`. A row is right only if that is within `room`."""
    (m, parts, width), tiles = screened.given.shape, segment.tiles
    waiting, waiting_counts = counts.new_empty(tiles, m), counts.new_zeros(tiles)
    lists, scores = counts.new_empty(m, room), segment.inverse_norms.new_empty(m, room)
    sifting.enlist.launch(
        (cdiv(m, 32) * cdiv(tiles, 64), 1),
        maxima=screened.tile_maxima, kth_bounds=screened.kth_bounds, terms=screened.terms,
        longest=segment.longest_by_tile, waiting=waiting, waiting_counts=waiting_counts,
        m=m, tiles=tiles, ROWS=32, TILES=64,
    )  # fmt: skip
    rows = _SIFTED // parts
    sifting.sift.launch(
        (tiles, min(cdiv(_PROGRAMS, tiles), cdiv(m, rows))),
        kth_bounds=screened.kth_bounds, waiting=waiting, waiting_counts=waiting_counts,
        lists=lists, counts=counts, room=room, ROWS=rows,
        **_operands(segment, screened.directions, screened.terms, present),
    )  # fmt: skip

    span = min(next_power_of_2(width), 128)
    points = 1024 // max(span, 16)
    ranking.rescore.launch(
        (m * cdiv(room, points), 1),
        queries=screened.given, query_inverse_norms=screened.inverse_norms, points=segment.points,
        inverse_norms=segment.inverse_norms, lists=lists, counts=counts, scores=scores, room=room,
        METRIC=segment.metric, PARTS=parts, WIDTH=width, POINTS=points, SPAN=span,
    )  # fmt: skip
    return _ranked(scores, lists, k)


def _ranked(scores: Tensor, lists: Tensor, k: int) -> tuple[Tensor, Tensor]:
    m, room = lists.shape
    if room > _MOST_COUNTED:
        lists, order = lists.sort()
        scores, lists = take_best(scores.gather(1, order), lists, k)
        return scores, lists.long()
    best_scores, best_indices = scores.new_empty(m, k), lists.new_empty(m, k, dtype=torch.int64)
    ranking.rank.launch(
        (m * cdiv(room, 32), 1),
        lists=lists, scores=scores, best_indices=best_indices, best_scores=best_scores,
        room=room, k=k, PLACES=32, num_warps=1,
    )  # fmt: skip
    return best_scores, best_indices


def _operands(segment: Segment, queries: Tensor, terms: Tensor, present: Tensor) -> dict[str, Any]:
    """The arguments of both kernels that multiply directions."""
    (m, parts, _), (depth, pitch) = queries.shape, _depth_and_pitch(segment.points.shape[1])
    return {
        "queries": queries, "terms": terms, "m": m, "tiles": segment.tiles,
        "points": segment.rounded, "lengths": segment.lengths, "present": present,
        "METRIC": segment.metric, "PARTS": parts, "PITCH": pitch, "DEPTH": depth,
    }  # fmt: skip


def _depth_and_pitch(width: int) -> tuple[int, int]:
    """The columns in one product, and the width padded to a whole number of those."""
    depth = 16 if width <= 16 else 32 if width <= 32 else 64
    return depth, width + -width % depth


def _cells(segment: Segment, k: int) -> int:
    return 1 if segment.tiles >= 4 * k else _FINE_CELLS


def _first_room(segment: Segment, k: int) -> int:
    has_close_floor = segment.tiles * _FINE_CELLS >= 2 * k
    return min(k + k // 2 + 31, segment.n) if has_close_floor else segment.n
