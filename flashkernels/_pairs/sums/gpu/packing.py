"""The points in the form that an arithmetic sweeps, in whole tiles and in the tree's order.

    halves    (rows, chunks, [hi | lo]) in float16, of z = (x - centre) * scale. For products.
    joined    the same in up to 16 axes, where a pair's -u is one product of 64 columns:
                  query   [ 2 hi | 2 lo | 2 hi | -|z|^2,    1   ]
                  sample  [   lo |   hi |   hi |    1,   -|z|^2 ]
    rows      (rows, width, and as much again for low parts) in float32. For the samples of local
              products, which the sweep halves about the middle of its own queries.
    columns   (tiles, axes, rows of a tile), for differences. The low parts are further axes, and
              a sample's last is its log2 w.

Rows and columns in float32 hold y = x * power, where `power` is the scale rounded down to a power
of two. So float32 points are exact. Float64 ones are centred, and are then two float32s each, the
second of which is the *low part*. Columns in float64 are the points as they are.

Joined debiasing rounds each term to a single float16. Copies of a sample would all round the same
way, and their errors would add up. So each point has a scattered factor f from 1 to 2, its
*dither*. A sample's term is divided by f before it is rounded, and then weighs f z and f. A query's
terms are multiplied by its own f, which cancels in their mean and keeps its own term exact.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._pairs.sums.bounds import (
    DIFFERENCE_CLIP,
    PRODUCT_CLIP,
    PRODUCTS,
    Arithmetic,
    depth_of,
    is_joined,
)
from flashkernels._pairs.sums.problem import CENTRE_ROWS, CENTRE_TRIM, LogDensity, Problem, Visits
from flashkernels._pairs.sums.samples import recall
from flashkernels._pairs.sums.shapes import SCALE
from flashkernels._pairs.tree import gpu as tree
from flashkernels._runtime.launch import cdiv, kernel, next_power_of_2

TILE = tl.constexpr(tree.TILE)
_PROGRAMS = 1024  # the most for the samples, and for the queries
_AXES = 16  # that are packed at a time
MOST_PROGRAMS = tl.constexpr(_PROGRAMS)
ABSENT = tl.constexpr(1e30)  # the squared norm of a row that fills up a tile, or is left out
# A tile's own centre leaves out more than the one for all, so that it lies in its largest cluster.
_LOCAL_TRIM = tl.constexpr(1.1)
DITHER_COPIES = tl.constexpr(8)  # of each sample's, since a product has at least as many columns
# A row's largest term is scaled to 2^14, so that float16 keeps those down to 2^-39 of it.
HEADROOM = tl.constexpr(14.0)
_PIECE_GAIN = tl.constexpr(1024.0)  # of a norm's later pieces, so that they are seldom subnormal
_CENTRE_ROWS, _CENTRE_TRIM = tl.constexpr(CENTRE_ROWS), tl.constexpr(CENTRE_TRIM)
_SCALE, _CLIP, _PRODUCT_CLIP = map(tl.constexpr, (SCALE, DIFFERENCE_CLIP, PRODUCT_CLIP))


class Packed(NamedTuple):
    """Each side is one buffer, whose parts `sections` finds."""

    samples: Tensor
    queries: Tensor
    scales: Tensor  # see `_scales`
    sample_order: Tensor | None
    query_order: Tensor | None
    left_out: Tensor | None  # as `Reduction` has it, but among the sorted points


def has_low_parts(problem: Problem) -> bool:
    return problem.data.dtype is torch.float64 or problem.queries.dtype is torch.float64


def moves_its_own_samples(problem: Problem) -> bool:
    return problem.reduction.includes_own_term and problem.queries is problem.data


class Form(NamedTuple):
    """All of the packing that needs neither the points nor the bandwidth."""

    arithmetic: Arithmetic
    sample_tiles: int  # of all the members of a batch
    query_tiles: int
    tile_size: int  # in float32s
    has_low_parts: bool
    is_dithered: bool
    launch: Callable[..., None]


def form_of(problem: Problem, arithmetic: Arithmetic) -> Form:
    (n, d), members = problem.data.shape, problem.members
    n, m = n // members, problem.queries.shape[0] // members
    low, split = has_low_parts(problem) and arithmetic != "products", problem.precision != "fast"
    width = d + -d % depth_of(d) if arithmetic in PRODUCTS else d
    joined = is_joined(arithmetic, d)
    per_point = 2 + (width + 1) * (2 if low or joined or arithmetic == "float64" else 1)
    # A query's own term stays exact only if it has that sample's place.
    is_dithered = joined and split and moves_its_own_samples(problem)
    per_point += is_dithered * (width + DITHER_COPIES.value // 2)
    launch = _pack.fixing(
        n=n, m=m, members=members, ARITHMETIC=arithmetic, D=d, WIDTH=width, DEPTH=depth_of(d),
        AXES=min(next_power_of_2(width), _AXES), LOW=low, SPLIT=split, JOINED=joined,
        DITHERED=is_dithered, num_warps=4 if width <= 4 else 8,
    )  # fmt: skip
    sample_tiles, query_tiles = (members * cdiv(count, tree.TILE) for count in (n, m))
    size = per_point * tree.TILE + width
    return Form(arithmetic, sample_tiles, query_tiles, size, low, is_dithered, launch)


def pack(problem: Problem, form: Form, visits: Visits | None) -> Packed:
    arithmetic, sample_tiles, query_tiles, size, low, is_dithered, launch = form
    data, widths, finish, prepared = (
        problem.data,
        problem.bandwidth,
        problem.finish,
        problem.prepared,
    )
    last = (problem.log_constant,) if isinstance(finish, LogDensity) else finish.step
    scales = _scales(widths, problem.unit, last or (1.0,) * problem.columns, data.device)
    orders = (None, None) if visits is None else (visits.samples.order, visits.queries.order)
    samples, sample_programs, centres, d = None, 0, None, len(widths)
    if prepared:
        version = (
            widths,
            problem.unit,
            low,
            problem.precision == "fast",
            is_dithered,
            visits is None,
        )
        samples = prepared.find(("packed", arithmetic), version)
    if samples is None:
        sample_programs = min(sample_tiles, _PROGRAMS)
        samples = data.new_empty(2 * _PROGRAMS + sample_tiles * size, dtype=torch.float32)
    # A sweep that takes two tiles of queries at a time may read one beyond the last.
    queries = samples.new_empty(2 * _PROGRAMS + (query_tiles + 1) * size)
    if d > _AXES:
        centres = scales.new_empty(problem.members, d)
        _find_centres.launch(
            (problem.members, cdiv(d, _AXES)),
            data=data, centres=centres, n=len(data) // problem.members, D=d, AXES=_AXES,
        )  # fmt: skip
    launch(
        (sample_programs + min(query_tiles, _PROGRAMS), 1),
        data=data, queries=problem.queries, centres=centres, log_weights=problem.weights.log2,
        scales=scales, sample_order=orders[0], query_order=orders[1], packed_samples=samples,
        packed_queries=queries, sample_programs=sample_programs,
    )  # fmt: skip
    if prepared and sample_programs:
        prepared.keep(("packed", arithmetic), version, samples)

    left_out, (sample_order, query_order) = problem.reduction.left_out, orders
    if left_out is not None and sample_order is not None:
        left_out = recall(prepared, "places", (), lambda: _places(sample_order))[left_out]
    if left_out is not None and query_order is not None:
        left_out = left_out[query_order]
    return Packed(samples, queries, scales, sample_order, query_order, left_out)


def sorted_values(problem: Problem, packed: Packed) -> Tensor:
    """The samples' values in the packed order, in whole tiles."""
    values, order = problem.reduction.values, packed.sample_order
    assert values is not None
    values = values if order is None else values[order]
    return torch.nn.functional.pad(values, (0, 0, 0, -len(values) % tree.TILE))


