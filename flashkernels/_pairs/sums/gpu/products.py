"""The sweep on the tensor cores, for every d, reduction and schedule.

Each packed coordinate is two float16 halves, z = hi + lo, and a query's are doubled. A pair's
exponent is 2 <q, x> - |x|^2 - |q|^2, where the product is lo . hi + hi . lo + hi . hi. The small
ones come first, so that only the last truncates a large sum. Precision "fast" takes that alone.

A program waits for each product, and in up to 16 axes the waits and the norms would take longer
than the products. So there all are *joined* in one, as `packing.py` lays out.

About one centre, the samples' halves are packed once. For local products each program makes them
anew, about the centre of its own queries, so the error does not grow with the data's width.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._pairs import tensor_cores
from flashkernels._pairs.halves.gpu import halved
from flashkernels._pairs.sums import certify
from flashkernels._pairs.sums.bounds import (
    PRODUCT_CLIP,
    PRODUCT_NEAREST,
    WEIGHED_AT_ONCE,
    Arithmetic,
    depth_of,
    is_joined,
)
from flashkernels._pairs.sums.certify import ABSOLUTE, Limits
from flashkernels._pairs.sums.gpu import parts
from flashkernels._pairs.sums.gpu.packing import (
    ABSENT,
    DITHER_COPIES,
    HEADROOM,
    TILE,
    Form,
    after_halves,
    halves_at,
    sections,
)
from flashkernels._pairs.sums.gpu.parts import (
    MOMENTS,
    PEAK,
    SEGMENT,
    SPREAD,
    TOTAL,
    about_peak,
    add_to_part,
    assignment,
    begin_segment,
    block_at,
    is_left_out,
)
from flashkernels._pairs.sums.gpu.terms import decay_and_shape
from flashkernels._pairs.sums.problem import Problem, Tiles
from flashkernels._runtime.launch import cdiv
from flashkernels._runtime.triton_internals import INTERPRETED

# A tile of queries is given up unswept if the product's error for each is this many tolerances.
_HOPELESS = 5
_RESIDENT_CHUNKS = tl.constexpr(2)  # up to which the queries stay on the chip
_CLIP, _NEAREST = tl.constexpr(PRODUCT_CLIP), tl.constexpr(PRODUCT_NEAREST)


def kernel_for(
    problem: Problem, form: Form, limits: Limits | None, is_listed: bool, tiles: Tiles | None
) -> parts.Kernel:
    assert limits is not None
    moment, d, columns = problem.reduction.moment, len(problem.bandwidth), problem.columns
    depth, is_local = depth_of(d), form.arithmetic == "local products"
    chunks, width = cdiv(d, depth), depth_of(columns) if moment in ("offset", "values") else 0
    if tiles is None:
        tiles = _tiles_for(problem, form, depth * chunks, width, is_listed)
    assert tiles.samples <= WEIGHED_AT_ONCE
    rule = certify.rule_for(problem)
    own = {
        "DEPTH": depth, "CHUNKS": chunks, "WIDTH": width, "LOCAL": is_local,
        "LOW": form.has_low_parts, "SPLIT": problem.precision != "fast",
        "WEIGHTED": problem.weights.log2 is not None, "DITHERED": form.is_dithered,
        "JOINED": is_joined(form.arithmetic, d),
        # In fewer axes the bound does well without it, and a move's has no use for it.
        "MEASURES_SPREAD": d > 32 and rule in ("density", "gradient", "offset"),
        "REACH": math.ceil(min(math.sqrt(_HOPELESS * ABSOLUTE / limits.product), limits.clip)),
        "maxnreg": 128 if form.is_dithered else None,  # so that two programs share an SM
    }  # fmt: skip
    return parts.Kernel.of(_sweep, problem, form, tiles, own, cdiv(columns, width) if width else 1)


def _tiles_for(problem: Problem, form: Form, axes: int, width: int, is_listed: bool) -> Tiles:
    """Measured on an H100. Without its room, they fit the 99 KB of shared memory of consumer GPUs.

    Keep two stages or more: in a loop that is not pipelined, ptxas 12.8 can leave the second
    product's descriptor unset on sm_90.
    """
    if INTERPRETED:  # which takes as long for a small tile as for a large one
        return Tiles(128, 128, 4, 2)
    is_local = form.arithmetic == "local products"
    stages = 5 if is_listed and not is_local and axes <= 64 else 3  # a list takes more to load
    if form.is_dithered:
        return Tiles(128, 128, 8, stages)
    if max(axes, width) == 16 and not is_local:
        return Tiles(64, 64 if width else 128, 4, stages)  # in 128 registers
    if max(axes, width) <= 32:
        return Tiles(128, 64, 4, stages)
    if tensor_cores.capability(problem.data.device) not in ((9, 0), (10, 0), (10, 3)):
        return Tiles(64, 32, 4, 2)
    if axes > 128 and not width:
        return Tiles(128, 64 if form.has_low_parts else 128, 8, 3)
    if not (width or is_listed or problem.members > 1):  # which have no tiles beyond the tree's
        return Tiles(256, 64, 8, 2 if axes == 64 else 3)
    return Tiles(128, 32 if form.has_low_parts and axes == 128 else 64, 8, stages)


def laid_out(values: Tensor, arithmetic: Arithmetic) -> Tensor:
    """The samples' values as halves, like their coordinates."""
    width = depth_of(values.shape[1])
    chunks = pad(values.float(), (0, -values.shape[1] % width)).view(len(values), -1, 1, width)
    high = chunks.half()
    return torch.cat([high, (chunks - high).half()], 2)


