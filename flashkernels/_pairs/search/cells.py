"""The cell search, for the largest |<point, query>| among unit points: what its back ends share.

Consecutive points form *cells*. The search first *screens* every point in fast arithmetic, and
keeps only the largest score of each cell. It then *settles* the query: it scores in float64 the
points of each cell whose largest score, plus the screen's error bound, could be among the k best.

Complex numbers are pairs of real columns. A query becomes one or two real *parts* p and q, as wide
as a point, whose products with the point are the real and imaginary parts of <point, query>:

    REAL      real points and queries        p = x
    MIXED     real points, complex queries   p = Re x, q = Im x
    COMPLEX   complex points and queries     p = x, q = -i x
"""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from flashkernels._pairs.halves import FLOAT32_ROUNDOFF, compounded, product_roundoffs
from flashkernels._pairs.tensor_cores import TensorCores

REAL, MIXED, COMPLEX = range(3)

# A key is a score in fixed point, then the point's index counted down. So keys are distinct, the
# larger is the better, and scores that round alike (within 4.6e-13) go to the lowest index.
SCORE_BITS, INDEX_BITS = 41, 21
LAST_POINT = (1 << INDEX_BITS) - 1

# A query whose squared norm is above this, or below its inverse, is first scaled by the other.
FAR = 2.0**600


class UnitPoints(NamedTuple):
    """Contiguous rows of length 1, in float64. If `is_complex`, as `real_columns` gives them."""

    unit: Tensor
    is_complex: bool

    @property
    def n(self) -> int:
        return self.unit.shape[0]

    @property
    def width(self) -> int:
        return self.unit.shape[1]


class Search(Protocol):
    """Unit points, laid out for one device and one way of searching them."""

    name: str
    scratch_bytes: int  # for each query of a call
    work: int  # about how many products of entries a query takes

    def __call__(self, queries: Tensor, indices: Tensor) -> Tensor | None:
        """Fill the (m, k) indices for contiguous queries, which are complex if the points are.

        A zero query gets the first points, and one that is not finite gets -1. A grouped search
        returns the shares of the points that it screened, for the studies.
        """


def real_columns(rows: Tensor) -> Tensor:
    """A view in which each complex entry is two columns: its real part, then its imaginary."""
    return torch.view_as_real(rows).flatten(-2) if rows.is_complex() else rows


def from_columns(columns: Tensor, is_complex: bool) -> Tensor:
    """The inverse of `real_columns`."""
    if not is_complex:
        return columns
    return torch.view_as_complex(columns.contiguous().unflatten(-1, (-1, 2)))


def pairing(points: UnitPoints, queries: Tensor) -> int:
    return COMPLEX if points.is_complex else MIXED if queries.is_complex() else REAL


def float32_roundoffs(width: int, group: int) -> int:
    """The roundoffs in two unit vectors' product, from float32 sums of `group` at a time.

    Rounding the two vectors costs a roundoff each. The sizes of their products add up to at most 1,
    so each addition that a product passes through costs one more.
    """
    return 2 + min(width, group) + math.ceil(width / group)


def float32_error(width: int, group: int, pairing: int) -> float:
    """A bound on the error of a screened score, from such sums."""
    return _of_magnitude(float32_roundoffs(width, group), pairing)


def tensor_error(
    width: int, depth: int, pairing: int, cores: TensorCores, lost: float = 0.0
) -> float:
    """The same for products of float16 halves on tensor cores, `depth` columns at a time.

    `lost` is the most that a part's product was off by before the screen.
    """
    return _of_magnitude(product_roundoffs(width, depth, cores) + lost / FLOAT32_ROUNDOFF, pairing)


def _of_magnitude(roundoffs: float, pairing: int) -> float:
    """Two parts err by sqrt(2) times one.

    Four more roundoffs cover the parts' squares, entries that underflow, and the keys' rounding.
    """
    return compounded(roundoffs * (1 if pairing == REAL else math.sqrt(2)) + 4)
