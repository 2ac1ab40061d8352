"""The largest score in each cell, from products of float16 halves on the tensor cores.

A program takes one segment, of LANES cells. Each tile holds one point of every cell, so that the
only work on a pair, beyond the product, is an element-wise maximum.
"""

import triton
import triton.language as tl

from flashkernels._pairs.halves.gpu import NARROW, load_chunk, product
from flashkernels._pairs.search.gpu.operands import LANES
from flashkernels._runtime.launch import kernel
from flashkernels._runtime.triton_internals import INTERPRETED

_INTERPRETED = tl.constexpr(INTERPRETED)


@triton.jit
def free_abs(x):
    """|x| as an operand modifier. LLVM makes `tl.abs` of a product an instruction of its own."""
    if _INTERPRETED:
        size = tl.abs(x)
    else:
        size = tl.inline_asm_elementwise("abs.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    return size


@kernel(sizes="cell segments")
def screen(
    halves, inverse_norms, tiles, maxima, cell, segments,
    PARTS: tl.constexpr, CHUNKS: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
    GROUP: tl.constexpr,
):  # fmt: skip
    """maxima[i, c] = the largest score of query i in cell c, within `cells.tensor_error`.

    It carries the gains of both sides, and is squared if it has two parts. `maxima` is laid out as
    (padded m / GROUP, segments * LANES, GROUP), for the programs that settle GROUP queries each.
    """
    pitch: tl.constexpr = (4 if DEPTH == NARROW else 2) * DEPTH  # of a point's chunks
    start, segment = tl.program_id(0).to(tl.int64) * ROWS, tl.program_id(1).to(tl.int64)
    rows, lanes = tl.arange(0, ROWS), tl.arange(0, LANES)
    if tl.max((tl.load(inverse_norms + start + rows) > 0).to(tl.int32)) == 0:
        return  # background, whose maxima are never read

    halves += (start * PARTS + tl.arange(0, ROWS * PARTS)) * (CHUNKS * 2 * DEPTH)
    tile = tiles + segment * cell * (CHUNKS * LANES * pitch)
    if CHUNKS == 1:
        queries = load_chunk(halves, DEPTH, SPLIT=False)
    best = tl.zeros((LANES, ROWS), tl.float32)
    for _ in range(cell):
        if CHUNKS == 1:
            total = product(load_chunk(tile + lanes * pitch, DEPTH, SPLIT=True), queries, DEPTH)
        else:
            total = tl.zeros((LANES, ROWS * PARTS), tl.float32)
            for chunk in range(CHUNKS):
                points = load_chunk(tile + (chunk * LANES + lanes) * pitch, DEPTH, SPLIT=True)
                queries = load_chunk(halves + chunk * pitch, DEPTH, SPLIT=False)
                # Triton would fold an addition into the tensor cores' own, which truncates.
                total -= product(points, queries, DEPTH)
        if PARTS == 1:
            best = tl.maximum(best, free_abs(total))
        else:
            re, im = total.reshape(LANES, ROWS, 2).split()
            best = tl.maximum(best, re * re + im * im)
        tile += CHUNKS * LANES * pitch
    maxima += (start * segments + segment * GROUP) * LANES
    groups = best.reshape(LANES, ROWS // GROUP, GROUP).permute(1, 0, 2)
    starts = tl.arange(0, ROWS // GROUP)[:, None] * (segments * LANES * GROUP)
    at = maxima + starts + tl.arange(0, LANES * GROUP)[None, :]
    tl.store(at, groups.reshape(ROWS // GROUP, LANES * GROUP))
