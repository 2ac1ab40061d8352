"""The points in the form that an arithmetic sweeps, in whole tiles and in the tree's order.

    halves    (rows, chunks, [hi | lo]) in float16, of z = (x - centre) * scale. For products.
    rows      (rows, width, and as much again for low parts) in float32. For the samples of local
              products, which the sweep halves about the middle of its own queries.
    columns   (tiles, axes, rows of a tile), for differences. The low parts are further axes, and
              a sample's last is its log2 w.

Rows and columns in float32 hold y = x * power, where `power` is the scale rounded down to a power
of two. So float32 points are exact. Float64 ones are centred, and are then two float32s each, the
second of which is the *low part*. Columns in float64 are the points as they are.
"""

import math
from functools import lru_cache
from typing import NamedTuple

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
)
from flashkernels._pairs.sums.problem import CENTRE_ROWS, CENTRE_TRIM, Problem, Visits
from flashkernels._pairs.sums.samples import recall
from flashkernels._pairs.sums.shapes import SCALE
from flashkernels._pairs.tree import gpu as tree
from flashkernels._runtime.launch import cdiv, kernel, next_power_of_2

TILE = tl.constexpr(tree.TILE)
MOST_PROGRAMS = tl.constexpr(1024)  # for the samples, and for the queries
ABSENT = tl.constexpr(1e30)  # the squared norm of a row that fills up a tile, or is left out
# A tile's own centre leaves out more than the one for all, so that it lies in its largest cluster.
_LOCAL_TRIM = tl.constexpr(1.1)
_CENTRE_ROWS, _CENTRE_TRIM = tl.constexpr(CENTRE_ROWS), tl.constexpr(CENTRE_TRIM)
_SCALE, _CLIP, _PRODUCT_CLIP = map(tl.constexpr, (SCALE, DIFFERENCE_CLIP, PRODUCT_CLIP))


class Packed(NamedTuple):
    """Each side is one buffer, whose parts `sections` finds."""

    arithmetic: Arithmetic
    samples: Tensor
    queries: Tensor
    sample_tiles: int  # of all the members of a batch
    query_tiles: int
    sample_order: Tensor | None
    query_order: Tensor | None
    left_out: Tensor | None  # as `Reduction` has it, but among the sorted points
    scales: Tensor  # for each axis the scale, then for each the power, then the rest of the scale
    has_low_parts: bool


def has_low_parts(problem: Problem) -> bool:
    return problem.data.dtype is torch.float64 or problem.queries.dtype is torch.float64


def pack(problem: Problem, arithmetic: Arithmetic, visits: Visits | None) -> Packed:
    data, queries, members, prepared = (
        problem.data,
        problem.queries,
        problem.members,
        problem.prepared,
    )
    n, m, d = data.shape[0] // members, queries.shape[0] // members, data.shape[1]
    sample_tiles, query_tiles = members * cdiv(n, tree.TILE), members * cdiv(m, tree.TILE)
    orders = (None, None) if visits is None else (visits.samples.order, visits.queries.order)
    low, split = has_low_parts(problem) and arithmetic != "products", problem.precision != "fast"
    scales = _scales(problem.bandwidth, problem.unit, data.device)
    width = d + -d % depth_of(d) if arithmetic in PRODUCTS else d
    # In float32s. A tile's centre comes after its queries, and so takes up to a further one for each.
    per_point = (width + 1) * (2 if low or arithmetic == "float64" else 1) + width // tree.TILE + 3

    name, version = (
        ("packed", arithmetic),
        (problem.bandwidth, problem.unit, low, split, not visits),
    )
    samples = prepared.find(name, version) if prepared else None
    sample_programs = min(sample_tiles, MOST_PROGRAMS.value) if samples is None else 0
    head = 2 * MOST_PROGRAMS.value
    if samples is None:
        samples = data.new_empty(head + sample_tiles * tree.TILE * per_point, dtype=torch.float32)
    packed = data.new_empty(head + query_tiles * tree.TILE * per_point, dtype=torch.float32)
    _pack.launch(
        (sample_programs + min(query_tiles, MOST_PROGRAMS.value), 1),
        data=data, queries=queries, log_weights=problem.weights.log2, scales=scales,
        sample_order=orders[0], query_order=orders[1], packed_samples=samples, packed_queries=packed,
        n=n, m=m, members=members, sample_programs=sample_programs,
        ARITHMETIC=arithmetic, D=d, WIDTH=width, DEPTH=depth_of(d), AXES=min(next_power_of_2(width), 16),
        LOW=low, SPLIT=split, num_warps=8,
    )  # fmt: skip
    if prepared and sample_programs:
        prepared.keep(name, version, samples)

    left_out = problem.reduction.left_out
    if left_out is not None and orders[0] is not None:
        left_out = recall(prepared, "places", (), lambda: _places(orders[0]))[left_out]
    if left_out is not None and orders[1] is not None:
        left_out = left_out[orders[1]]
    return Packed(
        arithmetic, samples, packed, sample_tiles, query_tiles, *orders, left_out, scales, low
    )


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
def _scales(bandwidth: tuple[float, ...], unit: float, device: torch.device) -> Tensor:
    scales = [SCALE / unit / h for h in bandwidth]
    powers = [math.ldexp(0.5, math.frexp(scale)[1]) for scale in scales]
    rests = [scale / power for scale, power in zip(scales, powers, strict=True)]
    on_host = torch.tensor(scales + powers + rests, dtype=torch.float64, device="cpu")
    return on_host.to(device, non_blocking=True)