@triton.jit
def _load_halves(halves, rows, chunk, DEPTH: tl.constexpr, CHUNKS: tl.constexpr):
    """`rows` is a first one and the steps from there."""
    at = halves + (rows[0] * CHUNKS + chunk) * (2 * DEPTH)
    at += rows[1][:, None] * (CHUNKS * 2 * DEPTH) + tl.arange(0, DEPTH)[None, :]
    return tl.load(at), tl.load(at + DEPTH)


@triton.jit
def _sample_halves(
    samples, rows, chunk, centre, rests,
    D: tl.constexpr, DEPTH: tl.constexpr, CHUNKS: tl.constexpr, LOW: tl.constexpr,
):  # fmt: skip
    """One chunk's halves. With a `centre` they are made here, and so are its squared norms."""
    BN: tl.constexpr = rows[1].shape[0]
    norms = tl.zeros((BN,), tl.float32)
    if centre is None:
        hi, lo = _load_halves(halves_at(samples), rows, chunk, DEPTH, CHUNKS)
    else:
        PITCH: tl.constexpr = CHUNKS * DEPTH * (2 if LOW else 1)
        axes = chunk * DEPTH + tl.arange(0, DEPTH)[None, :]
        at = samples + rows[0] * PITCH + (rows[1][:, None] * PITCH + axes)
        z = tl.load(at) - tl.load(centre + axes)
        if LOW:
            z += tl.load(at + CHUNKS * DEPTH)
        z = tl.clamp(z * tl.load(rests + axes, axes < D, 0).to(tl.float32), -_CLIP, _CLIP)
        hi, lo = halved(z)
        # Four at a time, which keeps the error of the sum small in whatever order it is taken.
        norms = tl.sum(tl.sum(tl.sum((z * z).reshape(BN, DEPTH // 16, 4, 4), 3), 2), 1)
    return hi, lo, norms


@triton.jit
def _product(left_hi, left_lo, right_hi, right_lo, SPLIT: tl.constexpr):
    small = tl.dot(left_hi, right_lo, tl.dot(left_lo, right_hi)) if SPLIT else None
    return tl.dot(left_hi, right_hi, small)


@triton.jit
def _load_columns(halves, rows, PITCH: tl.constexpr, FIRST: tl.constexpr, END: tl.constexpr):
    at = halves_at(halves) + rows[0] * PITCH + FIRST
    return tl.load(at + (rows[1][:, None] * PITCH + tl.arange(0, END - FIRST)[None, :]))


@parts.sweep_kernel
def _sweep(
    partials, packed_samples, packed_queries, scales, left_out, first_parts, words, ends, listed,
    values, m, sample_tiles, query_tiles, first_tile, row_tiles, parts, families, members,
    COLUMNS: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
    KERNEL: tl.constexpr, MOMENT: tl.constexpr, D: tl.constexpr, DEPTH: tl.constexpr,
    CHUNKS: tl.constexpr, WIDTH: tl.constexpr, LOCAL: tl.constexpr, LOW: tl.constexpr,
    SPLIT: tl.constexpr, WEIGHTED: tl.constexpr, MEASURES_SPREAD: tl.constexpr,
    JOINED: tl.constexpr, DITHERED: tl.constexpr, PEAK_IS_KNOWN: tl.constexpr, REACH: tl.constexpr,
):  # fmt: skip
    """One part's sums, on tiles (queries, samples). A program finds WIDTH columns of the moment.

    Tensor cores truncate, so a sum that stayed in them would drift. Each chunk's product and each
    step's weighted sums therefore start from zero, and are added up outside with rounding.
    """
    # A plain Gaussian leaves |q|^2 out of the exponents, and takes it off the peak at the end.
    NEEDS_U: tl.constexpr = KERNEL != "gaussian" or MOMENT == "energy"
    # Of each term. One half serves values too, whose contract is relative to their range.
    BOTH_HALVES: tl.constexpr = MOMENT == "offset" and SPLIT and not DITHERED
    PITCH: tl.constexpr = 4 * DEPTH  # of a joined operand
    FIRST: tl.constexpr = 0 if SPLIT else 2 * DEPTH
    tile, start, stop = assignment(
        first_parts, ends, sample_tiles, query_tiles, first_tile, row_tiles, parts, families,
        members, BM, BN,
    )  # fmt: skip
    if tile == row_tiles:
        return
    own_rows, lanes = ((first_tile + tile).to(tl.int64) * BM, tl.arange(0, BM)), tl.arange(0, BN)
    rows, share = own_rows[0] + own_rows[1], tl.program_id(1)
    sums = partials + tl.program_id(0).to(tl.int64) * ((MOMENTS + COLUMNS) * BM) + own_rows[1]
    sample_norms, extras, samples = sections(packed_samples, sample_tiles)
    query_norms, radii, queries = sections(packed_queries, query_tiles)
    if tl.min(tl.load(radii + rows)) > REACH:
        tl.store(sums + PEAK * BM, 0.0)
        tl.store(sums + TOTAL * BM, float("nan"))
        return

    centre = None
    if LOCAL:
        centre = after_halves(queries, query_tiles, CHUNKS * DEPTH)
        centre += own_rows[0] // TILE * (CHUNKS * DEPTH)
    queries, rests, query_norm = halves_at(queries), scales + 2 * D, tl.load(query_norms + rows)
    if JOINED:
        resident = _load_columns(queries, own_rows, PITCH, FIRST, PITCH)
    elif CHUNKS <= _RESIDENT_CHUNKS:
        # The chunk with this program's columns of the offset comes last, and so is still at hand.
        chunks = (1 - share, share) if MOMENT == "offset" and CHUNKS == 2 else (0, CHUNKS - 1)
        resident = (
            _load_halves(queries, own_rows, chunks[0], DEPTH, CHUNKS),
            _load_halves(queries, own_rows, chunks[1], DEPTH, CHUNKS),
        )
    if MOMENT == "offset":  # from the query, the sums stay small, and so does their rounding
        origin_hi, origin_lo = _load_halves(queries, own_rows, share, DEPTH, CHUNKS + JOINED)
        origin = (origin_hi.to(tl.float32) + origin_lo.to(tl.float32)) / 2
    if left_out is not None:
        own = tl.load(left_out + rows, rows < m, -1)
    peak = tl.full((BM,), -ABSENT / 10, tl.float32)
    if PEAK_IS_KNOWN:
        peak = (0 * query_norm if NEEDS_U else query_norm) - HEADROOM
    if DITHERED:  # whose operands have brought the own term to its place already
        peak, dithered = tl.zeros_like(peak), after_halves(samples, sample_tiles, 2 * DEPTH)

    for first in range(start, tl.maximum(stop, start + 1), SEGMENT):
        steps = begin_segment(listed, words, ends, families, tile, first, stop, BM, BN)
        last_peak, total = peak, tl.zeros((BM,), tl.float32)
        energy, spread, weighted = total, total, tl.zeros((BM, WIDTH if WIDTH else 1), tl.float32)
        for step in tl.range(steps, flatten=CHUNKS > _RESIDENT_CHUNKS):
            block = block_at(listed, first, step, BN)
            block_rows = (block.to(tl.int64) * BN, lanes)
            norm = tl.load(sample_norms + block_rows[0] + lanes)
            # Triton would fold a `+=` into the product's accumulator, so chunks are subtracted.
            # And it takes -x as 0 - x, which costs an instruction where x * -1 is free.
            if JOINED:
                operand = _load_columns(samples, block_rows, PITCH, FIRST, PITCH)
                negated = tl.dot(resident, operand.T) * -1
            elif CHUNKS <= _RESIDENT_CHUNKS:
                for chunk in tl.static_range(CHUNKS):
                    hi, lo, more = _sample_halves(
                        samples, block_rows, chunks[chunk], centre, rests, D, DEPTH, CHUNKS, LOW
                    )
                    product = _product(*resident[chunk], hi.T, lo.T, SPLIT)
                    negated = product * -1 if chunk == 0 else negated - product
                    norm = norm + more if LOCAL else norm
            else:
                negated = tl.zeros((BM, BN), tl.float32)
                for chunk in range(CHUNKS):
                    hi, lo, more = _sample_halves(
                        samples, block_rows, chunk, centre, rests, D, DEPTH, CHUNKS, LOW
                    )
                    left_hi, left_lo = _load_halves(queries, own_rows, chunk, DEPTH, CHUNKS)
                    negated -= _product(left_hi, left_lo, hi.T, lo.T, SPLIT)
                    norm = norm + more if LOCAL else norm

            u = negated if JOINED else negated + norm[None, :]
            if left_out is not None:
                u = tl.where(is_left_out(own, block, 1, BN), ABSENT, u)
            if NEEDS_U and not JOINED:
                u += query_norm[:, None]
            decay, shape = decay_and_shape(u, KERNEL, _NEAREST)
            exponent = decay * -1
            if WEIGHTED:
                exponent += tl.load(extras + block_rows[0] + lanes)[None, :]
            p, peak, factor = about_peak(exponent, peak, 1, HEADROOM, PEAK_IS_KNOWN)
            p *= shape

            if WIDTH:
                p_hi, p_lo = halved(p)
                p = p if BOTH_HALVES else p_hi.to(tl.float32)
            if JOINED and MOMENT == "offset":
                if DITHERED:
                    both = _load_columns(dithered, block_rows, 2 * DEPTH, 0, 2 * DEPTH)
                else:
                    both = _load_columns(samples, block_rows, PITCH, 0, 2 * DEPTH)
                found = tl.dot(p_hi, both, tl.dot(p_lo, both) if BOTH_HALVES else None)
                found = tl.sum(found.reshape(BM, 2, DEPTH), 1)
            elif WIDTH:
                if MOMENT == "values":
                    value_hi, value_lo = _load_halves(
                        values, block_rows, share, WIDTH, (COLUMNS + WIDTH - 1) // WIDTH
                    )
                elif CHUNKS <= _RESIDENT_CHUNKS:
                    value_hi, value_lo = hi, lo
                else:
                    value_hi, value_lo, _ = _sample_halves(
                        samples, block_rows, share, centre, rests, D, DEPTH, CHUNKS, LOW
                    )
                if BOTH_HALVES:
                    found = _product(p_hi, p_lo, value_hi, value_lo, True)
                else:
                    found = tl.dot(p_hi, value_hi, tl.dot(p_hi, value_lo))
            if DITHERED:
                factors = after_halves(dithered, sample_tiles, DEPTH)
                own_factors = _load_columns(factors, block_rows, DITHER_COPIES, 0, DITHER_COPIES)
                mass = tl.max(tl.dot(p_hi, own_factors), 1)  # of equal columns
            else:
                mass = tl.sum(p, 1)
            total = total * factor + mass
            if WIDTH:
                if MOMENT == "offset":
                    found -= mass[:, None] * origin
                weighted = weighted * factor[:, None] - found  # negated, as the chunks are
            if MOMENT == "energy":
                energy = energy * factor + tl.sum(p * u, 1)
            if MEASURES_SPREAD:
                spread = spread * factor + tl.sum(p * norm[None, :], 1)

        factor, is_first = tl.exp2(last_peak - peak), first == start
        add_to_part(sums + TOTAL * BM, total, factor, is_first, share == 0)
        if MEASURES_SPREAD:
            add_to_part(sums + SPREAD * BM, spread, factor, is_first, share == 0)
        if MOMENT == "energy":
            add_to_part(sums + MOMENTS * BM, energy, factor, is_first, share == 0)
        if WIDTH:
            columns = share * WIDTH + tl.arange(0, WIDTH)[None, :]
            at = sums[:, None] + (MOMENTS + columns) * BM
            add_to_part(at, -weighted, factor[:, None], is_first, columns < COLUMNS)
    tl.store(sums + PEAK * BM, peak.to(tl.float64) - (0 if NEEDS_U else query_norm), share == 0)
