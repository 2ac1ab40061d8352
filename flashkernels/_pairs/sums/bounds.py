"""Which rows a float32 tier may keep. docs/kde-accuracy.md derives these rules.

Lengths are in bandwidths. A query's *depth* is -log(sum w exp(-u) / sum w). By Jensen's inequality
it bounds the mean u of the query's terms, and it exceeds the smallest u by `log_range` at most.

A depth or a mean that a tier has computed carries the very error that is to be bounded. So a rule
takes each at the worst value that the allowed error leaves possible, and keeps the row only if the
bound there is still within what is allowed.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor

from flashkernels._pairs.sums.problem import Precision, Problem, Sums
from flashkernels._pairs.sums.shapes import COMPACT, EDGE, POINTED, SCALE, TOPHAT_EDGE
from flashkernels._pairs.tensor_cores import TensorCores

Number = TypeVar("Number", float, Tensor)

# The "float32" contract: the log-density errs by at most ABSOLUTE + RELATIVE * u_min.
ABSOLUTE, RELATIVE = 1e-3, 1e-5
# The share of it that one pass may use. The rest is for the debiasing that came before.
SHARE = 0.6
# The error in u at which a moved sample, wrong by half of this, uses up the contract of some query.
SHIFT = 2e-4
# The relative error of exp2 and of float32 sums, which run over at most 512 tiles.
SUMMATION = 4e-5
# The share of a sum that may be skipped, by precision.
_SKIPPED, _SKIPPED_IN_FLOAT64 = 1e-5, 1e-11
# A pull's weight is about exp(depth), and cancels its term. Float32 loses that from this depth on.
DEEPEST_PULL = 2000
# A compact kernel's edge is misplaced by at most this share of the bandwidth.
EDGE_SHIFT = 1e-5

# Direct differences add their squares in groups of this many axes, and then add the groups.
AXIS_GROUP = 32
# The tensor cores take this many axes, with their squared norms, in one product.
AXIS_CHUNK = 16
WIDE_CHUNK = 32  # the same where the norms are taken off at the end
# Packed coordinates are cut off here, so that squared norms fit float32 and float16.
DIFFERENCE_CLIP, PRODUCT_CLIP = 1e15, 60.0
# The tensor cores take no root of a distance under this.
PRODUCT_NEAREST = 0.25

_HALF_SPACING = 2.0**-24  # between subnormal float16 numbers
# When debiasing, the tensor cores add up to this much to -u, and round it at that size.
_DEBIASING_BIAS = 11


@dataclass(frozen=True)
class Rounding:
    """What a tier's arithmetic can lose of a pair's u: see `error`.

    Coordinates are cut off at `clip`. Under a pointed kernel, a query with a sample nearer than
    `nearest` gets NaN.
    """

    product: float
    position: float
    relative: float
    clip: float
    nearest: float = 0.0
    # Subnormal numbers have a fixed spacing. These are its cost in the points, and in their norms.
    grain: float = 0.0
    floor: float = 0.0
    skipped: float = 0.0  # the share of a sum that the schedule leaves out

    def displacement(self, radius: Number) -> Number:
        """How far rounding can move one point from another, this far from the centre."""
        return self.position * radius + self.grain

    def error(self, radius: Number, distance: Any, squares: Any) -> Number:
        """In u = r^2 / 2, for a query at this `radius` from the centre and `distance` r.

        `squares` is the mean of the two points' squared distances from the centre. A displacement
        changes u by its own square too, which is all that shows where rounding merges two points.
        """
        moved = self.displacement(radius)
        of_the_points = moved * (distance + moved / 2)
        of_the_sum = self.product * squares + self.relative / 2 * distance * distance
        return of_the_points + of_the_sum + self.floor


def difference_rounding(d: int) -> Rounding:
    """Float32 differences: each coordinate is rounded once, and the squares are all positive."""
    steps = min(d, AXIS_GROUP) + math.ceil(d / AXIS_GROUP) + 6
    return Rounding(0.0, 2**-23, steps * 2**-24, DIFFERENCE_CLIP / SCALE)


def product_rounding(d: int, cores: TensorCores) -> Rounding:
    """Split float16 products, whose partial sums the tensor cores truncate."""
    chunks = math.ceil(d / AXIS_CHUNK)
    low_halves, high_halves, norms = 2**-22, cores.step_error, 4 * cores.term_error
    return Rounding(
        product=low_halves + high_halves + norms,
        position=2**-22,
        relative=(chunks + 8) * 2**-24,
        clip=PRODUCT_CLIP / SCALE,
        nearest=PRODUCT_NEAREST,
        grain=_HALF_SPACING * math.sqrt(d) / SCALE,
        floor=_HALF_SPACING * chunks * 0.7,  # a little over log 2, which turns an exponent into u
    )


def wide_product_rounding(d: int, cores: TensorCores) -> Rounding:
    """The high halves take two instructions, and each chunk is added at the size of the norms.

    So are the norms themselves, after a roundoff each.
    """
    sums = 2 * cores.step_error + (math.ceil(d / WIDE_CHUNK) + 2) * 2**-24
    return replace(product_rounding(d, cores), product=2**-22 + sums, relative=8 * 2**-24)


def uncentred_rounding(d: int) -> Rounding:
    """Differences of float32 points as they are. A scale's rounding and its product count twice."""
    plain = difference_rounding(d)
    return replace(plain, position=0.0, relative=plain.relative + 4 * 2**-24)


