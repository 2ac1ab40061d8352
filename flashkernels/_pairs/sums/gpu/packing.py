"""What the packing kernels share: centring, scaling, and measuring the input's extent."""

import math
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._pairs.sums.problem import CENTRE_ROWS, CENTRE_TRIM, Problem, Sums, Tiles
from flashkernels._pairs.sums.shapes import SCALE
from flashkernels._pairs.sums.visits import Listing
from flashkernels._runtime.launch import Launcher, kernel
from flashkernels._runtime.mailbox import mailbox

ROWS = 64  # of samples, and of queries, that one program packs

_CENTRE_ROWS, _CENTRE_TRIM = tl.constexpr(CENTRE_ROWS), tl.constexpr(CENTRE_TRIM)
_SCALE = tl.constexpr(SCALE)

# Every packing kernel has the arguments that `pack` gives it, and some of its own.
packing_kernel = kernel(sizes="n m padded_n padded_m", unaligned="data queries")


def padded_sizes(problem: Problem, visits: Listing | None, tiles: Tiles) -> tuple[int, int]:
    """n and m, rounded up to whole tiles so that a sweep needs no masks."""
    n_step, m_step = (
        max(ROWS, tiles.samples if visits is None else visits.tile),
        max(ROWS, tiles.queries),
    )
    n, m = problem.data.shape[0], problem.queries.shape[0]
    return n + -n % n_step, m + -m % m_step


def pack(
    packer: Launcher,
    problem: Problem,
    padded: tuple[int, int],
    about_queries: bool = False,
    **arguments: Any,
) -> Callable[[Tensor, Tensor], Sums]:
    """Launch a packing kernel. Returns a function that adds its measurements to a sweep's results.

    That function waits for this kernel alone, so queue the sweep first and the GPU never idles.
    """
    data, queries = problem.data, problem.queries
    (n, d), m, programs = data.shape, queries.shape[0], max(padded) // ROWS
    radius = data.new_empty(m, dtype=torch.float32)
    extents = mailbox(data.get_device(), programs + 1)
    about_queries |= problem.purpose.use == "pull"  # whose queries were the forward sum's samples
    packer.launch(
        (programs, 1),
        data=data, queries=queries, scale=problem.scale(), radius=radius, extents=extents.tensor,
        n=n, m=m, padded_n=padded[0], padded_m=padded[1],
        D=d, ROWS=ROWS, ABOUT_QUERIES=about_queries, **arguments,
    )  # fmt: skip
    extents.post()

    def with_extent(log_sum: Tensor, value: Tensor) -> Sums:
        radii = extents.collect(programs + 1)
        centre, farthest = float(radii[-1]), float(radii[:-1].max())
        if farthest == math.inf:
            problem.require_finite()
        return Sums(log_sum, value, radius, farthest, centre=centre)

    return with_extent


@triton.jit
def load_points(points, count, rows, axes, D: tl.constexpr):
    """A (rows, axes) tile in float64, zero outside the array, and the mask of what is inside."""
    inside = (rows[:, None] < count) & (axes[None, :] < D)
    tile = tl.load(points + rows[:, None] * D + axes[None, :], inside, other=0)
    return tile.to(tl.float64), inside


@triton.jit
def centre_of(data, queries, n, m, axes, D: tl.constexpr, ABOUT_QUERIES: tl.constexpr):
    """The trimmed mean of a few points. Every program finds it anew, which saves a launch."""
    points, count = queries if ABOUT_QUERIES else data, m if ABOUT_QUERIES else n
    rows = tl.arange(0, _CENTRE_ROWS).to(tl.int64) * count // _CENTRE_ROWS
    probe, _ = load_points(points, count, rows, axes, D)
    deviation = tl.abs(probe - tl.sum(probe, 0)[None, :] / _CENTRE_ROWS)
    kept = deviation <= tl.sum(deviation, 0)[None, :] * (_CENTRE_TRIM / _CENTRE_ROWS)
    return tl.sum(tl.where(kept, probe, 0), 0) / tl.sum(kept.to(tl.int32), 0)


@triton.jit
def standardise(tile, inside, centre, scale, axes, D: tl.constexpr, CLIP: tl.constexpr):
    """(tile - centre) * scale cut off at CLIP, and each row's squared norm before the cut."""
    z = (tile - centre[None, :]) * tl.load(scale + axes, axes < D, other=0)[None, :]
    z = tl.where(inside, z, 0)
    return tl.minimum(tl.maximum(z, -CLIP), CLIP), tl.sum(z * z, 1)


@triton.jit
def halves_of(z):
    """The high and low float16 halves of a float64."""
    hi = z.to(tl.float32).to(tl.float16)
    return hi, (z - hi.to(tl.float64)).to(tl.float32).to(tl.float16)


@triton.jit
def squared_norm(centre, scale, axes, D: tl.constexpr):
    z = centre * tl.load(scale + axes, axes < D, other=0)
    return tl.sum(z * z, 0)


@triton.jit
def report_extent(radius, extents, m, rows, sample_squares, query_squares, centre_square):
    """Store each query's radius, and the program's largest with NaN counted as infinity.

    After all programs' comes the centre's distance from the origin.
    """
    tl.store(extents + tl.num_programs(0), tl.sqrt(centre_square) / _SCALE, tl.program_id(0) == 0)
    query_radius = (tl.sqrt(query_squares) / _SCALE).to(tl.float32)
    tl.store(radius + rows, query_radius, rows < m)
    largest = tl.maximum((tl.sqrt(sample_squares) / _SCALE).to(tl.float32), query_radius)
    either = sample_squares + query_squares
    tl.store(extents + tl.program_id(0), tl.max(tl.where(either == either, largest, float("inf"))))
