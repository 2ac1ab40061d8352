"""Points and queries as lengths and rounded directions, as `metrics.py` describes them."""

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
# Where each of a query's terms lies, and their number. The last three are for the 8-bit screen.
ERROR, WEIGHT, SLACK, FLOOR, COARSE_ERROR, STEP, STEPS_LOST, TERMS = map(tl.constexpr, range(8))
_COARSE_MARGIN, _LEAST_STEP = tl.constexpr(metrics.COARSE_MARGIN), tl.constexpr(2.0**-30)


@triton.jit
def is_in_range(norm, METRIC: tl.constexpr):
    is_good = norm <= tl.full((), _LONGEST, tl.float64)
    if METRIC == COSINE:
        is_good &= norm >= tl.full((), _SHORTEST, tl.float64)
    return is_good


@triton.jit
def _entries(vector, scale, columns, WIDTH: tl.constexpr):
    """These columns of a vector, as it is given and as it is screened, in float64."""
    starts, present, centre = vector
    inside = columns < WIDTH
    given = tl.load(starts + columns, present & inside, 0.0).to(tl.float64)
    return given, given * scale - tl.load(centre + columns, inside, 0.0)


@triton.jit
def _norms(vector, scale, PARTS: tl.constexpr, WIDTH: tl.constexpr, SPAN: tl.constexpr):
    """Of both forms, over all the parts, and the size of the largest entry of the second."""
    given_squares = tl.zeros((scale.shape[0], SPAN), tl.float64)
    squares, largest = given_squares, given_squares
    for part in tl.static_range(PARTS):
        own = (vector[0] + part * WIDTH, vector[1], vector[2])
        for first in range(0, WIDTH, SPAN):
            given, centred = _entries(own, scale, first + tl.arange(0, SPAN)[None, :], WIDTH)
            given_squares += given * given
            squares += centred * centred
            largest = tl.maximum(largest, tl.abs(centred))
    return _root_of_sum(given_squares), _root_of_sum(squares), tl.max(largest, 1)[:, None]


@triton.jit
def _root_of_sum(squares):
    return tl.sqrt(tl.sum(squares, 1))[:, None]


@triton.jit
def _pack(
    vector, directions, coarse, places, least_length,
    METRIC: tl.constexpr, PARTS: tl.constexpr, WIDTH: tl.constexpr, PITCH: tl.constexpr,
    SPAN: tl.constexpr,
):  # fmt: skip
    """Store directions at these places, (ROWS, 1), and 8-bit ones too unless `coarse` is None.

    Returns the length, which is NaN for a bad vector, the inverse norm, the rounding, and the 8-bit
    direction's step and rounding.
    """
    present = vector[1]
    scale = tl.full((present.shape[0], 1), 1, tl.float64)
    norm, length, largest = _norms(vector, scale, PARTS, WIDTH, SPAN)
    is_good = is_in_range(norm, METRIC)
    if METRIC == COSINE:
        scale = 1 / norm
        _, length, largest = _norms(vector, scale, PARTS, WIDTH, SPAN)
    length, is_packed = tl.maximum(length, least_length), present & is_good
    step = tl.maximum(tl.where(is_packed, largest / (127 * length), 0.0), _LEAST_STEP).to(
        tl.float32
    )

    gain, lost = HALF_GAIN / length, tl.zeros((present.shape[0], SPAN), tl.float64)
    gained_step, coarse_lost = step.to(tl.float64) * HALF_GAIN, lost
    for part in tl.static_range(PARTS):
        own = (vector[0] + part * WIDTH, present, vector[2])
        for first in range(0, PITCH, SPAN):
            columns = first + tl.arange(0, SPAN)[None, :]
            at = (places * PARTS + part) * PITCH + columns
            exact = tl.where(is_packed, _entries(own, scale, columns, WIDTH)[1] * gain, 0.0)
            rounded = exact.to(tl.float32).to(tl.float16)
            tl.store(directions + at, rounded)
            difference = exact - rounded.to(tl.float32).to(tl.float64)
            lost += difference * difference
            if coarse is not None:
                whole = tl.floor(exact.to(tl.float32) * (1 / (step * HALF_GAIN)) + 0.5)
                tl.store(coarse + at, whole.to(tl.int8))
                difference = exact - whole.to(tl.float64) * gained_step
                coarse_lost += difference * difference
    rounding, coarse_rounding = _root_of_sum(lost), _root_of_sum(coarse_lost)
    length = tl.where(is_good, length, float("nan"))
    return length, scale, rounding / HALF_GAIN, step, coarse_rounding / HALF_GAIN


@kernel(sizes="n tiles")
def pack_points(
    points, centre, directions, lengths, roundings, inverse_norms, coarse, steps, steps_lost,
    n, tiles,
    METRIC: tl.constexpr, WIDTH: tl.constexpr, PITCH: tl.constexpr, LANES: tl.constexpr,
    ROWS: tl.constexpr, SPAN: tl.constexpr,
):  # fmt: skip
    """Fill the fields of `segments.Directions`. All directions are (tiles, LANES, PITCH)."""
    places = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    rows = places % LANES * tiles + places // LANES
    length, inverse_norm, rounding, step, coarse_rounding = _pack(
        (points + rows * WIDTH, rows < n, centre), directions, coarse, places,
        tl.full((), _LEAST_POINT_LENGTH, tl.float64), METRIC, 1, WIDTH, PITCH, SPAN,
    )  # fmt: skip
    tl.store(lengths + places, tl.where(rows < n, length, 0.0))
    tl.store(roundings + places, rounding)
    tl.store(inverse_norms + rows, inverse_norm, rows < n)
    if coarse is not None:
        tl.store(steps + places, step)
        tl.store(steps_lost + places, coarse_rounding / step)


@kernel(sizes="m")
def pack_queries(
    queries, centre, coefficients, steps_lost, directions, coarse, terms, inverse_norms, counts, m,
    METRIC: tl.constexpr, PARTS: tl.constexpr, WIDTH: tl.constexpr, PITCH: tl.constexpr,
    SPAN: tl.constexpr,
):  # fmt: skip
    """One query's directions, its terms, and a count of 0, or -1 if it is bad."""
    row = tl.program_id(0).to(tl.int64) + tl.zeros((1, 1), tl.int64)
    length, inverse_norm, rounding, step, coarse_rounding = _pack(
        (queries + row * (PARTS * WIDTH), row < m, centre), directions, coarse, row,
        tl.load(coefficients + _LEAST_LENGTH), METRIC, PARTS, WIDTH, PITCH, SPAN,
    )  # fmt: skip
    error = tl.load(coefficients + _ERROR_PER_ROUNDING) * rounding + tl.load(coefficients + _ERROR)
    slack = tl.load(coefficients + _SLACK_PER_LENGTH) * length + tl.load(coefficients + _SLACK)
    terms += TERMS * row
    tl.store(terms + ERROR, error)
    tl.store(terms + WEIGHT, tl.load(coefficients + _WEIGHT_TIMES_LENGTH) / length)
    tl.store(terms + SLACK, slack + tl.load(coefficients + _SLACK_TIMES_LENGTH) / length)
    if coarse is not None:
        longest = 1 + tl.load(steps_lost) / 126  # of the points' directions: no step is longer
        tl.store(terms + COARSE_ERROR, longest * coarse_rounding + _COARSE_MARGIN)
        tl.store(terms + STEP, step)
        tl.store(terms + STEPS_LOST, tl.load(steps_lost))
    tl.store(inverse_norms + row, inverse_norm)
    tl.store(counts + row, tl.where(length > 0, 0, -1))
