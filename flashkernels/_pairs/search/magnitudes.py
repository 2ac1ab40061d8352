"""What the two back ends share: the form of a search, the order of atoms, and the error bounds.

Consecutive atoms form cells. A search first screens every atom in fast arithmetic, and keeps only
the largest score of each cell. It then settles the signal: it scores in float64 the atoms of each
cell whose largest score, plus the screen's error bound, could be among the k best.

Complex numbers are pairs of real columns. A signal becomes one or two real vectors p and q as wide
as an atom, whose products with the atom are the two parts of <atom, signal>:

    REAL      real atoms and signals        p = x
    MIXED     real atoms, complex signals   p = Re x, q = Im x
    COMPLEX   complex atoms and signals     p = x, q = -i x
"""

import math
from typing import NamedTuple, Protocol

from torch import Tensor

from flashkernels._pairs.tensor_cores import STEP, TensorCores
from flashkernels.matching._atoms import Atoms

REAL, MIXED, COMPLEX = range(3)

# A key is a score in fixed point, then the atom's index counted down. So keys are distinct, the
# larger is the better, and scores that round alike (within 4.6e-13) go to the lowest index.
SCORE_BITS, INDEX_BITS = 41, 21
LAST_ATOM = (1 << INDEX_BITS) - 1

# A signal whose squared norm is above this, or below its inverse, is first scaled by the other.
FAR = 2.0**600

_FLOAT32 = 2.0**-24  # the unit roundoff


class Outputs(NamedTuple):
    """The fields of a `MatchResult`, with one row a signal. Parameters may have no columns."""

    parameters: Tensor
    indices: Tensor
    scores: Tensor
    scales: Tensor
    densities: Tensor

    def rows(self, rows: slice) -> "Outputs":
        return Outputs(*(field[rows] for field in self))


class Search(Protocol):
    """A dictionary laid out for one device."""

    atoms: Atoms
    scratch_bytes: int  # for each signal of a call
    work: int  # about how many products of entries a signal takes

    def __call__(self, signals: Tensor, outputs: Outputs) -> Tensor | None:
        """Fill `outputs` for contiguous (m, t) signals, which are complex if the atoms are.

        A grouped search returns the shares of the dictionary that it screened, for the studies.
        """


def pairing(atoms: Atoms, signals: Tensor) -> int:
    return COMPLEX if atoms.is_complex else MIXED if signals.is_complex() else REAL


def float32_error(width: int, group: int, pairing: int) -> float:
    """A bound on the error of a cosine from float32 sums of `group` products at a time.

    Rounding the two unit vectors costs a roundoff each. The sizes of their products add up to at
    most 1, so each addition that a product passes through costs one more.
    """
    return _of_magnitude(2 + min(width, group) + math.ceil(width / group), pairing)


def tensor_error(width: int, depth: int, pairing: int, cores: TensorCores) -> float:
    """The same for products of float16 halves on tensor cores, `depth` columns at a time.

    Two halves miss a float64 value by 5 roundoffs, on each side, and the product of the low halves,
    which is left out, is at most 4. A subnormal half misses by 2^-35, however small the value. The
    small products come first, so only the instructions that add the large ones count.
    """
    halves = 14 + math.sqrt(width) * 2**-10
    sums = max(depth // STEP, 1) * cores.step_error / _FLOAT32 + math.ceil(width / depth)
    return _of_magnitude(halves + sums, pairing)


def _of_magnitude(roundoffs: float, pairing: int) -> float:
    """Two parts err by sqrt(2) times one. Four roundoffs cover squares and second-order terms."""
    return (roundoffs * (1 if pairing == REAL else math.sqrt(2)) + 4) * _FLOAT32