def moved_in_float32(rounding: Rounding) -> Rounding:
    """The same where a sample is two float32s, and takes one more rounding to the centre.

    Samples are cut off about another point, from which a query may be half of the cut-off away.
    """
    return replace(
        rounding,
        position=rounding.position + 2**-24,
        relative=rounding.relative + 2**-22,
        clip=min(rounding.clip, DIFFERENCE_CLIP / SCALE / 2),
    )


def local_product_rounding(d: int, cores: TensorCores) -> Rounding:
    """Products of up to 16 axes, whose points are float32s and whose norms are summed in float32.

    A norm has a roundoff for its squares, and three for each of its two sums of four. Taking it off
    the product costs one more.
    """
    plain, roundoff = product_rounding(d, cores), 2**-24
    return moved_in_float32(
        replace(
            plain,
            product=2**-22 + cores.step_error + 8 * roundoff,
            position=plain.position + 2 * roundoff,
            relative=plain.relative + 6 * roundoff,
        )
    )


def skipped_share(problem: Problem, precision: Precision) -> float:
    """Of a query's sum: the most that a schedule may leave out."""
    return (_SKIPPED_IN_FLOAT64 if precision == "float64" else _SKIPPED) / problem.purpose.gain


def reads_the_mean(problem: Problem) -> bool:
    """Whether `trusted` needs the mean offset as the sums' value, and so an unfinished problem."""
    reduction, is_direct = problem.reduction, problem.purpose.use in ("result", "move")
    return reduction.moment == "offset" and is_direct and not reduction.includes_own_term


def all_trusted(rounding: Rounding, problem: Problem, farthest: float) -> bool:
    """Whether the extent of the input alone vouches for every row, with no look at the sums."""
    kernel = problem.reduction.kernel
    if farthest > rounding.clip:
        return False
    if problem.reduction.includes_own_term:
        return _shift_error(rounding, problem, farthest) <= SHIFT
    if kernel in POINTED and rounding.nearest:
        return False
    if kernel in COMPACT:
        return _edge_error(rounding, problem, farthest) <= EDGE_SHIFT
    if kernel == "exponential":
        error = rounding.displacement(farthest) * problem.unit + SUMMATION
        return error <= SHARE * (ABSOLUTE - RELATIVE * problem.weights.log_range) and (
            rounding.relative <= SHARE * RELATIVE
        )
    if reads_the_mean(problem):
        return False
    if (
        _is_pulled_back(problem)
        and problem.weights.log_range + 2 * farthest * farthest > DEEPEST_PULL
    ):
        return False
    share = SHARE / max(leverage(problem, farthest), 1)
    return _holds_at_any_depth(rounding, problem, farthest, farthest * farthest, share)


def trusted(rounding: Rounding, problem: Problem, sums: Sums) -> Tensor:
    """For each query, whether its sums meet the contract. NaN never does."""
    assert sums.radius is not None
    offset = sums.value.norm(dim=1) if reads_the_mean(problem) else None
    farthest = math.inf if math.isnan(sums.farthest) else sums.farthest
    return _trusted(rounding, problem, sums.radius.double(), sums.log_sum, offset, farthest)


def likely_trusted(
    rounding: Rounding, problem: Problem, radius: Tensor, least: Tensor, farthest: float = math.inf
) -> Tensor:
    """A guess at the same before the sweep, from lower bounds on the log-sums."""
    if problem.reduction.kernel in POINTED and rounding.nearest:
        return torch.zeros_like(radius, dtype=torch.bool)
    has_neighbours = len(problem.bandwidth) <= AXIS_CHUNK  # as most samples do, in few dimensions
    log_sum = least + has_neighbours
    nearest = (problem.weights.log_total - log_sum - problem.weights.log_range).clamp(min=0)
    offset = (2 * nearest).sqrt() if reads_the_mean(problem) else None
    return _trusted(rounding, problem, radius, log_sum, offset, farthest)


