"""The rule by which a cheap arithmetic keeps a query. docs/kde-accuracy.md derives it.

Lengths are in bandwidths. A query's *depth* is -log(sum w exp(-u) / sum w). By Jensen's inequality
it bounds the mean u of the query's terms, and it exceeds the smallest u by `log_range` at most.

A depth or a mean that a sweep has computed carries the very error that is to be bounded. So the
rule takes each at the worst value that the allowed error leaves possible, and keeps the query only
if the bound there is still within what is allowed.

NumPy runs `is_kept` as it stands, and a GPU compiles the same source with Triton's language for
`xp`. So that function and its helpers keep to what both have.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as xp

from flashkernels._pairs.sums.bounds import Rounding
from flashkernels._pairs.sums.problem import Problem
from flashkernels._pairs.sums.shapes import COMPACT, EDGE, TOPHAT_EDGE

# The "float32" contract: the log-density errs by at most ABSOLUTE + RELATIVE * u_min.
ABSOLUTE, RELATIVE = 1e-3, 1e-5
# The share of it that one pass may use. The rest is for the debiasing that came before.
SHARE = 0.6
# The error in u at which a moved sample, wrong by half of this, uses up the contract of some query.
SHIFT = 2e-4
# The relative error of exp2 and of float32 sums, which run over at most 256 tiles.
SUMMATION = 4e-5
# A backward sum's weight is about exp(depth), and cancels its term. Float32 loses that from here.
DEEPEST_GRADIENT = 2000.0
# A compact kernel's edge is misplaced by at most this share of the bandwidth.
EDGE_SHIFT = 1e-5

# The share of a sum that may be skipped, by precision.
_SKIPPED, _SKIPPED_IN_FLOAT64 = 1e-5, 1e-11
_DEBIASING_BIAS = 11  # the most that a sweep adds to -u before it rounds that, when debiasing
_INFINITY = math.inf

Rule = Literal["edge", "exponential", "backward", "own term", "gradient", "offset", "density"]


class Limits(NamedTuple):
    """All the numbers that the rule needs. A `Rounding`'s come first."""

    position: float
    relative: float
    clip: float
    product: float
    sample_norm: float
    query_norm: float
    grain: float
    nearest: float
    weighing: float
    skipped: float  # the share of a sum that the schedule leaves out
    log_total: float
    log_range: float
    unit: float
    margin: float  # what a compact kernel leaves out at its edge
    gain: float  # by which an error grows on its way into a move or out of a backward sum, or 0
    leverage: float  # the same into a second moment, for each bandwidth from the centre


def skipped_share(problem: Problem) -> float:
    """Of a query's sum: the most that a schedule may leave out."""
    is_exact = problem.precision == "float64"
    return (_SKIPPED_IN_FLOAT64 if is_exact else _SKIPPED) / problem.purpose.gain


def leverage(problem: Problem) -> float:
    """A second moment multiplies each gradient by its point's radius, and is at least d in size."""
    return 1 / (2 * math.sqrt(len(problem.bandwidth)))


def rule_for(problem: Problem) -> Rule:
    reduction, use = problem.reduction, problem.purpose.use
    if reduction.kernel != "gaussian":
        return "edge" if reduction.kernel in COMPACT else "exponential"
    if use in ("backward", "gradient", "second moment"):
        return "backward" if use == "backward" else "gradient"
    if reduction.includes_own_term:
        return "own term"
    return "offset" if reduction.moment == "offset" else "density"


def limits_for(problem: Problem, rounding: Rounding, skipped: float) -> Limits:
    (use, gain), (_, log_total, log_range) = problem.purpose, problem.weights
    margin = TOPHAT_EDGE / 2 if problem.reduction.kernel == "tophat" else EDGE
    gain = max(gain * leverage(problem), 1) if use == "backward" else gain * (use == "move")
    lever = leverage(problem) * (use == "second moment")
    return Limits(*rounding, skipped, log_total, log_range, problem.unit, margin, gain, lever)


