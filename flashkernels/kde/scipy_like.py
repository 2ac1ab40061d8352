"""`gaussian_kde`, which takes the place of SciPy's."""

from __future__ import annotations  # so that help() shows the types by their short names

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr

from flashkernels._pairs.sums.problem import Method, Precision
from flashkernels._runtime.arrays import Array, numeric_array
from flashkernels._runtime.callers import warn_caller
from flashkernels._runtime.devices import Device, is_present
from flashkernels._runtime.options import require_choice, require_known_format
from flashkernels.kde._bandwidth.forms import require_covariance
from flashkernels.kde._fitted import frozen
from flashkernels.kde._inputs import checked_weights
from flashkernels.kde._mixture import (
    Floats,
    Mixture,
    covariance_of,
    difference,
    log_size,
    lower_factor,
)

BandwidthMethod = str | float | Callable[[Any], float] | None

_FORMAT = 1  # of a pickle
_PRECISIONS, _METHODS = get_args(Precision), get_args(Method)
_IN_A_SUBSPACE = (
    "the kernel's covariance is singular, or beyond float64's range: if the samples that have "
    "weight lie in a subspace, drop the constant or dependent axes"
)


class gaussian_kde:
    """A Gaussian kernel density estimate with the interface of `scipy.stats.gaussian_kde`.

    Points are columns here, unlike in the rest of this package, and results are NumPy's. The
    kernel's covariance is the data's times `factor` squared.

    Args:
        dataset: The samples, (d, n), or (n,) in one dimension. They are copied.
        bw_method: What gives `factor`: "scott", "silverman", a positive number, or a function of
            this estimate. By default it is `covariance_factor`, which a subclass may override.
        weights: One of 0 or more for each sample, with any sum.
        precision: As for `kde.log_density`, but "float64" whatever the type of the data.
        device: Where to compute. By default that is CUDA, if there is one.
        method: As for `kde.log_density`.

    Raises:
        ValueError: For NaN or infinity, more axes than samples, or a bad option.
        numpy.linalg.LinAlgError: If the samples do not span all the axes.
    """

    # A subclass need not call __init__: it may set `dataset` and call `_compute_covariance`.
    precision: Precision = "float64"
    device: Device | None = None
    method: Method = "auto"
    _weights: Floats | None = None
    _bw_method: BandwidthMethod = None

    def __init__(
        self,
        dataset: Array,
        bw_method: BandwidthMethod = None,
        weights: Array | None = None,
        *,
        precision: Precision = "float64",
        device: Device | None = None,
        method: Method = "auto",
    ) -> None:
        require_choice("precision", precision, _PRECISIONS)
        require_choice("method", method, _METHODS)
        self.precision, self.device, self.method = precision, device, method
        self.dataset = dataset
        if weights is not None:
            self.weights = weights
        self.set_bandwidth(bw_method)

    @property
    def dataset(self) -> NDArray[Any]:
        """The samples, (d, n). They can be replaced, but not changed in place."""
        return self._dataset

    @dataset.setter
    def dataset(self, value: Array) -> None:
        samples = _columns("dataset", value)
        d, n = samples.shape
        if not d or n < max(d, 2):
            raise ValueError(
                f"dataset has the shape {samples.shape}, and needs two samples or more, and as "
                "many as it has axes: each column is a sample, so transpose data that is (n, d)"
            )
        self._dataset, self.d, self.n = frozen(samples), d, n
        self._spread: Floats | None = None  # the data's own covariance
        self._mixture: Mixture | None = None

    @property
    def covariance(self) -> Floats:
        """The kernel's, (d, d). A matrix that is assigned holds until the bandwidth is set."""
        return self._covariance

    @covariance.setter
    def covariance(self, value: ArrayLike) -> None:
        self._take(self._symmetric("covariance", value), "covariance is not positive definite")

    @property
    def cho_cov(self) -> Floats:
        """The lower Cholesky factor of `covariance`."""
        return self._cho_cov

    @cho_cov.setter
    def cho_cov(self, value: ArrayLike) -> None:
        lower = self._matrix("cho_cov", value)
        self.covariance = lower @ lower.T

    @property
    def inv_cov(self) -> Floats:
        """The inverse of `covariance`."""
        inverse = np.linalg.inv(self._cho_cov)
        return inverse.T @ inverse

    @property
    def weights(self) -> Floats:
        """Each sample's share, (n,)."""
        return frozen(np.full(self.n, 1 / self.n)) if self._weights is None else self._weights

    @weights.setter
    def weights(self, value: Array) -> None:
        w = checked_weights("weights", value, self.n).cpu().numpy()
        w = w / w.max()  # so that their sum cannot overflow
        self._weights, self._spread, self._mixture = frozen(w / w.sum()), None, None

    @property
    def neff(self) -> float:
        """The effective number of samples, (sum w)^2 / sum w^2."""
        return np.float64(self.n if self._weights is None else 1 / (self._weights @ self._weights))

    def scotts_factor(self) -> float:
        """neff^(-1 / (d + 4))."""
        return float(self.neff) ** np.float64(-1 / (self.d + 4))

    def silverman_factor(self) -> float:
        """(neff (d + 2) / 4)^(-1 / (d + 4))."""
        return float(self.neff * (self.d + 2) / 4) ** np.float64(-1 / (self.d + 4))

    covariance_factor = scotts_factor

    def set_bandwidth(self, bw_method: BandwidthMethod = None) -> None:
        """Find `factor` and `covariance` anew, by `bw_method` or else by `covariance_factor`."""
        if isinstance(bw_method, str):
            require_choice("bw_method", bw_method, ("scott", "silverman"))
        elif not (bw_method is None or callable(bw_method)):
            _require_factor("bw_method", bw_method)
        if bw_method is not None:
            self._bw_method = bw_method
            vars(self)["covariance_factor"] = self._chosen_factor
        self._compute_covariance()

    def evaluate(self, points: Array) -> Floats:
        """The density, (m,), at `points`: (d, m), (m,) in one dimension, or (d,) for one point."""
        return np.exp(self._log_density(points))

    __call__ = evaluate

    def pdf(self, x: Array) -> Floats:
        """The same as `evaluate`."""
        return self.evaluate(x)

    def logpdf(self, x: Array) -> Floats:
        """The log of `evaluate`, which does not underflow."""
        return self._log_density(x)

    def integrate_gaussian(self, mean: ArrayLike, cov: ArrayLike) -> float:
        """The integral of the estimate times the normal density with this mean and covariance."""
        centre = self._vector("mean", mean)[:, None]
        return np.float64(self._blurred(self._symmetric("cov", cov), "mean", centre)[0])

    def integrate_kde(self, other: Any) -> float:
        """The integral of the product of two estimates. The other may be SciPy's."""
        if other.d != self.d:
            raise ValueError(f"other has {other.d} dimensions, and this estimate has {self.d}")
        return np.float64(self._blurred(other.covariance, "other", other.dataset) @ other.weights)

    def integrate_box_1d(self, low: float, high: float) -> float:
        """The probability between two ends, which may be infinite, in one dimension."""
        if self.d != 1:
            raise ValueError(
                f"integrate_box_1d needs one dimension, not {self.d}: use integrate_box"
            )
        start, end = (self._in_widths(*given)[0] for given in (("low", low), ("high", high)))
        side = np.where(start > -end, -1, 1)  # a difference of lower tails keeps its digits
        return np.float64(self.weights @ (side * (ndtr(side * end) - ndtr(side * start))))

    def integrate_box(
        self,
        low_bounds: ArrayLike,
        high_bounds: ArrayLike,
        maxpts: int | None = None,
        *,
        rng: Any = None,
    ) -> float:
        """The probability of the box between two corners, each (d,).

        From two dimensions on, each kernel's share comes from `scipy.stats.multivariate_normal`,
        which takes at most `maxpts` points from the generator or seed `rng`.
        """
        if self.d == 1:
            return self.integrate_box_1d(low_bounds, high_bounds)  # type: ignore[arg-type]
        from scipy.stats import multivariate_normal  # which is slow to import

        low = self._in_widths("low_bounds", low_bounds)
        high = self._in_widths("high_bounds", high_bounds)
        widths = np.sqrt(self.covariance.diagonal())
        kernel = multivariate_normal(
            cov=self.covariance / np.outer(widths, widths),
            allow_singular=True,
            seed=np.random.default_rng(rng),
            maxpts=maxpts,
        )
        return np.float64(self.weights @ kernel.cdf(high.T, lower_limit=low.T))

    def resample(self, size: int | None = None, seed: Any = None) -> Floats:
        """Draw `size` points, (d, size), or else `neff` of them.

        `seed` is a `Generator`, a `RandomState`, an integer that seeds one, or None for NumPy's
        global state.
        """
        source: Any = seed
        if seed is None:
            source = np.random
        elif isinstance(seed, Integral):
            source = np.random.RandomState(int(seed))
        elif not (
            seed is np.random or isinstance(seed, np.random.Generator | np.random.RandomState)
        ):
            raise ValueError(f"seed must be an integer, a Generator or a RandomState, not {seed!r}")
        count = int(self.neff * (1 + 1e-12)) if size is None else size  # despite neff's rounding
        noise = source.multivariate_normal(np.zeros(self.d), self.covariance, count)
        drawn: Floats = self.dataset[:, source.choice(self.n, count, p=self.weights)] + noise.T
        return drawn

    def marginal(self, dimensions: ArrayLike) -> gaussian_kde:
        """The estimate on these axes, in this order, with the others integrated out."""
        axes = np.atleast_1d(dimensions)
        if axes.dtype.kind not in "iu" or axes.ndim > 1:
            raise ValueError(f"dimensions must be an integer or a list of them, not {dimensions!r}")
        if ((axes < -self.d) | (axes >= self.d)).any():
            raise ValueError(f"dimensions must be from {-self.d} to {self.d - 1}, not {axes}")
        if len(np.unique(axes % self.d)) < len(axes):
            raise ValueError(f"dimensions names an axis twice: {axes}")
        marginal = gaussian_kde(self.dataset[axes], self.factor, self._weights, **self._options())
        marginal.covariance = self.covariance[np.ix_(axes, axes)]
        return marginal

    def __getstate__(self) -> dict[str, Any]:
        derived = ("_spread", "_mixture", "_cho_cov", "log_det", "d", "n")
        state = {name: value for name, value in vars(self).items() if name not in derived}
        if state.get("covariance_factor") == self._chosen_factor:
            state["covariance_factor"] = None
        return state | {"format": _FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("gaussian_kde", state["format"], _FORMAT)
        vars(self).update({name: value for name, value in state.items() if name != "format"})
        self.dataset, self.covariance = self._dataset, self._covariance
        self._weights = None if self._weights is None else frozen(self._weights)
        if self.covariance_factor is None:
            vars(self)["covariance_factor"] = self._chosen_factor
        if self.device is not None and not is_present(torch.device(self.device)):
            warn_caller(f"device {self.device!r} is not available here: using the default one")
            self.device = None

    def _compute_covariance(self) -> None:
        """Programs for SciPy call this after they have replaced `covariance_factor`."""
        if self._weights is not None and len(self._weights) != self.n:
            raise ValueError(f"dataset now has {self.n} samples: assign as many weights")
        if self._spread is None:
            self._spread = covariance_of(self.dataset, self.weights)
        factor = self.covariance_factor()
        _require_factor("covariance_factor()", factor)
        self._take(self._spread * np.float64(factor) ** 2, _IN_A_SUBSPACE)
        self.factor = factor

    def _take(self, covariance: Floats, complaint: str) -> None:
        lower = lower_factor(covariance, complaint)
        self._covariance, self._cho_cov, self._mixture = frozen(covariance), frozen(lower), None
        self.log_det = 2 * log_size(lower) + self.d * math.log(2 * math.pi)

    def _options(self) -> dict[str, Any]:
        return {"precision": self.precision, "device": self.device, "method": self.method}

    def _chosen_factor(self) -> Any:
        chosen = self._bw_method
        if isinstance(chosen, str):
            return self.scotts_factor() if chosen == "scott" else self.silverman_factor()
        return chosen(self) if callable(chosen) else chosen

    def _log_density(self, given: Array) -> Floats:
        points = _columns("points", given)
        if points.shape == (1, self.d):
            points = points.T
        if len(points) != self.d:
            raise ValueError(
                f"points must have the shape ({self.d}, m) to match dataset, not {points.shape}: "
                "each column is a point"
            )
        if self._mixture is None:
            self._mixture = Mixture(self.dataset, self._weights, self._cho_cov)
        logs = self._mixture.log_density("points", points, **self._options())
        dtype = np.result_type(logs, self.dataset, points, getattr(self, "factor", 1.0))
        return logs.astype(dtype, copy=False)

    def _blurred(self, covariance: Floats, name: str, points: NDArray[Any]) -> Floats:
        """The density at `points` once the estimate is convolved with another Gaussian."""
        lower = lower_factor(self.covariance + covariance, "cov is not positive definite")
        mixture = Mixture(self.dataset, self._weights, lower)
        return np.exp(mixture.log_density(name, points, **self._options()))

    def _in_widths(self, name: str, corner: ArrayLike) -> Floats:
        """From each sample to a corner of a box, (d, n), in the kernel's standard deviations."""
        offsets = difference(self._vector(name, corner)[:, None], self.dataset)
        if np.isnan(offsets).any():
            raise ValueError(f"{name} contains NaN")
        return offsets / np.sqrt(self.covariance.diagonal())[:, None]

    def _vector(self, name: str, value: ArrayLike) -> NDArray[Any]:
        vector = np.atleast_1d(numeric_array(name, value, real=True).squeeze())
        if vector.shape != (self.d,):
            raise ValueError(f"{name} must have the shape ({self.d},), not {vector.shape}")
        return vector

    def _matrix(self, name: str, value: ArrayLike) -> Floats:
        matrix = _columns(name, value).astype(np.float64)
        if matrix.shape != (self.d, self.d):
            raise ValueError(f"{name} must have the shape {self.d, self.d}, not {matrix.shape}")
        return matrix

    def _symmetric(self, name: str, value: ArrayLike) -> Floats:
        matrix = self._matrix(name, value)
        require_covariance(name, matrix)
        return matrix


def _columns(name: str, value: Array) -> NDArray[Any]:
    given = frozen(value) if isinstance(value, torch.Tensor) else value
    array = numeric_array(name, given, real=True)
    if array.ndim > 2:
        raise ValueError(f"{name} must have one or two axes, not the shape {array.shape}")
    return array if array.ndim == 2 else array.reshape(1, array.size)


def _require_factor(name: str, value: Any) -> None:
    number = value.item() if isinstance(value, np.ndarray) and value.size == 1 else value
    if not (isinstance(number, Real) and 0 < float(number) < math.inf):
        raise ValueError(f"{name} must give one positive, finite factor, not {value!r}")