def _places(order: Tensor) -> Tensor:
    """The inverse of an order, and then a -1, to which the index -1 leads."""
    places = order.new_full((len(order) + 1,), -1)
    return places.index_copy_(0, order, torch.arange(len(order), device=order.device))


@lru_cache(maxsize=64)
def _scales(
    bandwidth: tuple[float, ...], unit: float, last: tuple[float, ...], device: torch.device
) -> Tensor:
    """All that depends on the bandwidth, in one copy to the device.

    First comes each axis's scale, then each one's power, and then the rest of each scale. The
    `last` numbers are what finishes the value: the log of a density's constant, or a mean's steps.
    """
    scales = SCALE / unit / np.array(bandwidth)
    powers = np.ldexp(0.5, np.frexp(scales)[1])
    on_host = torch.from_numpy(np.concatenate([scales, powers, scales / powers, last]))
    return on_host.to(device, non_blocking=True)


@triton.jit
def sections(packed, tiles):
    """One side's squared norms, its *extras* (log2 w, or radii), and its coordinates.

    A joined query's norm is in its operand, and here is what that adds to its exponents instead.
    Before them, each packing program has left its points' largest distance from the centre, and
    then each that from the origin.
    """
    norms, rows = packed + 2 * MOST_PROGRAMS, tiles.to(tl.int64) * TILE
    return norms, norms + rows, norms + 2 * rows


