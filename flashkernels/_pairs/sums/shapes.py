"""The six kernels, as functions of r = |query - sample| / h, and what makes each integrate to 1.

A back end writes a term as exp2(-decay) * shape. A compact kernel has no decay inside its edge, and
the others have the shape 1.
"""

import math
from functools import lru_cache
from typing import Literal, get_args

import numpy as np

Kernel = Literal["gaussian", "tophat", "epanechnikov", "exponential", "linear", "cosine"]

KERNELS: tuple[Kernel, ...] = get_args(Kernel)
COMPACT = ("tophat", "epanechnikov", "linear", "cosine")
# These take a square root, which magnifies an error in r^2 where r is small.
POINTED = ("exponential", "linear")

LN2 = math.log(2)
# Sweeps work on *packed* points, z = SCALE (x - centre) / h, so that exp(-u) = exp2(-|z - z'|^2).
SCALE = math.sqrt(math.log2(math.e) / 2)

# A pair is inside a compact kernel if 1 - r^2 exceeds an edge, which keeps every shape positive. In
# float64, and for the tophat's jump, it also keeps out a pair at r = 1 whichever way r^2 rounds.
EDGE, TOPHAT_EDGE, WIDE_EDGE = 2**-20, 1e-5, 2**-44
# The exponential kernel reaches far, so its points are packed in units of this many bandwidths.
EXPONENTIAL_UNIT = 4.0
# cos(pi r / 2) / (1 - r^2) in falling powers of r^2. The last six suffice for float32.
COSINE_SERIES = tuple(
    -math.fsum((-(math.pi**2) / 4) ** j / math.factorial(2 * j) for j in range(k + 1, 20))
    for k in range(9, -1, -1)
)
# On a sphere, the squared sine of half of an arc is halved in angle this often. Its arcsine squared
# is then itself times this series in it, in falling powers.
ARC_HALVINGS = 3
ARC_SERIES = tuple(2 ** (2 * k - 1) / (k * k * math.comb(2 * k, k)) for k in range(11, 0, -1))


def log_height(kernel: Kernel, widths: tuple[float, ...]) -> float:
    """The log of the kernel's density at its centre, with this bandwidth along each axis."""
    return -sum(map(math.log, widths)) - log_volume(kernel, len(widths))


@lru_cache(maxsize=64)
def log_volume(kernel: Kernel, d: int) -> float:
    """The log of the kernel's integral over d dimensions, at h = 1."""
    ball = d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
    match kernel:
        case "gaussian":
            return d / 2 * math.log(math.tau)
        case "tophat":
            return ball
        case "epanechnikov":
            return ball + math.log(2 / (d + 2))
        case "exponential":
            return ball + math.lgamma(d + 1)
        case "linear":
            return ball - math.log(d + 1)
        case "cosine":  # expanded about the edge, where the terms shrink fast at every d
            terms = [math.pi / 2 / (d + 1)]
            for k in range(2, 30, 2):
                terms.append(-terms[-1] * math.pi**2 / 4 / ((d + k) * (d + k + 1)))
            return ball + math.log(math.fsum(terms))


@lru_cache(maxsize=64)
def log_area(kernel: Kernel, h: float) -> float:
    """The log of the kernel's integral over the unit sphere, by Gauss's quadrature along an arc."""
    end = min({"gaussian": 10, "exponential": 45}.get(kernel, 1), math.pi / h)
    nodes, weights = np.polynomial.legendre.leggauss(64)
    r = end * (nodes + 1) / 2
    heights = {
        "gaussian": np.exp(-r * r / 2),
        "tophat": np.ones_like(r),
        "epanechnikov": 1 - r * r,
        "exponential": np.exp(-r),
        "linear": 1 - r,
        "cosine": np.cos(np.pi / 2 * r),
    }[kernel]
    return math.log(math.pi * end * h) + math.log(weights @ (heights * np.sin(r * h)))