def is_kept(
    c: Any, radius: Any, log_sum: Any, offset: Any, farthest: Any, spread: Any, RULE: Any
) -> Any:
    """For each query, whether its sums meet the contract. NaN never does.

    `c` is the `Limits`, and `offset` the length of the mean one. The others are distances from the
    centre: the query's, a bound on every point's, and the root mean square of the samples' under
    their computed shares. The last two are infinite if they were not measured.
    """
    computed = xp.maximum(c.log_total - log_sum, 0.0)
    least_u = xp.maximum(computed - c.log_range, 0.0)
    allowed = SHARE * (ABSOLUTE + RELATIVE * least_u)
    depth, moved = computed + allowed, c.position * radius + c.grain
    if RULE == "edge":  # the error in r at r = 1
        kept = error_in_u(c, radius, 1.0, radius + 1) + c.margin <= EDGE_SHIFT
        kept &= radius + 1 <= c.clip
    elif RULE == "exponential":
        kept = _holds_for_exponential(c, radius * c.unit, moved * c.unit, least_u, allowed, depth)
    elif RULE == "backward":
        kept = _holds_at_any_depth(c, radius, moved, farthest)
    else:
        # Beyond this lies under e^-25 of the sum. Clipped samples seem nearer than they are.
        beyond = xp.minimum(radius + xp.sqrt(2 * depth + 50), farthest)
        kept = (beyond <= c.clip) & (depth < _INFINITY)
        if RULE == "own term":
            # A sample with next to no neighbours barely moves, however wrong their terms are. Its
            # own term can still displace it.
            error = _error_in_a_move(c, radius)
            kept &= error * xp.minimum(8 * (xp.abs(log_sum) + error), 1.0) <= SHIFT
            kept &= (moved + c.weighing * radius <= SHIFT) & (offset < _INFINITY)
        else:
            reach = xp.sqrt(2 * depth)
            if RULE == "gradient":  # whose terms err by the displacement, however short they are
                reach = xp.maximum(reach, 1.0)
                kept &= depth <= DEEPEST_GRADIENT
            # A true share is at most e^(2 worst) times the computed one, and e^x < 1 + 2 x here.
            worst = error_in_u(c, radius, radius + beyond, beyond)
            spread = xp.where(worst < 0.5, (spread + 1e-5 * beyond) * (1 + 2 * worst), _INFINITY)
            extent = xp.minimum(xp.minimum(radius + reach, farthest), spread)
            error = error_in_u(c, radius, reach, extent) + (c.skipped + SUMMATION)
            kept &= error * xp.maximum(c.leverage * radius, 1.0) <= allowed
            if RULE == "offset":
                moved += c.weighing * extent
                kept &= _holds_for_offset(offset, error, moved, allowed, depth)
                kept &= c.gain * xp.maximum(_error_in_a_move(c, radius), moved) <= SHIFT
    return kept & (log_sum < _INFINITY)


def keeps_every_density(c: Limits, farthest: float, least_log_sum: float) -> bool:
    """True only if the rule "density" would keep every row. It takes the worst of each figure."""
    computed = max(c.log_total - least_log_sum, 0.0)
    depth = computed + SHARE * (ABSOLUTE + RELATIVE * computed)
    error = error_in_u(c, farthest, math.sqrt(2 * depth), farthest) + c.skipped + SUMMATION
    return farthest <= c.clip and bool(error <= SHARE * ABSOLUTE)


def error_in_u(c: Any, radius: Any, distance: Any, extent: Any) -> Any:
    """For a query and a sample this `distance` apart, at `radius` and `extent` from the centre.

    Rounding moves one from the other by a *displacement*. That changes u = r^2 / 2 by its own
    square too, which is all that shows where rounding merges two points.
    """
    moved = c.position * radius + c.grain
    of_the_points = moved * (distance + moved / 2) + c.relative / 2 * distance * distance
    of_the_norms = (c.query_norm * radius * radius + c.sample_norm * extent * extent) / 2
    return of_the_points + of_the_norms + c.product * radius * extent


def _holds_for_offset(offset: Any, error: Any, moved: Any, allowed: Any, depth: Any) -> Any:
    """Wrong shares move the mean by their error times the scatter of the samples around it."""
    # The tolerance grows with the true mean's length, which may be this much under the computed.
    allowed = allowed * (1 + offset) / (1 + allowed)
    shortest = xp.maximum(offset - allowed, 0.0)
    scatter = xp.sqrt(xp.maximum(2 * depth - shortest * shortest, 0.0) + 1)
    return (offset < _INFINITY) & (error * scatter + moved <= allowed)


def _holds_at_any_depth(c: Any, radius: Any, moved: Any, farthest: Any) -> Any:
    """A backward sum's terms belong to the forward sums of other points, at any of their depths.

    The worst depth is eliminated by: moved r <= moved^2 / (2 slope) + slope u.
    """
    extent = xp.minimum(radius + xp.sqrt(c.log_range * 2 + 2 * DEEPEST_GRADIENT + 50), farthest)
    slope = xp.maximum(SHARE * RELATIVE / c.gain - c.relative, 0.0)
    room = SHARE * (ABSOLUTE - RELATIVE * c.log_range) / c.gain - SUMMATION - c.skipped
    room -= error_in_u(c, radius, 0.0, extent) + c.weighing * extent
    return (extent <= c.clip) & (2 * slope * room > moved * moved)


def _holds_for_exponential(
    c: Any, radius: Any, moved: Any, least_u: Any, allowed: Any, depth: Any
) -> Any:
    """Here a term is exp(-r), the depth bounds the mean r, and r errs by u's error over r."""
    nearest = xp.maximum(xp.maximum(least_u, c.nearest) - allowed, 1e-30)
    products = c.product + (c.sample_norm + c.query_norm) / 2
    error = moved + c.relative * depth + c.skipped + SUMMATION
    error += products * (radius * radius / nearest + 2 * radius + depth)
    return (error <= allowed) & (radius + depth + 25 <= c.clip * c.unit)


def _error_in_a_move(c: Any, radius: Any) -> Any:
    """The error in u between a sample and the neighbours that move it.

    This is an estimate: it takes the neighbours to be as far from the centre as the sample is.
    """
    depth = c.log_range + 1
    of_the_bias = c.relative * xp.maximum(_DEBIASING_BIAS - depth, 0.0)
    return error_in_u(c, radius, xp.sqrt(2 * depth), radius) + (of_the_bias + c.skipped)