@triton.jit
def halves_at(coordinates):
    return coordinates.to(tl.pointer_type(tl.float16))


@triton.jit
def after_halves(coordinates, tiles, WIDTH: tl.constexpr):
    """The samples' f z and then their f, or for local products each tile of queries' centre."""
    return coordinates + tiles.to(tl.int64) * (TILE * WIDTH)


@triton.jit
def _trimmed_mean(points, TRIM: tl.constexpr):
    deviation = tl.abs(points - tl.sum(points, 0)[None, :] / points.shape[0])
    kept = deviation <= tl.sum(deviation, 0)[None, :] * (TRIM / points.shape[0])
    return (tl.sum(tl.where(kept, points, 0), 0) / tl.sum(kept.to(tl.int32), 0))[None, :]


@triton.jit
def _clipped(x, CLIP: tl.constexpr):
    return tl.minimum(tl.maximum(x, -CLIP), CLIP)


@triton.jit
def _largest(before, lengths):
    """With NaN counted as infinity."""
    return tl.maximum(
        before, tl.max(tl.where(lengths == lengths, lengths, float("inf")).to(tl.float32))
    )


@triton.jit
def _centre(data, n, member, axes, D: tl.constexpr):
    """Of a member's samples, as `CENTRE_ROWS` describes it."""
    rows = member * n + tl.arange(0, _CENTRE_ROWS).to(tl.int64) * n // _CENTRE_ROWS
    probe = tl.load(data + rows[:, None] * D + axes, axes < D, 0)
    return _trimmed_mean(probe.to(tl.float64), _CENTRE_TRIM)


@kernel(sizes="n", unaligned="data")
def _find_centres(data, centres, n, D: tl.constexpr, AXES: tl.constexpr):
    member, axes = (
        tl.program_id(0).to(tl.int64),
        tl.program_id(1) * AXES + tl.arange(0, AXES)[None, :],
    )
    tl.store(centres + member * D + axes, _centre(data, n, member, axes, D), axes < D)


@triton.jit
def _halves(z, SPLIT: tl.constexpr):
    hi = z.to(tl.float32).to(tl.float16)
    return hi, (z - hi.to(tl.float64) if SPLIT else 0 * z).to(tl.float32).to(tl.float16)


@triton.jit
def _store_dithered(values, tiles, places, z, dither):
    WIDTH: tl.constexpr = z.shape[1]
    hi, lo = _halves(z * dither[:, None], True)
    cells = halves_at(values) + places[:, None] * (2 * WIDTH) + tl.arange(0, WIDTH)[None, :]
    tl.store(cells, hi)
    tl.store(cells + WIDTH, lo)
    copies = halves_at(after_halves(values, tiles, WIDTH)) + places[:, None] * DITHER_COPIES
    tl.store(copies + tl.arange(0, DITHER_COPIES), dither.to(tl.float32)[:, None])


