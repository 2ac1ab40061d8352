"""The improved Sheather-Jones rule of Botev, Grotowski and Kroese (2010), in linear time.

The best variance t of a kernel depends on the roughness of the density's second derivative. The
best t for estimating that depends on the third derivative, and so on. The rule closes this chain
at the seventh with t itself, so it assumes no shape for the density. On a grid, the roughness of a
smoothed derivative is a sum over the cosine transform.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct
from scipy.optimize import brentq

_CELLS, _LAST_DERIVATIVE = 1 << 16, 7
# The grid leaves out samples beyond this many times the span of the middle nine tenths.
_REACH = 20
_STEP = 2**0.5  # of the bandwidth, in the search for the first fixed point

Floats = NDArray[np.float64]


def width(asked: str, samples: Floats, w: Floats) -> float:
    """For samples that differ, and positive weights that sum to 1."""
    masses, length = _binned(samples, w)
    squares, k2 = dct(masses)[1:] ** 2 / 2, (np.pi * np.arange(1, _CELLS)) ** 2
    count, spectra = 1 / float(w @ w), {s: squares * k2**s for s in range(2, _LAST_DERIVATIVE + 1)}

    def roughness(s: int, t: float) -> float:
        terms = k2.searchsorted(100 / t)  # the rest are smoothed away
        return max(float(spectra[s][:terms] @ np.exp(-k2[:terms] * t)), 1e-200)

    def excess(h: float) -> float:
        found = roughness(_LAST_DERIVATIVE, h * h)
        for s in range(_LAST_DERIVATIVE - 1, 1, -1):
            factor = (1 + 0.5 ** (s + 0.5)) / 3 * math.prod(range(1, 2 * s, 2))
            found = roughness(
                s, (factor / (count * math.sqrt(math.pi / 2) * found)) ** (2 / (3 + 2 * s))
            )
        return h - math.pow(2 * count * math.sqrt(math.pi) * found, -0.2)

    h = finest = _finest(masses)
    while h < 1 and not excess(h) < 0 <= excess(h * _STEP):
        h *= _STEP
    if h < 1:
        return float(brentq(excess, h, h * _STEP)) * length
    if excess(finest) > 0:  # the data has detail down to its own rounding
        return finest * length
    raise ValueError(
        f"{asked} finds no bandwidth for these samples (n_samples={len(w)}), as happens when they "
        "are few or flat: use 'silverman'"
    )


def _binned(samples: Floats, w: Floats) -> tuple[Floats, float]:
    """Each sample's weight is shared between the two nearest cells. Also the grid's length."""
    first, last = np.quantile(samples, [0.05, 0.95])  # by selection, with no sort
    reach = _REACH * (last - first) or math.inf
    is_near = (samples >= first - reach) & (samples <= last + reach)
    samples, w = samples[is_near], w[is_near]
    low, span = samples.min(), np.ptp(samples)
    places = ((samples - low) / span + 0.5) * (_CELLS / 2)  # with half of the span on either side
    cells, upper = places.astype(np.int64), places % 1
    masses = np.bincount(cells, w * (1 - upper), _CELLS) + np.bincount(cells + 1, w * upper, _CELLS)
    return masses.astype(np.float64), 2 * float(span)


def _finest(masses: Floats) -> float:
    """In lengths of the grid: half of the usual gap between values, or one cell.

    Data that was rounded has a false fixed point below its step, at which each value is a spike.
    """
    filled = np.flatnonzero(masses)
    gaps, weights = filled[2:] - filled[:-2], masses[filled[1:-1]]  # a value fills up to two cells
    usual = np.quantile(gaps, 0.5, weights=weights, method="inverted_cdf") if len(gaps) else 2
    return float(usual) / 2 / _CELLS