@triton.jit
def sections(packed, tiles):
    """One side's squared norms, its log2 w or radii, and its coordinates.

    Before them, each packing program has left its points' largest distance from the centre, and
    then each that from the origin.
    """
    norms, rows = packed + 2 * MOST_PROGRAMS, tiles.to(tl.int64) * TILE
    return norms, norms + rows, norms + 2 * rows


@triton.jit
def halves_at(coordinates):
    return coordinates.to(tl.pointer_type(tl.float16))


@triton.jit
def centres_at(coordinates, tiles, WIDTH: tl.constexpr):
    """For local products, the centre of each tile of queries, in the units of y."""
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
def _largest(before, squares):
    """With NaN counted as infinity."""
    return tl.maximum(before, tl.max(tl.where(squares == squares, squares, float("inf"))))


@triton.jit
def _pack_side(
    points, order, count, packed, program, programs, data, n, members, log_weights, scales,
    IS_QUERY: tl.constexpr, ARITHMETIC: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr,
    DEPTH: tl.constexpr, AXES: tl.constexpr, LOW: tl.constexpr, SPLIT: tl.constexpr,
):  # fmt: skip
    """Copies of a member's last point fill up its last tile.

    Every program finds the centre anew, from the same few samples, which saves a launch.
    """
    LOCAL: tl.constexpr = ARITHMETIC == "local products"
    HALVES: tl.constexpr = ARITHMETIC == "products" or (LOCAL and IS_QUERY)
    RAW: tl.constexpr = ARITHMETIC == "float64"
    HEIGHT: tl.constexpr = (2 * D if LOW and not RAW else D) + (0 if IS_QUERY else 1)
    own_tiles, lanes = tl.cdiv(count, TILE), tl.arange(0, TILE)
    norms, extras, coordinates = sections(packed, members * own_tiles)
    columns = coordinates.to(tl.pointer_type(tl.float64)) if RAW else coordinates
    widest, longest = tl.zeros((), tl.float64), tl.zeros((), tl.float64)
    for number in range(program, members * own_tiles, programs):
        tile = tl.cast(number, tl.int64)
        member, places = tile // own_tiles, tile * TILE + lanes
        is_real = tile % own_tiles * TILE + lanes < count
        rows = member * count + tl.minimum(tile % own_tiles * TILE + lanes, count - 1)
        if order is not None:
            rows = tl.load(order + rows)
        probes = member * n + tl.arange(0, _CENTRE_ROWS).to(tl.int64) * n // _CENTRE_ROWS
        # Squared lengths: of z, of z as it is stored, of y, and from the origin.
        radius = tl.zeros((TILE,), tl.float64)
        norm, length, distance = radius, radius, radius
        for first in range(0, WIDTH, AXES):
            axes = first + tl.arange(0, AXES)[None, :]
            is_axis = (axes < D) | (D % AXES == 0 and D == WIDTH)
            scale, power = (
                tl.load(scales + axes, is_axis, 0),
                tl.load(scales + D + axes, is_axis, 0),
            )
            x = tl.load(points + rows[:, None] * D + axes, is_axis, 0).to(tl.float64)
            probe = tl.load(data + probes[:, None] * D + axes, is_axis, 0).to(tl.float64)
            centred = x - _trimmed_mean(probe, _CENTRE_TRIM)
            y, z = (centred if LOW else x) * power, centred * scale
            distance += tl.sum(x * scale * (x * scale), 1)
            if ARITHMETIC != "products":
                length += tl.sum(y * y, 1)
                y = _clipped(y, _CLIP)
            if LOCAL and IS_QUERY:
                centre = _trimmed_mean(y, _LOCAL_TRIM).to(tl.float32)
                tl.store(
                    centres_at(coordinates, members * own_tiles, WIDTH) + tile * WIDTH + axes,
                    centre,
                )
                z = (y - centre) * tl.load(scales + 2 * D + axes, is_axis, 0)
            radius += tl.sum(z * z, 1)

            if HALVES:
                z = _clipped(z, _PRODUCT_CLIP)
                hi = z.to(tl.float32).to(tl.float16)
                lo = (z - hi.to(tl.float64) if SPLIT else 0 * z).to(tl.float32).to(tl.float16)
                stored = hi.to(tl.float64) + lo.to(tl.float64)
                norm += tl.sum(stored * stored, 1)
                at = (
                    halves_at(coordinates)
                    + places[:, None] * (2 * WIDTH)
                    + first // DEPTH * DEPTH
                    + axes
                )
                tl.store(at, hi + hi if IS_QUERY else hi)
                tl.store(at + DEPTH, lo + lo if IS_QUERY else lo)
            elif LOCAL:
                at = coordinates + places[:, None] * (2 * WIDTH if LOW else WIDTH) + axes
                tl.store(at, y.to(tl.float32))
                if LOW:
                    tl.store(at + WIDTH, y - y.to(tl.float32))
            else:
                at = columns + (tile * HEIGHT + axes) * TILE + lanes[:, None]
                tl.store(at, x if RAW else y, is_axis)
                if LOW and not RAW:
                    tl.store(at + D * TILE, y - y.to(tl.float32), is_axis)

        if IS_QUERY:
            # Two float32s miss a point by 2^-48 of its length: one rounding of 2^-24 of that.
            own = tl.sqrt(radius) + (tl.sqrt(length) * 2**-23 if LOCAL and LOW else 0)
            is_cut_off = (length > _CLIP * _CLIP / 64) & (not RAW)
            tl.store(extras + places, tl.where(is_cut_off, float("inf"), own / _SCALE))
            tl.store(norms + places, norm)
        else:
            log_weight = 0.0 if log_weights is None else tl.load(log_weights + rows)
            log_weight = tl.where(is_real, log_weight, -float("inf"))
            if HALVES or LOCAL:
                tl.store(norms + places, tl.where(is_real, norm, ABSENT))
                tl.store(extras + places, log_weight)
            else:
                tl.store(columns + (tile * HEIGHT + HEIGHT - 1) * TILE + lanes, log_weight)
        widest, longest = _largest(widest, radius), _largest(longest, distance)
    tl.store(packed + program, tl.sqrt(widest) / _SCALE)
    tl.store(packed + MOST_PROGRAMS + program, tl.sqrt(longest) / _SCALE)


@kernel(sizes="n m members sample_programs", unaligned="data queries log_weights")
def _pack(
    data, queries, log_weights, scales, sample_order, query_order, packed_samples, packed_queries,
    n, m, members, sample_programs,
    ARITHMETIC: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr,
    AXES: tl.constexpr, LOW: tl.constexpr, SPLIT: tl.constexpr,
):  # fmt: skip
    """The first programs take the samples, unless those were kept, and the others the queries."""
    program = tl.program_id(0)
    if program < sample_programs:
        _pack_side(
            data, sample_order, n, packed_samples, program, sample_programs, data, n, members,
            log_weights, scales, False, ARITHMETIC, D, WIDTH, DEPTH, AXES, LOW, SPLIT,
        )  # fmt: skip
    else:
        _pack_side(
            queries, query_order, m, packed_queries,
            program - sample_programs, tl.num_programs(0) - sample_programs, data, n, members,
            log_weights, scales, True, ARITHMETIC, D, WIDTH, DEPTH, AXES, LOW, SPLIT,
        )  # fmt: skip
