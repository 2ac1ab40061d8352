"""The improved Sheather-Jones width from its definition, as sums over the gaps between samples.

The library and KDEpy both take a cosine transform instead.
"""

import math
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import eval_hermitenorm

_BINS, _LAST_DERIVATIVE = 4096, 7


def width(samples: Any) -> float:
    """The narrowest fixed point, for samples that all differ."""
    n, (counts, edges) = len(samples), np.histogram(samples, _BINS)
    shares, step = counts / n, edges[1] - edges[0]
    pairs, gaps = np.correlate(shares, shares, "full"), step * np.arange(1 - _BINS, _BINS)

    def roughness(s: int, variance: float) -> float:
        """The integral of the square of the estimate's derivative of order s."""
        spread = math.sqrt(2 * variance)
        near = np.abs(gaps) < 12 * spread
        z = gaps[near] / spread
        total = pairs[near] @ (eval_hermitenorm(2 * s, z) * np.exp(-z * z / 2))
        return (-1) ** s * total / (math.sqrt(math.tau) * spread ** (2 * s + 1))

    def excess(h: float) -> float:
        found = roughness(_LAST_DERIVATIVE, h * h)
        for s in reversed(range(2, _LAST_DERIVATIVE)):
            moment = math.prod(range(1, 2 * s, 2)) * (1 + 2 ** -(s + 0.5)) / 3
            found = roughness(s, (moment / (n * found * math.sqrt(math.pi / 2))) ** (1 / (s + 1.5)))
        return h - (2 * n * found * math.sqrt(math.pi)) ** -0.2

    h = 4 * step
    while excess(1.2 * h) < 0:
        h *= 1.2
    return float(brentq(excess, h, 1.2 * h, rtol=1e-6))
