"""The arithmetic of `gaussian_kde`, whose points are columns and whose kernel is slanted.

It is in NumPy, because a small estimate takes no longer than a few dozen of torch's operations.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flashkernels._runtime.arrays import real_tensor, require_finite
from flashkernels.kde._bandwidth.forms import cholesky
from flashkernels.kde._fitted import Fitted

Floats = NDArray[np.floating[Any]]


class Mixture:
    """Samples, on the axes where the kernel whose Cholesky factor is `lower` has h = 1."""

    def __init__(self, samples: NDArray[Any], weights: Floats | None, lower: Floats) -> None:
        self._origin = samples[:, 0 if weights is None else weights.argmax(), None]
        self._whitener, self._log_size = np.linalg.inv(lower).T, log_size(lower)
        self._fitted = Fitted(self._whitened("dataset", samples), 1.0, weights)

    def log_density(self, name: str, points: NDArray[Any], **options: Any) -> Floats:
        logs = self._fitted.log_density(self._whitened(name, points), **options)
        in_users_units: Floats = logs.cpu().numpy() - self._log_size
        return in_users_units

    @np.errstate(all="ignore")
    def _whitened(self, name: str, points: NDArray[Any]) -> Floats:
        rows = difference(points, self._origin).T @ self._whitener
        if not math.isfinite(rows.sum()):
            require_finite(name, real_tensor(name, points))
            rows = np.nan_to_num(rows, nan=np.finfo(np.float64).max)  # too far to have a density
        return rows


def difference(left: NDArray[Any], right: NDArray[Any]) -> Floats:
    """In float64. Types that have more digits than that are subtracted before they are rounded."""
    is_long = left.dtype.char in "lLqQg" or right.dtype.char in "lLqQg"
    exact = np.subtract(left, right, dtype=np.longdouble if is_long else np.float64)
    rounded: Floats = exact.astype(np.float64, copy=False)
    return rounded


@np.errstate(all="ignore")
def covariance_of(samples: NDArray[Any], w: Floats) -> Floats:
    """Unbiased. It starts from a sample, so that a constant axis has no variance at all."""
    deviations = difference(samples, samples[:, w.argmax(), None])
    deviations -= (deviations @ w)[:, None]
    deviations *= np.sqrt(w)
    moments = deviations @ deviations.T
    if not math.isfinite(moments.sum()):
        require_finite("dataset", real_tensor("dataset", samples))
        raise ValueError("the covariance of dataset is beyond float64's range: rescale it")
    covariance: Floats = moments / (1 - w @ w)
    return covariance


def log_size(lower: Floats) -> float:
    return sum(map(math.log, lower.diagonal().tolist()))


def lower_factor(matrix: Floats, complaint: str) -> Floats:
    if (lower := cholesky(matrix)) is None:
        raise np.linalg.LinAlgError(complaint)
    return lower
