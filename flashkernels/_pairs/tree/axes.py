"""The few axes along which points are sorted, from a probe of them on the host.

These are plain loops on one thread. A BLAS would wake all of its threads for these small products,
which on a busy machine takes longer than a GPU needs for the whole call.
"""

from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from flashkernels._pairs.tree.boxes import FARTHEST, MOST_AXES, Axes
from flashkernels._runtime.jit import cached_kernel, subroutine

_TAILS = 5  # the centre is the mean without this part of the probe at either end of an axis
_SHIFT = 1e-4  # of each old axis stays in the new one, so that none vanishes where the data is flat

Floats = NDArray[np.float64]


def principal_axes(probe: Floats, scale: Floats) -> tuple[Axes, Floats]:
    """Those, and the sketch of these finite points. No outlier counts for more than any other."""
    (count, d), tail, rows = probe.shape, len(probe) // _TAILS, np.ascontiguousarray(probe.T)
    centre = (np.sort(rows)[:, tail : count - tail] / (count - 2 * tail)).sum(1)
    with np.errstate(over="ignore"):
        z = ((rows - centre[:, None]) * scale[:, None]).clip(-FARTHEST, FARTHEST)
    if d <= 2:
        return Axes(torch.from_numpy(centre), torch.from_numpy(scale), None), z.T
    basis, sketch = _start(d).copy(), np.zeros((min(d, MOST_AXES), count))
    weights = 1 / (np.einsum("ij,ij->j", z, z) + 1 / FARTHEST)
    _iterate(z, weights, basis, sketch, 6 if d <= MOST_AXES else 2)
    return Axes(*map(torch.from_numpy, (centre, scale, basis.T))), sketch.T


@cache
def _start(d: int) -> Floats:
    return np.random.default_rng(0).normal(size=(min(d, MOST_AXES), d))


@cached_kernel(fastmath=True)
def _iterate(z: Floats, weights: Floats, basis: Floats, sketch: Floats, steps: int) -> None:
    """Orthogonal iteration on weighted points. Each matrix has a row for each axis."""
    for step in range(steps + 1):
        for k in range(len(basis)):
            for _ in range(2):  # the second time for the rounding of the first
                for earlier in range(k):
                    _add(basis[k], basis[earlier], -_dot(basis[k], basis[earlier]))
                _scale(basis[k], _dot(basis[k], basis[k]) ** -0.5)
            sketch[k] = 0
            for axis in range(len(z)):
                _add(sketch[k], z[axis], basis[k, axis])
        for k in range(len(basis) if step < steps else 0):
            for i in range(len(weights)):
                sketch[k, i] *= weights[i]
            for axis in range(len(z)):
                basis[k, axis] = _SHIFT * basis[k, axis] + _dot(z[axis], sketch[k])


@subroutine(fastmath=True)
def _dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for axis in range(len(left)):
        total += left[axis] * right[axis]
    return total


@subroutine(fastmath=True)
def _add(vector: Floats, other: Floats, factor: float) -> None:
    for axis in range(len(vector)):
        vector[axis] += factor * other[axis]


@subroutine(fastmath=True)
def _scale(vector: Floats, factor: float) -> None:
    for axis in range(len(vector)):
        vector[axis] *= factor
