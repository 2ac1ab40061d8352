"""A small Gaussian sum in one launch, since the host's time for three would be most of the call.

The points are float32 as the user gave them. Their difference is rounded once, relative to its own
size, so this needs no centre and no packing. A program takes a few queries through all the samples.
"""

import math

import torch
import triton.language as tl

from flashkernels._pairs.sums import bounds, progress
from flashkernels._pairs.sums.gpu.parts import finishing, store_finished
from flashkernels._pairs.sums.problem import Problem, Sums
from flashkernels._pairs.sums.shapes import SCALE
from flashkernels._pairs.sums.visits import Listing
from flashkernels._runtime.launch import cdiv, kernel, next_power_of_2
from flashkernels._runtime.mailbox import mailbox

MOST_PAIRS = 1 << 22  # beyond which the other tiers' faster sweeps repay their launches

_MOST_SAMPLES, _MOST_AXES = 1 << 13, 16
_QUERIES, _ENTRIES = 4, 1024  # of a program, and of the samples in one of its steps
_WIDEST_RANGE = 1e15  # of a bandwidth from 1, so that its inverse is an ordinary float32
_NEAR = 500.0  # bandwidths from the origin, within which float32 is sure to hold a move
_LARGEST, _LARGEST_NEAR = (tl.constexpr(x**2) for x in (bounds.DIFFERENCE_CLIP, _NEAR * SCALE))


def applies(problem: Problem) -> bool:
    data, queries, h, weights, reduction, _, purpose = problem
    (n, d), m = data.shape, queries.shape[0]
    if n * m > MOST_PAIRS or n > _MOST_SAMPLES or d > _MOST_AXES or data.data_ptr() % 16:
        return False
    is_density = purpose.use == "result" and reduction.moment in ("none", "energy")
    return (
        (is_density or reduction.includes_own_term)
        and (reduction.kernel == "gaussian" and reduction.left_out is None and weights.log2 is None)
        and data.dtype == queries.dtype == torch.float32
        and 1 / _WIDEST_RANGE < min(h) <= max(h) < _WIDEST_RANGE
    )


def run(problem: Problem, visits: Listing | None) -> Sums:
    """The extent bounds the queries' from the origin, and is infinite if any u is out of range."""
    data, (m, d) = problem.data, problem.queries.shape
    axes, outputs = next_power_of_2(d), finishing(problem)
    flags, watcher = mailbox(data.get_device(), 2), progress.announce(problem.pairs)
    flags.clear()
    _sum.launch(
        (cdiv(m, _QUERIES), 1),
        data=data, queries=problem.queries, scale=problem.scale(), flags=flags.tensor,
        n=data.shape[0], m=m, MOMENT=problem.reduction.moment, COLUMNS=problem.columns,
        D=d, AXES=axes, BM=_QUERIES, BN=_ENTRIES // axes, **outputs,
    )  # fmt: skip
    flags.post()
    (is_far, is_out_of_range), log_sum, radius = flags.collect(2), outputs["log_sum"], None
    farthest = bounds.DIFFERENCE_CLIP / SCALE if is_far else _NEAR
    if watcher:
        watcher.advance(problem.pairs)
    if is_out_of_range:
        problem.require_finite()
        farthest, radius = math.inf, torch.full_like(log_sum, math.inf)
    return Sums(log_sum, outputs["value"], radius, farthest, centre=0.0)


@kernel(sizes="n m", unaligned="queries origin")
def _sum(
    data, queries, scale, flags, log_sum, value, coefficients, origin, n, m,
    MOMENT: tl.constexpr, COLUMNS: tl.constexpr, D: tl.constexpr, AXES: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """Sums of p = exp2(-u - peak), on tiles (queries, samples, axes).

    Each of the BN lanes keeps its own sums and peak, so that threads meet only at the end. The
    offset is for queries that are samples, whose peak is their own term's.
    """
    rows, axes = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, AXES)[None, None, :]
    lanes, is_axis = tl.arange(0, BN)[None, :, None], (axes < D) | (D == AXES)
    q = tl.load(queries + tl.minimum(rows, m - 1)[:, None, None] * D + axes, is_axis, 0.0)
    factor = tl.load(scale + axes, is_axis, 0.0).to(tl.float32)
    peak = tl.full((BM, BN, 1), 0 if MOMENT == "offset" else -3e38, tl.float32)
    total, largest = tl.zeros_like(peak), tl.zeros_like(peak)
    moment = tl.zeros((BM, BN, AXES if MOMENT == "offset" else 1), tl.float32)
    for first in range(0, n, BN):
        x = tl.load(data + tl.minimum(first + lanes, n - 1) * D + axes, is_axis, 0.0)
        difference = (x - q) * factor
        u = tl.sum(difference * difference, 2, keep_dims=True)
        largest = tl.where(u < _LARGEST, largest, float("inf"))  # NaN too
        exponent, rescale = tl.where(first + lanes < n, -u, -float("inf")), 1.0
        if MOMENT != "offset":
            top = tl.maximum(peak, exponent)
            rescale, peak = tl.exp2(peak - top), top
        p = tl.exp2(exponent - peak)
        total = total * rescale + p
        moment = moment * rescale + p * (difference if MOMENT == "offset" else u)

    top = tl.max(peak, 1, keep_dims=True)
    share = tl.exp2(peak - top)
    store_finished(
        log_sum, value, coefficients, origin, rows, m, tl.arange(0, moment.shape[2]),
        top.reshape(BM), tl.sum(total * share, 1).reshape(BM).to(tl.float64),
        tl.sum(moment * share, 1).to(tl.float64), COLUMNS,
    )  # fmt: skip
    square = tl.max(tl.sum(q * factor * (q * factor), 2))
    tl.store(flags, 1, square > _LARGEST_NEAR)
    tl.store(flags + 1, 1, (tl.max(largest) > 0) | ~(square < _LARGEST))
