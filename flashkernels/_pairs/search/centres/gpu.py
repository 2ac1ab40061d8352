"""In one launch, with a program for each group."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._pairs.search.gpu.pruning import QUARTERS, TILE
from flashkernels._pairs.search.groups import cosine_error
from flashkernels._runtime.launch import kernel

CELL = TILE.value // QUARTERS.value  # of the grouped search, down to which the points are sorted
_COLUMNS = tl.constexpr(16)  # in one step
_BITS = tl.constexpr(40)  # of a core's cosine. The rest are far below `cosine_error`


def measure(
    unit: Tensor, is_complex: bool, sketch: Tensor, places: Tensor, k: int
) -> tuple[Tensor, ...]:
    (n, width), (count, size) = unit.shape, places.shape
    members, centres = torch.empty_like(places), unit.new_empty(count, width)
    radii, cores = unit.new_empty(count, 2), unit.new_empty(count, 2)
    _measure_groups.launch(
        (count, 1),
        unit=unit, sketch=sketch, places=places, cosines=unit.new_empty(count, size),
        members=members, centres=centres, radii=radii, cores=cores, n=n, size=size, k=k,
        WIDTH=width, AXES=sketch.shape[1], IS_COMPLEX=is_complex, ERROR=cosine_error(width),
    )  # fmt: skip
    return members, centres, radii, cores


@triton.jit
def _central(sketch, candidates, n, AXES: tl.constexpr):
    axes = tl.arange(0, AXES)[None, :]
    x = tl.load(sketch + candidates[:, None] * AXES + axes)
    farthest = tl.where(candidates < n, 0.0, float("inf")).to(tl.float64)
    for end in range(2 * AXES):
        along = tl.load(sketch + candidates * AXES + end // 2) * (end % 2 * 2 - 1)
        row = tl.max(tl.where(along == tl.max(along), candidates, 0))
        gaps = x - tl.load(sketch + row * AXES + axes)
        farthest = tl.maximum(farthest, tl.sum(gaps * gaps, 1))
    return tl.minimum(tl.min(tl.where(farthest == tl.min(farthest), candidates, n)), n - 1)


@triton.jit
def _cosines(unit, rows, present, centre, WIDTH: tl.constexpr, IS_COMPLEX: tl.constexpr):
    """|<point, centre>| for these rows, and 0 for one that is not present."""
    re = tl.zeros((TILE, _COLUMNS), tl.float64)
    im = re
    for first in range(0, WIDTH, _COLUMNS):
        columns = first + tl.arange(0, _COLUMNS)[None, :]
        inside = columns < WIDTH
        entries = tl.load(unit + rows[:, None] * WIDTH + columns, present[:, None] & inside, 0.0)
        re += entries * tl.load(centre + columns, inside, 0.0)
        if IS_COMPLEX:
            partners = tl.load(centre + (columns ^ 1), inside, 0.0)
            im += entries * tl.where(columns % 2 == 0, partners, -partners)
    real, imaginary = tl.sum(re, 1), tl.sum(im, 1)
    return tl.sqrt(real * real + imaginary * imaginary)


@triton.jit
def _kth_largest(cosines, size, k):
    """Rounded down, and found bit by bit. It is 0 if there are fewer than k."""
    found, bit = tl.zeros((), tl.float64), tl.full((), 0.5, tl.float64)
    for _ in range(_BITS):
        above = tl.zeros((TILE,), tl.int32)
        for first in range(0, size, TILE):
            above += (tl.load(cosines + first + tl.arange(0, TILE)) >= found + bit).to(tl.int32)
        found, bit = tl.where(tl.sum(above) >= k, found + bit, found), bit * 0.5
    return found


@triton.jit
def _store_angle(angle, cosine, ERROR: tl.constexpr):
    cosine = tl.maximum(tl.minimum(cosine, 1.0) - tl.full((), ERROR, tl.float64), 0.0)
    tl.store(angle, cosine)
    tl.store(angle + 1, tl.sqrt((1 - cosine) * (1 + cosine)))


@kernel(sizes="n size k", unaligned="unit")
def _measure_groups(
    unit, sketch, places, cosines, members, centres, radii, cores, n, size, k,
    WIDTH: tl.constexpr, AXES: tl.constexpr, IS_COMPLEX: tl.constexpr, ERROR: tl.constexpr,
):  # fmt: skip
    """`cosines` is scratch memory, with an entry for each place."""
    group, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, TILE)
    start = group * size
    candidates = tl.load(places + start + lanes * (size // TILE))
    centre = unit + _central(sketch, candidates, n, AXES) * WIDTH
    for first in range(0, WIDTH, TILE):
        inside = first + lanes < WIDTH
        entries = tl.load(centre + first + lanes, inside)
        tl.store(centres + group * WIDTH + first + lanes, entries, inside)

    least = tl.full((TILE,), 1, tl.float64)
    for first in range(0, size, TILE):
        rows = tl.load(places + start + first + lanes)
        found = _cosines(unit, rows, rows < n, centre, WIDTH, IS_COMPLEX)
        least = tl.where(rows < n, tl.minimum(least, found), least)
        tl.store(members + start + first + lanes, tl.where(rows < n, rows, -1))
        tl.store(cosines + start + first + lanes, found)
    _store_angle(radii + 2 * group, tl.min(least), ERROR)

    core = tl.full((), 1, tl.float64)  # the centre is itself a point
    if k > 1:
        tl.debug_barrier()
        core = _kth_largest(cosines + start, size, k)
    _store_angle(cores + 2 * group, core, ERROR)
