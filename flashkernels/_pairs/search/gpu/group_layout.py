"""Groups as the kernels of a grouped search read them. Each layout takes one launch."""

import torch
import triton.language as tl
from torch import Tensor

from flashkernels._pairs.halves.gpu import HALF_GAIN, NARROW, halved
from flashkernels._pairs.search import cells
from flashkernels._pairs.search.gpu.exact import BLOCK
from flashkernels._pairs.search.gpu.pruning import BANDS, QUARTERS, TILE, band_of
from flashkernels._pairs.search.groups import Groups
from flashkernels._runtime.launch import cdiv, kernel

_LAST_POINT = tl.constexpr(cells.LAST_POINT)
_COLUMNS = tl.constexpr(16)  # that one program gathers


def blocks_of(unit: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """The members as `exact.in_blocks` lays points out, and their indices.

    An empty place gets a zero point, and the index that loses every tie.
    """
    count, width = len(members), unit.shape[1]
    blocks = unit.new_empty(cdiv(count, BLOCK.value), width, BLOCK.value)
    labels = members.new_empty(count, dtype=torch.int32)
    _gather_blocks.launch(
        (len(blocks), cdiv(width, _COLUMNS.value)),
        unit=unit, members=members, blocks=blocks, labels=labels, count=count, width=width,
    )  # fmt: skip
    return blocks, labels


def tiles_of(points: Tensor, members: Tensor | None, depth: int) -> Tensor:
    """(tiles, chunks, TILE, halves), as `halves.split` gives them: the members, or all in order."""
    (n, width), halves = points.shape, (4 if depth == NARROW.value else 2) * depth
    grid = cdiv(n if members is None else len(members), TILE.value), cdiv(width, depth)
    tiles = points.new_empty(*grid, TILE.value, halves, dtype=torch.float16)
    _pack_tiles.launch(
        grid, points=points, members=members, tiles=tiles, n=n, width=width, DEPTH=depth
    )
    return tiles


def angles_of(groups: Groups) -> tuple[Tensor, Tensor, Tensor]:
    """The radii in float32 and the cores, both for whole tiles, and each band's widest radius."""
    count, given = len(groups.radii), groups.radii
    rows = count + -count % TILE.value
    radii, cores = given.new_empty(rows, 2, dtype=torch.float32), given.new_empty(rows, 2)
    widest = radii.new_empty(BANDS.value, 2)
    _pad_angles.launch(
        (BANDS.value, 1),
        given_radii=given, given_cores=groups.cores, radii=radii, cores=cores, widest=widest,
        groups=count,
    )  # fmt: skip
    return radii, cores, widest


@kernel(sizes="count width", unaligned="unit")
def _gather_blocks(unit, members, blocks, labels, count, width):
    block, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * _COLUMNS + tl.arange(0, _COLUMNS)[None, :]
    places = block * BLOCK + lanes
    rows = tl.load(members + places, places < count, -1)
    entries = tl.load(unit + rows * width + columns, (rows >= 0) & (columns < width), 0.0)
    tl.store(blocks + (block * width + columns) * BLOCK + lanes, entries, columns < width)
    if tl.program_id(1) == 0:
        tl.store(labels + places, tl.where(rows >= 0, rows, _LAST_POINT), places < count)


@kernel(sizes="n width", unaligned="points")
def _pack_tiles(points, members, tiles, n, width, DEPTH: tl.constexpr):
    tile, chunk = tl.program_id(0).to(tl.int64), tl.program_id(1)
    lanes, entries = tl.arange(0, TILE)[:, None], tl.arange(0, DEPTH)[None, :]
    if members is None:
        rows = tile * TILE + lanes
    else:
        # Column 8 i + 2 q + j of a product lies in thread q, so that is where quarter q goes.
        places = lanes // 2 % QUARTERS * (TILE // QUARTERS) + lanes // 8 * 2 + lanes % 2
        rows = tl.load(members + tile * TILE + places)
    columns, present = chunk * DEPTH + entries, (rows >= 0) & (rows < n)
    x = tl.load(points + rows * width + columns, present & (columns < width), 0.0)
    hi, lo = halved(x * HALF_GAIN)
    pitch: tl.constexpr = (4 if DEPTH == NARROW else 2) * DEPTH
    at = tiles + ((tile * tl.num_programs(1) + chunk) * TILE + lanes) * pitch + entries
    if DEPTH == NARROW:  # where [lo | hi] comes before [hi | lo]
        tl.store(at, lo)
        tl.store(at + DEPTH, hi)
        at += 2 * DEPTH
    tl.store(at, hi)
    tl.store(at + DEPTH, lo)


@kernel(sizes="groups")
def _pad_angles(given_radii, given_cores, radii, cores, widest, groups):
    """A program takes a band. Its widest radius has the least cosine and the largest sine."""
    band, tiles = tl.program_id(0), tl.cdiv(groups, TILE)
    is_cosine = tl.arange(0, 2) == 0
    found = is_cosine.to(tl.float32)  # an angle of zero
    for tile in range(tiles):
        if band_of(tile, tiles) == band:
            own = tile * TILE + tl.arange(0, TILE)[:, None]
            at = 2 * own + tl.arange(0, 2)[None, :]
            angles = tl.load(given_radii + at, own < groups, 0.0).to(tl.float32)
            tl.store(radii + at, angles)
            tl.store(cores + at, tl.load(given_cores + at, own < groups, 0.0))
            least = tl.minimum(found, tl.min(tl.where(own < groups, angles, 1.0), 0))
            found = tl.where(is_cosine, least, tl.maximum(found, tl.max(angles, 0)))
    tl.store(widest + 2 * band + tl.arange(0, 2), found)
