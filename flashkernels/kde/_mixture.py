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

_PROBES = 16  # the samples whose median is the centre
_NEAR = 2.0**16  # in bandwidths: taking off a centre this near to 0 rounds no point that matters


class Mixture:
    """Samples, on the axes where the kernel whose Cholesky factor is `lower` has h = 1.

    Points count from the samples' middle, so that their digits survive. If that is far out, as it
    is among many fill values, the queries that are nearer to 0 count from there.
    """

    def __init__(self, samples: NDArray[Any], weights: Floats | None, lower: Floats) -> None:
        self._samples, self._weights = samples, weights
        self._whitener, self._log_size = np.linalg.inv(lower).T, log_size(lower)
        present = samples if weights is None else samples[:, weights > 0]
        probes = np.sort(present[:, :: present.shape[1] // _PROBES + 1])
        self._middle = probes[:, probes.shape[1] // 2, None]
        self._fitted = self._about(self._middle)
        self._is_far = np.abs(self._middle[:, 0] / lower.diagonal()) > _NEAR

    def log_density(self, name: str, points: NDArray[Any], **options: Any) -> Floats:
        if not self._is_far.any():
            return self._logs(self._fitted, self._whitened(name, points, self._middle), options)
        require_finite(name, real_tensor(name, points))
        is_small = self._is_far & (np.abs(points / 1.0) < np.abs(self._middle / 2)).T
        logs = np.zeros(len(is_small))
        for axes in np.unique(is_small, axis=0):
            rows, centre = (is_small == axes).all(1), self._middle * ~axes[:, None]
            fitted = self._about(centre) if axes.any() else self._fitted
            logs[rows] = self._logs(fitted, self._whitened(name, points[:, rows], centre), options)
        return logs

    def _about(self, centre: NDArray[Any]) -> Fitted:
        return Fitted(self._whitened("dataset", self._samples, centre), 1.0, self._weights)

    def _logs(self, fitted: Fitted, rows: Floats, options: dict[str, Any]) -> Floats:
        in_users_units: Floats = fitted.log_density(rows, **options).cpu().numpy() - self._log_size
        return in_users_units

    @np.errstate(all="ignore")
    def _whitened(self, name: str, points: NDArray[Any], centre: NDArray[Any]) -> Floats:
        rows = difference(points, centre).T @ self._whitener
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
