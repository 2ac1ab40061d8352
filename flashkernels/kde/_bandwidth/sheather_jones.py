"""The improved Sheather-Jones rule of Botev, Grotowski and Kroese (2010), in linear time.

The best variance t of a kernel depends on the roughness of the density's second derivative. The
best t for estimating that depends on the third derivative, and so on. The rule closes this chain
at the seventh with t itself, so it assumes no shape for the density. On a grid, the roughness of a
smoothed derivative is a sum over the cosine transform.
"""

import math
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dct
from scipy.optimize import brentq

from flashkernels.kde._bandwidth import ties

_CELLS, _LAST_DERIVATIVE = 1 << 16, 7
# The grid leaves out samples beyond this many times the span of the middle nine tenths.
_REACH = 20
_LONGEST_GAP = 128  # in cells
_FEWEST = 100  # on a lattice, thinning leaves n no lower, or a rare event would have no answer
_STEP = 2**0.5  # of the bandwidth, in the search for the first fixed point
# Where each band of frequencies starts. Those within 0.2% are smoothed alike, to second order.
_BANDS = np.unique(np.geomspace(1, _CELLS - 1, 5600).astype(np.int64)) - 1


def width(asked: str, sample: ties.Sample) -> float:
    """For samples that differ, on one axis.

    The rule would take each value of a lattice for a spike, so the search starts at half a step.
    """
    levels, steps, _ = ties.distinct(sample)
    unit = 256 if levels.data.abs().max() > 1 else 1  # in which no length below overflows
    samples, w = levels.data[:, 0].double().cpu().numpy() / unit, levels.w.cpu().numpy()
    step = steps[0] / unit if steps else 0.0
    count = max(levels.size, min(sample.size, _FEWEST)) if steps else levels.size
    first, last = np.quantile(samples, [0.05, 0.95])  # by selection, with no sort
    reach = _REACH * (last - first) or math.inf
    is_near = (samples >= first - reach) & (samples <= last + reach)
    samples, w = samples[is_near] - samples[is_near].min(), w[is_near]
    while True:
        length = 2 * float(samples.max())  # with half of the span on either side
        places = (samples / length + 0.25) * _CELLS
        cells = places.astype(np.int64)
        upper = w * (places - cells)
        masses = np.bincount(cells, w - upper, _CELLS) + np.bincount(cells + 1, upper, _CELLS)
        h = _fixed_point(masses, count, max(step / 2 / length, 1 / _CELLS))
        if h is None:
            raise ValueError(
                f"{asked} finds no bandwidth for these samples (n_samples={len(sample.w)}), "
                "as happens when they are few or flat: use 'silverman'"
            )
        if h * _CELLS > 4:
            return h * length * unit
        # The grid is too coarse, so close up its long gaps, across which no kernel reaches.
        filled = np.flatnonzero(masses)
        closed = np.zeros(_CELLS)
        closed[filled[1:]] = np.maximum(np.diff(filled) - _LONGEST_GAP, 0)
        if closed.sum() < _CELLS / 4:
            return h * length * unit
        samples = samples - closed.cumsum()[cells] * (length / _CELLS)


def _fixed_point(masses: NDArray[Any], count: float, finest: float) -> float | None:
    """The narrowest from `finest` up, in lengths of the grid."""
    squares, k2 = dct(masses)[1:] ** 2 / 2, (np.pi * np.arange(1, _CELLS)) ** 2
    powers = accumulate([k2] * (_LAST_DERIVATIVE + 1), np.multiply, initial=squares + 1e-250)
    spectra = np.stack([np.add.reduceat(power, _BANDS) for power in powers])  # times k2^s
    means = spectra[1:] / spectra[:-1]  # of k2 in each band, weighted by its spectrum

    def roughness(s: int, t: float) -> float:
        bands = means[s].searchsorted(100 / t)  # the rest are smoothed away
        return max(float(spectra[s, :bands] @ np.exp(-t * means[s, :bands])), 1e-200)

    @cache
    def excess(h: float) -> float:
        found = roughness(_LAST_DERIVATIVE, h * h)
        for s in range(_LAST_DERIVATIVE - 1, 1, -1):
            factor = (1 + 0.5 ** (s + 0.5)) / 3 * math.prod(range(1, 2 * s, 2))
            found = roughness(
                s, (factor / (count * math.sqrt(math.pi / 2) * found)) ** (2 / (3 + 2 * s))
            )
        return h - math.pow(2 * count * math.sqrt(math.pi) * found, -0.2)

    h = finest
    while h < 1 and not excess(h) < 0 <= excess(h * _STEP):
        h *= _STEP
    if h < 1:
        return float(brentq(excess, h, h * _STEP))
    return finest if excess(finest) > 0 else None  # the data has detail down to its own rounding
