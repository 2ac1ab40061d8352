"""The metrics of the shortlist search, each brought to the one form that its screen computes.

A larger score is better. The exact scores, in float64, are

    EUCLIDEAN       -|q - x|^2, from the differences
    COSINE          <q, x> / (|q| |x|)
    INNER_PRODUCT   <q, x>
    MAGNITUDE       the length of the vector of <part, x>, over a query's one or two parts

For the screen, a vector is scaled to length 1 under the cosine. Then a centre is taken off where
that changes no ranking, so that data far from the origin is no harder. What remains is a *length*
times a unit *direction*, and only the direction is rounded. If c is the product of two directions,
and l is the point's length over that of the longest point, every metric ranks a query's points by

    l (c - weight l).

For the distance, that is -|q - x|^2 / 2 = |q| |x| c - |x|^2 / 2 - |q|^2 / 2, less its last term and
over |q| times the longest length. So the query's *weight* is half the longest length over its own.
The same goes for the cosine, and the other two have the weight 0.

A direction's *rounding* is the length of what rounding took from it, which is measured. By
Cauchy-Schwarz, c is off by at most the query's *error*: its own rounding, the points' largest, and
the error of the sum, with the products of those three. So each pair has the bounds
l (c -/+ error - weight l), which scale with the point's own length.

On a GPU, a wide direction is also kept as 8-bit integers, times a *step* of its own. Their product
is exact, and only its upper bound is used. A point's rounding counts as its step times the largest
such ratio among the points, so a point with a long step widens no other's bound.

The lengths and the roundings come from float64, never from the rounded product. An outlier that
sets the longest length or the centre widens the bounds, or the slack, and so only adds to a list.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from flashkernels._pairs.halves import FLOAT64_ROUNDOFF

EUCLIDEAN, COSINE, INNER_PRODUCT, MAGNITUDE = range(4)
NARROW = 32  # the most columns of points that a tree may be made of
# For the 8-bit screen. With fewer columns its bounds outlast its product. With more, its sums and
# its margin would not hold.
COARSE_WIDTHS = range(129, 4097)

# No vector may be longer, and under the cosine none shorter, so that every square is in range.
LONGEST, SHORTEST = 1e100, 1e-100
LEAST_POINT_LENGTH = 1e-150  # a shorter one counts as this long, with a direction shorter than 1
# Added to the error, and relative to the weight, for the float32 arithmetic of the bounds, which
# has under half of these 16 roundoffs. A pair's bounds are then at most
# 2 l (error + 2 MARGIN weight l) apart.
MARGIN = 2.0**-20
COARSE_MARGIN = 2.0**-16  # the same for 8-bit directions, which may be a quarter longer than 1

_FLOAT64_ERROR = 2.0**-40  # of an exact score, relative to its scale
_LARGEST_WEIGHT = 2.0**80  # which leaves float32 room for the gains of both directions
_SAMPLE = 255  # the points whose median is the centre


class OutOfRange(ValueError):
    """A vector is not finite, or its length is past one of the limits."""


class Coefficients(NamedTuple):
    """What turns a query's length L, and what rounding took from its direction, into its *terms*.

        error = error_per_rounding * rounding + error
        weight = weight_times_length / L
        slack = slack_per_length * L + slack_times_length / L + slack

    The slack comes off the floor. It covers float64's own rounding, so that the screen drops no
    point that could tie. A query under `least_length` counts as that long, and so its direction is
    shorter than 1.
    """

    least_length: float
    error_per_rounding: float
    error: float
    weight_times_length: float
    slack_per_length: float
    slack_times_length: float
    slack: float


def centres(points: Tensor, metric: int) -> tuple[Tensor, Tensor]:
    """That of the points and that of the queries, in float64. No outlier moves a median far."""
    origin = points.new_zeros(points.shape[1], dtype=torch.float64)
    if metric == MAGNITUDE:
        return origin, origin
    sample = points[:: len(points) // _SAMPLE + 1].double()
    if metric == COSINE:
        sample = sample / torch.linalg.vector_norm(sample, dim=1, keepdim=True)
    centre = sample.median(0).values
    return centre, origin if metric == INNER_PRODUCT else centre


def coefficients(
    metric: int, longest: float, centre_length: float, rounding: float, sum_error: float
) -> Coefficients:
    """`rounding` is the most that a point's direction lost, and `sum_error` is for unit vectors."""
    of_the_points = rounding + sum_error * (1 + rounding)
    has_weight = metric in (EUCLIDEAN, COSINE)
    # More than float32 can lose of a bound where l or the weight underflows, and more than the
    # weight l^2, under 2^-120, of a point that only counts as the least length.
    underflow = 2.0**-90
    return Coefficients(
        least_length=longest / _LARGEST_WEIGHT if has_weight else LEAST_POINT_LENGTH,
        error_per_rounding=1 + of_the_points,
        error=of_the_points + MARGIN,
        weight_times_length=longest / 2 if has_weight else 0.0,
        slack_per_length=_FLOAT64_ERROR / longest if metric == EUCLIDEAN else 0.0,
        slack_times_length=_FLOAT64_ERROR / longest if metric == COSINE else 0.0,
        slack=underflow + (_FLOAT64_ERROR * centre_length / longest) * (metric == INNER_PRODUCT),
    )


def values_of(scores: Tensor, metric: int, width: int) -> Tensor:
    """What a user is given: the distance, the cosine or the product. The scores are used up.

    A cosine that float64 cannot tell from 1 or -1 becomes that, so a vector's with its copy is 1.
    The sum costs `width` roundoffs, each inverse norm width / 2 + 2, and their products 2 more.
    """
    if metric == EUCLIDEAN:
        return scores.abs_().sqrt_()
    if metric == COSINE:
        return scores.where(scores.abs() < 1 - (2 * width + 6) * FLOAT64_ROUNDOFF, scores.sign())
    return scores