@triton.jit
def _store_norms(starts, rest, is_real, WIDTH: tl.constexpr, IS_QUERY: tl.constexpr):
    """The last columns of a joined operand, which add `rest` to each of a point's exponents.

    Three hold its pieces, and three the factors for the other side's. With the seventh, a sample
    that fills up a tile gets a u of 2^20, which no pair of points reaches.
    """
    columns = tl.arange(0, WIDTH)[None, :]
    entries = tl.where(columns < 6, tl.where(columns % 3 == 0, 1, 1 / _PIECE_GAIN), 0.0)
    absent = tl.where(is_real | IS_QUERY, 1024.0 * IS_QUERY, -1024.0)
    entries = tl.where(columns == 6, absent[:, None], entries)
    for index in tl.static_range(3):
        piece = rest.to(tl.float32).to(tl.float16).to(tl.float32)
        entries = tl.where(columns == (index if IS_QUERY else index + 3), piece[:, None], entries)
        rest = (rest - piece) * (_PIECE_GAIN if index == 0 else 1)
    tl.store(starts[:, None] + columns, entries)


@triton.jit
def _pack_side(
    points, order, count, packed, program, programs, data, n, members, centres, log_weights, scales,
    IS_QUERY: tl.constexpr, ARITHMETIC: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr,
    DEPTH: tl.constexpr, AXES: tl.constexpr, LOW: tl.constexpr, SPLIT: tl.constexpr,
    JOINED: tl.constexpr, DITHERED: tl.constexpr,
):  # fmt: skip
    """A member's last tile is filled up by going through its points again.

    Without `centres`, every program finds the centre anew, which saves a launch.
    """
    LOCAL: tl.constexpr = ARITHMETIC == "local products"
    HALVES: tl.constexpr = ARITHMETIC == "products" or (LOCAL and IS_QUERY)
    RAW: tl.constexpr = ARITHMETIC == "float64"
    HEIGHT: tl.constexpr = (2 * D if LOW and not RAW else D) + (0 if IS_QUERY else 1)
    own_tiles, lanes = tl.cdiv(count, TILE), tl.arange(0, TILE)
    norms, extras, coordinates = sections(packed, members * own_tiles)
    columns = coordinates.to(tl.pointer_type(tl.float64)) if RAW else coordinates
    widest, longest = tl.zeros((), tl.float32), tl.zeros((), tl.float32)
    for number in range(program, members * own_tiles, programs):
        tile = tl.cast(number, tl.int64)
        member, places, start = tile // own_tiles, tile * TILE + lanes, tile % own_tiles * TILE
        real_rows = tl.minimum(count - start, TILE).to(tl.int32)
        rows, is_real = member * count + start + lanes % real_rows, lanes < real_rows
        if order is not None:
            rows = tl.load(order + rows)
        # Squared lengths: from the centre, from the tile's own, and of z as it is stored.
        radius, of_centre = tl.zeros((TILE,), tl.float64), tl.zeros((), tl.float64)
        local_radius, norm = radius, radius
        if DITHERED:  # by Fibonacci hashing, and exact in float16
            dither = 1 + (places * 2654435769 >> 22 & 1023).to(tl.float64) / 1024
        for first in range(0, WIDTH, AXES):
            axes = first + tl.arange(0, AXES)[None, :]
            is_axis = (axes < D) | (D % AXES == 0 and D == WIDTH)
            scale = tl.load(scales + axes, is_axis, 0)
            x = tl.load(points + rows[:, None] * D + axes, is_axis, 0).to(tl.float64)
            if centres is None:
                centre = _centre(data, n, member, axes, D)
            else:
                centre = tl.load(centres + member * D + axes, is_axis, 0)
            y = _clipped((x - centre if LOW else x) * tl.load(scales + D + axes, is_axis, 0), _CLIP)
            z = (x - centre) * scale
            radius += tl.sum(z * z, 1)
            of_centre += tl.sum(centre * scale * (centre * scale))
            if LOCAL and IS_QUERY:
                middle = _trimmed_mean(y, _LOCAL_TRIM).to(tl.float32)
                at = after_halves(coordinates, members * own_tiles, WIDTH) + tile * WIDTH + axes
                tl.store(at, middle)
                z = (y - middle) * tl.load(scales + 2 * D + axes, is_axis, 0)
                local_radius += tl.sum(z * z, 1)

            if HALVES:
                z = _clipped(z, _PRODUCT_CLIP)
                hi, lo = _halves(z, SPLIT)
                stored = hi.to(tl.float64) + lo.to(tl.float64)
                norm += tl.sum(stored * stored, 1)
                hi, lo = (hi + hi, lo + lo) if IS_QUERY else (hi, lo)
                cells = halves_at(coordinates) + places[:, None] * ((4 if JOINED else 2) * WIDTH)
                cells += first // DEPTH * DEPTH + axes
                tl.store(cells, lo if JOINED and not IS_QUERY else hi)
                tl.store(cells + DEPTH, hi if JOINED and not IS_QUERY else lo)
                if JOINED:
                    tl.store(cells + 2 * DEPTH, hi)
                if DITHERED and not IS_QUERY:
                    values = after_halves(coordinates, own_tiles, 2 * WIDTH)
                    _store_dithered(values, own_tiles, places, stored, dither)
            elif LOCAL:
                cells = coordinates + places[:, None] * (2 * WIDTH if LOW else WIDTH) + axes
                tl.store(cells, y.to(tl.float32))
                if LOW:
                    tl.store(cells + WIDTH, y - y.to(tl.float32))
            else:
                cells = columns + (tile * HEIGHT + axes) * TILE + lanes[:, None]
                tl.store(cells, x if RAW else y, is_axis)
                if LOW and not RAW:
                    tl.store(cells + D * TILE, y - y.to(tl.float32), is_axis)

        if JOINED:
            bias = 0 * norm
            if DITHERED:
                bias = tl.log2(dither) + HEADROOM if IS_QUERY else -tl.log2(dither)
            bias = bias.to(tl.float32)
            last = halves_at(coordinates) + places * (4 * WIDTH) + 3 * WIDTH
            _store_norms(last, bias - norm, is_real, WIDTH, IS_QUERY)
            norm = bias
        radius = tl.sqrt(radius) / _SCALE
        from_origin = radius + tl.sqrt(of_centre) / _SCALE
        if IS_QUERY:
            own = radius
            if LOCAL:  # two float32s miss a point by 2^-48 of its size: a rounding of 2^-24 of that
                own = tl.sqrt(local_radius) / _SCALE + (radius * 2**-23 if LOW else 0)
            if ARITHMETIC != "products" and not RAW:  # near the cut-off, far samples seem near
                own = tl.where((radius if LOW else from_origin) < _CLIP / 8, own, float("inf"))
            tl.store(extras + places, own)
            tl.store(norms + places, norm)
        else:
            log_weight = 0.0 if log_weights is None else tl.load(log_weights + rows)
            log_weight = tl.where(is_real, log_weight, -float("inf"))
            if HALVES or LOCAL:
                tl.store(norms + places, tl.where(is_real, norm, ABSENT))
                tl.store(extras + places, log_weight)
            else:
                tl.store(columns + (tile * HEIGHT + HEIGHT - 1) * TILE + lanes, log_weight)
        widest, longest = _largest(widest, radius), _largest(longest, from_origin)
    tl.store(packed + program, widest)
    tl.store(packed + MOST_PROGRAMS + program, longest)


@kernel(sizes="n m members sample_programs", unaligned="data queries log_weights")
def _pack(
    data, queries, centres, log_weights, scales, sample_order, query_order,
    packed_samples, packed_queries, n, m, members, sample_programs,
    ARITHMETIC: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr,
    AXES: tl.constexpr, LOW: tl.constexpr, SPLIT: tl.constexpr, JOINED: tl.constexpr,
    DITHERED: tl.constexpr,
):  # fmt: skip
    """The first programs take the samples, unless those were kept, and the others the queries."""
    program = tl.program_id(0)
    if program < sample_programs:
        _pack_side(
            data, sample_order, n, packed_samples, program, sample_programs, data, n, members,
            centres, log_weights, scales, False, ARITHMETIC, D, WIDTH, DEPTH, AXES, LOW, SPLIT,
            JOINED, DITHERED,
        )  # fmt: skip
    else:
        _pack_side(
            queries, query_order, m, packed_queries,
            program - sample_programs, tl.num_programs(0) - sample_programs, data, n, members,
            centres, log_weights, scales, True, ARITHMETIC, D, WIDTH, DEPTH, AXES, LOW, SPLIT,
            JOINED, DITHERED,
        )  # fmt: skip
