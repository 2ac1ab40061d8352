"""Gaussian sums in linear time, for up to three dimensions.

Lengths are in bandwidths. The kernel is a convolution of two narrower ones,

    exp(-|q - x|^2 / 2) = (2 / pi)^(d/2) integral exp(-|q - g|^2) exp(-|g - x|^2) dg,

and a grid of nodes g gives the integral. Each sample is spread over the WINDOW^d nodes around it,
and each query gathers from its own. The integrand is centred midway between the two, so its
moments about the query give the offset and the energy as well.

All terms are positive. So the grid's step costs a relative error, and the windows' ends an absolute
one for each unit of weight. A query is kept if its sum is large enough to hide the second.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._pairs.sums.certify import ABSOLUTE, SHARE, SHIFT
from flashkernels._pairs.sums.problem import Problem
from flashkernels._pairs.sums.profiles import Profile

MOST_DIMENSIONS = 3
STEP, WINDOW = 0.6, 18
MOST_NODES = 1 << 24
# Along one axis, a pair's kernel K, K t and K t^2 / 2 at the distance t each err by at most
# ALIASING K + TRUNCATION. A test scans every distance and phase for these.
ALIASING, TRUNCATION = (3e-6, 2.3e-5, 7.5e-5), (1e-13, 6e-13, 4e-12)
# A GPU adds in fixed point, to units of this share of the total weight.
QUANTUM = 2.0**-62

_ARITHMETIC = 8e-6  # the relative error of float32 windows and sums
_REACH = 6.5  # bounds a kept query's mean distance to its samples, given the floors below
_CANCELLATION = 16  # the most by which taking off a query's own term may shrink its sum
_CROWDS = 64  # the queries that are tried as the middle of a crowd

Floats = NDArray[np.float64]


class Grid(NamedTuple):
    """A point's place is (x - centre) * scale + shape // 2. `frame` is those two, on the host."""

    frame: Tensor
    shape: tuple[int, ...]


# For each query, the sum of p = w exp(-|q - g|^2 - |g - x|^2) over nodes and samples, then that of
# p (g - q) or of p |g - q|^2, in steps: (m, 1 + columns). NaN if its window leaves the grid.
Convolve = Callable[[Problem, Grid], Tensor]


def applies(problem: Problem) -> bool:
    is_plain = problem.reduction.kernel == "gaussian" and problem.purpose.use in ("result", "move")
    is_plain = is_plain and problem.reduction.values is None and problem.precision != "float64"
    return is_plain and len(problem.bandwidth) <= MOST_DIMENSIONS and _budget(problem) > 0


def cost(problem: Problem, profile: Profile, nodes: int) -> float:
    (n, d), m = problem.data.shape, problem.queries.shape[0]
    per_point = d * profile.grid_axis + WINDOW**d * profile.grid_term
    return profile.grid + (n + m) * per_point + nodes * profile.grid_node


def placements(problem: Problem, probes: Floats) -> Iterator[tuple[Grid, float]]:
    """Grids of bounded size around the crowds of these queries, with the share that each serves."""
    scale, count = 1 / (STEP * np.array(problem.bandwidth))[:, None], len(probes)
    axes = np.ascontiguousarray(probes.T)  # along which NumPy is many times faster
    while axes.size:
        with np.errstate(over="ignore", invalid="ignore"):
            centre, sides = _largest_crowd(axes, scale)
            is_served: Any = (np.abs(axes - centre) * scale < (sides - WINDOW) / 2).all(0)
        frame = torch.from_numpy(np.concatenate([centre, scale]).reshape(2, -1))
        served = np.count_nonzero(is_served)
        yield Grid(frame, tuple(map(int, sides[:, 0]))), served / count
        axes = axes[:, ~is_served] if served else axes[:, :0]


def _largest_crowd(axes: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """Its middle, and the sides of a grid for it. These have a row for each axis."""
    middle, sides = _around(axes, scale)
    if sides.prod() > MOST_NODES:
        room = float(MOST_NODES)
        for left, axis in zip(range(len(sides), 0, -1), sides[:, 0].argsort(), strict=True):
            sides[axis] = side = math.floor(min(sides[axis, 0], room ** (1 / left)))
            room /= side
        reach, some = sides / 4 / scale, axes[:, : 2 * _CROWDS]
        near = (np.abs(some[:, :_CROWDS, None] - some[:, None]) < reach[..., None]).all(0)
        is_inside = (np.abs(axes - some[:, near.sum(1).argmax(), None]) <= reach).all(0)
        middle, needed = _around(axes[:, is_inside], scale)
        sides = np.minimum(sides, needed)
    return middle, sides


def _around(axes: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """The middle, and sides in nodes. Twice the probes' range holds nearly all of a light tail."""
    low, high = axes.min(1, keepdims=True), axes.max(1, keepdims=True)
    return low / 2 + high / 2, np.floor(2 * (high - low) * scale) + 2 * WINDOW


def run(problem: Problem, grid: Grid, convolve: Convolve) -> tuple[Tensor, Tensor, Tensor]:
    """The log-sums, the means, and which to keep."""
    d, found = len(problem.bandwidth), convolve(problem, grid)
    total, left_out = found[:, 0].double(), problem.reduction.left_out
    mean = found[:, 1:] / total[:, None]
    mean = (
        mean * (2 * STEP**2) - d / 2 if problem.reduction.moment == "energy" else mean * (2 * STEP)
    )
    total = whole = total * (STEP * math.sqrt(2 / math.pi)) ** d
    if left_out is None:
        log_sum = total.log()
        return log_sum, mean, log_sum >= _log_floor(problem)
    # A query is the sample that it leaves out, or else that sample's mirror image.
    apart, log2 = problem.queries.double() - problem.data[left_out], problem.weights.log2
    exponent = (apart * problem.scale()).square().sum(1).neg_()
    total = (whole - (exponent if log2 is None else exponent + log2[left_out]).exp2()).clamp(min=0)
    log_sum = total.log()
    return log_sum, mean, (log_sum >= _log_floor(problem)) & (whole <= _CANCELLATION * total)


def _budget(problem: Problem) -> float:
    """The part of the tolerance that the relative errors leave for the absolute ones."""
    d, moment = len(problem.bandwidth), problem.reduction.moment
    allowed, relative = SHARE * ABSOLUTE, d * ALIASING[0] + _ARITHMETIC
    if moment == "none":
        return allowed - relative * (1 if problem.reduction.left_out is None else _CANCELLATION)
    if moment == "energy":  # relative to 1 + d/2 + u
        return allowed - 3 * relative - d * ALIASING[2]
    if problem.purpose.use == "move":
        allowed = SHIFT / problem.purpose.gain
    return allowed - _REACH * relative - math.sqrt(d) * ALIASING[1]


def _log_floor(problem: Problem) -> float:
    """The log of the least sum that is kept."""
    n, d = problem.data.shape
    # A window sums to under 3 along each axis, and a rounding reaches every node of it.
    value = d * TRUNCATION[0] + n * QUANTUM / 2 * (3 * STEP * math.sqrt(2 / math.pi)) ** d
    lost = value
    if problem.reduction.moment == "offset":
        lost = d * TRUNCATION[1] + (_REACH + 2 * d) * value
    elif problem.reduction.moment == "energy":
        lost = d * TRUNCATION[2] + (1 + 2 * d) * value
    return problem.weights.log_total + math.log(lost / _budget(problem))