def _trusted(
    rounding: Rounding,
    problem: Problem,
    radius: Tensor,
    log_sum: Tensor,
    offset: Tensor | None,
    farthest: float,
) -> Tensor:
    """`offset` is the length of the mean one, and `farthest` bounds every point's radius."""
    if problem.reduction.kernel in COMPACT:
        return (_edge_error(rounding, problem, radius) <= EDGE_SHIFT) & ~log_sum.isnan()
    if problem.purpose.use == "pull":
        return _trusted_pull(rounding, problem, radius, farthest)
    computed = (problem.weights.log_total - log_sum).clamp(min=0)
    least_u = (computed - problem.weights.log_range).clamp(min=0)
    allowed = SHARE * (ABSOLUTE + RELATIVE * least_u)
    depth = computed + allowed
    if problem.reduction.kernel == "exponential":
        nearest = least_u.clamp(min=rounding.nearest) - allowed
        return _exponential_error(rounding, problem, radius, depth, nearest) <= allowed
    # Clipped samples seem nearer than they are, so they must still be too far away to count.
    unclipped = (radius + (2 * depth + 50).sqrt()).clamp(max=farthest) <= rounding.clip

    if problem.reduction.includes_own_term:
        error = _shift_error(rounding, problem, radius)
        # A sample with next to no neighbours barely moves, however wrong their terms are. Its own
        # term can still displace it, where a tier rounds a query and a sample differently.
        neighbours = log_sum.abs() + error
        error = (error * (8 * neighbours).clamp(max=1)).maximum(rounding.displacement(radius))
        return unclipped & (error <= SHIFT)

    # A gradient's terms are offsets, which err by the displacement however short they are.
    reach = (2 * depth).sqrt().clamp(min=_is_pulled_back(problem))
    squares = (radius * (radius + reach) + depth).minimum(
        (radius * radius + farthest * farthest) / 2
    )
    error = rounding.error(radius, reach, squares) + (rounding.skipped + SUMMATION)
    if problem.purpose.use == "second moment":
        error *= leverage(problem, radius).clamp(min=1)
    good = unclipped & (depth <= DEEPEST_PULL if _is_pulled_back(problem) else depth.isfinite())
    good &= error <= allowed
    if offset is None:
        return good

    # The tolerance grows with the true mean's length, which may be this much under the computed.
    allowed = allowed * (1 + offset) / (1 + allowed)
    shortest = (offset - allowed).clamp(min=0)
    # Wrong shares move the mean by their error times the spread of the samples around it.
    spread = ((2 * depth - shortest.square()).clamp(min=0) + 1).sqrt()
    good &= offset.isfinite() & (error * spread + rounding.displacement(radius) <= allowed)
    if problem.purpose.use != "move":
        return good
    return good & (problem.purpose.gain * _shift_error(rounding, problem, radius) <= SHIFT)


def _is_pulled_back(problem: Problem) -> bool:
    return problem.purpose.use in ("gradient", "second moment")


def _trusted_pull(rounding: Rounding, problem: Problem, radius: Tensor, farthest: float) -> Tensor:
    """A pull's terms belong to the forward sums of other points, at any depth that those have."""
    if rounding.product and farthest > rounding.clip:
        return torch.zeros_like(radius, dtype=torch.bool)
    squares = (radius * radius + farthest * farthest) / 2 if rounding.product else 0
    return _holds_at_any_depth(rounding, problem, radius, squares, SHARE)


def _holds_at_any_depth(
    rounding: Rounding, problem: Problem, radius: Number, squares: Any, share: float
) -> Any:
    """The worst depth is eliminated by: moved r <= moved^2 / (2 slope) + slope u."""
    slope, moved = share * RELATIVE - rounding.relative, rounding.displacement(radius)
    room = share * (ABSOLUTE - RELATIVE * problem.weights.log_range) - SUMMATION - rounding.skipped
    return (slope > 0) & (2 * slope * (room - rounding.error(radius, 0, squares)) >= moved * moved)


def _exponential_error(
    rounding: Rounding, problem: Problem, radius: Tensor, depth: Tensor, nearest: Tensor
) -> Tensor:
    """Here a term is exp(-r), the depth bounds the mean r, and r errs by u's error over r.

    No sample is nearer than `nearest`. The error is NaN if a clipped sample could count.
    """
    moved, radius = rounding.displacement(radius) * problem.unit, radius * problem.unit
    error = moved + rounding.relative * depth + rounding.skipped + SUMMATION
    if rounding.product:
        fixed = rounding.product * radius * radius + rounding.floor * problem.unit**2
        error += fixed / nearest + rounding.product * (radius + depth / 2)
    is_unclipped = radius + depth + 25 <= rounding.clip * problem.unit
    return error.where(is_unclipped, math.nan)


def _edge_error(rounding: Rounding, problem: Problem, radius: Number) -> Number:
    """The error in r at r = 1, and the margin that is left there."""
    margin = TOPHAT_EDGE / 2 if problem.reduction.kernel == "tophat" else EDGE
    return rounding.error(radius, 1, radius * (radius + 1) + 0.5) + margin


def leverage(problem: Problem, radius: Number) -> Number:
    """A second moment multiplies each gradient by its point's radius, and is at least d in size."""
    return (
        radius * (problem.purpose.use == "second moment") / (2 * math.sqrt(len(problem.bandwidth)))
    )


def _shift_error(rounding: Rounding, problem: Problem, radius: Number) -> Number:
    """The error in u between a sample and the neighbours that move it.

    This is an estimate: it takes the neighbours to be as far from the centre as the sample is.
    """
    depth = problem.weights.log_range + 1
    of_the_bias = rounding.relative * max(_DEBIASING_BIAS - depth, 0)
    error = rounding.error(radius, math.sqrt(2 * depth), radius * radius)
    return error + (of_the_bias + rounding.skipped)
