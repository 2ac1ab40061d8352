"""Points and queries as lengths and float16 directions, as `metrics.py` describes them."""

import triton
import triton.language as tl

from flashkernels._pairs.halves.gpu import HALF_GAIN
from flashkernels._pairs.search import metrics
from flashkernels._runtime.launch import kernel

EUCLIDEAN, COSINE = tl.constexpr(metrics.EUCLIDEAN), tl.constexpr(metrics.COSINE)
MAGNITUDE = tl.constexpr(metrics.MAGNITUDE)
_LONGEST, _SHORTEST = tl.constexpr(metrics.LONGEST), tl.constexpr(metrics.SHORTEST)
_LEAST_POINT_LENGTH = tl.constexpr(metrics.LEAST_POINT_LENGTH)
# Where each of the coefficients lies.
_PLACES = {name: tl.constexpr(place) for place, name in enumerate(metrics.Coefficients._fields)}
_LEAST_LENGTH, _WEIGHT_TIMES_LENGTH = _PLACES["least_length"], _PLACES["weight_times_length"]
_ERROR, _ERROR_PER_ROUNDING = _PLACES["error"], _PLACES["error_per_rounding"]
_SLACK, _SLACK_PER_LENGTH = _PLACES["slack"], _PLACES["slack_per_length"]
_SLACK_TIMES_LENGTH = _PLACES["slack_times_length"]


@triton.jit
def _entries(vector, scale, columns, WIDTH: tl.constexpr):
    """These columns of a vector, as it is given and as it is screened, in float64."""
    starts, present, centre = vector
    inside = columns < WIDTH
    given = tl.load(starts + columns, present & inside, 0.0).to(tl.float64)
    return given, given * scale - tl.load(centre + columns, inside, 0.0)


@triton.jit
def _norms(vector, scale, PARTS: tl.constexpr, WIDTH: tl.constexpr, SPAN: tl.constexpr):
    """Of both forms, over all the parts."""
    given_squares = tl.zeros((scale.shape[0], SPAN), tl.float64)
    squares = given_squares
    for part in tl.static_range(PARTS):
        own = (vector[0] + part * WIDTH, vector[1], vector[2])
        for first in range(0, WIDTH, SPAN):
            given, centred = _entries(own, scale, first + tl.arange(0, SPAN)[None, :], WIDTH)
            given_squares += given * given
            squares += centred * centred
    return tl.sqrt(tl.sum(given_squares, 1))[:, None], tl.sqrt(tl.sum(squares, 1))[:, None]


@triton.jit
def _pack(
    vector, directions, least_length,
    METRIC: tl.constexpr, PARTS: tl.constexpr, WIDTH: tl.constexpr, PITCH: tl.constexpr,
    SPAN: tl.constexpr,
):  # fmt: skip
    """Store directions from the (ROWS, 1) pointers `directions` on, with PITCH columns a part.

    Returns the length, which is NaN for a bad vector, the rounding, and the inverse norm.
    """
    present = vector[1]
    scale = tl.full((present.shape[0], 1), 1, tl.float64)
    norm, length = _norms(vector, scale, PARTS, WIDTH, SPAN)
    is_good = norm <= tl.full((), _LONGEST, tl.float64)
    if METRIC == COSINE:
        is_good &= norm >= tl.full((), _SHORTEST, tl.float64)
        scale = 1 / norm
        _, length = _norms(vector, scale, PARTS, WIDTH, SPAN)
    length = tl.maximum(length, least_length)

    gain, lost = HALF_GAIN / length, tl.zeros((present.shape[0], SPAN), tl.float64)
    for part in tl.static_range(PARTS):
        own = (vector[0] + part * WIDTH, present, vector[2])
        for first in range(0, PITCH, SPAN):
            columns = first + tl.arange(0, SPAN)[None, :]
            exact = tl.where(present & is_good, _entries(own, scale, columns, WIDTH)[1] * gain, 0.0)
            rounded = exact.to(tl.float32).to(tl.float16)
            tl.store(directions + part * PITCH + columns, rounded)
            difference = exact - rounded.to(tl.float32).to(tl.float64)
            lost += difference * difference
    rounding = tl.sqrt(tl.sum(lost, 1))[:, None] / HALF_GAIN
    return tl.where(is_good, length, float("nan")), rounding, scale


@kernel(sizes="n tiles")
def pack_points(
    points, centre, directions, lengths, roundings, inverse_norms, n, tiles,
    METRIC: tl.constexpr, WIDTH: tl.constexpr, PITCH: tl.constexpr, LANES: tl.constexpr,
    ROWS: tl.constexpr, SPAN: tl.constexpr,
):  # fmt: skip
    """Fill the fields of `segments.Directions`. `directions` is (tiles, LANES, PITCH)."""
    places = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    rows = places % LANES * tiles + places // LANES
    length, rounding, inverse_norm = _pack(
        (points + rows * WIDTH, rows < n, centre), directions + places * PITCH,
        tl.full((), _LEAST_POINT_LENGTH, tl.float64), METRIC, 1, WIDTH, PITCH, SPAN,
    )  # fmt: skip
    tl.store(lengths + places, tl.where(rows < n, length, 0.0))
    tl.store(roundings + places, rounding)
    tl.store(inverse_norms + rows, inverse_norm, rows < n)


@kernel(sizes="m")
def pack_queries(
    queries, centre, coefficients, directions, terms, inverse_norms, counts, m,
    METRIC: tl.constexpr, PARTS: tl.constexpr, WIDTH: tl.constexpr, PITCH: tl.constexpr,
    SPAN: tl.constexpr,
):  # fmt: skip
    """One query's direction, its error, weight and slack, and a count of 0, or -1 if it is bad."""
    row = tl.program_id(0).to(tl.int64) + tl.zeros((1, 1), tl.int64)
    length, rounding, inverse_norm = _pack(
        (queries + row * (PARTS * WIDTH), row < m, centre), directions + row * (PARTS * PITCH),
        tl.load(coefficients + _LEAST_LENGTH), METRIC, PARTS, WIDTH, PITCH, SPAN,
    )  # fmt: skip
    error = tl.load(coefficients + _ERROR_PER_ROUNDING) * rounding + tl.load(coefficients + _ERROR)
    slack = tl.load(coefficients + _SLACK_PER_LENGTH) * length + tl.load(coefficients + _SLACK)
    tl.store(terms + 3 * row, error)
    tl.store(terms + 3 * row + 1, tl.load(coefficients + _WEIGHT_TIMES_LENGTH) / length)
    tl.store(terms + 3 * row + 2, slack + tl.load(coefficients + _SLACK_TIMES_LENGTH) / length)
    tl.store(inverse_norms + row, inverse_norm)
    tl.store(counts + row, tl.where(length > 0, 0, -1))
