"""scikit-learn's `KernelDensity`, on our kernels."""

from __future__ import annotations  # so that help() shows the types by their short names

from typing import Any, Self, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from flashkernels._pairs.sums.problem import Method, Precision
from flashkernels._pairs.sums.shapes import KERNELS, Kernel
from flashkernels._runtime.arrays import Array
from flashkernels._runtime.devices import Device
from flashkernels._runtime.options import require_choice
from flashkernels._runtime.subnormals import keeps_subnormals
from flashkernels.kde._bandwidth.forms import Bandwidth
from flashkernels.kde._density import Estimate
from flashkernels.kde._estimator_base import Estimator, Floats
from flashkernels.kde._spaces.shapes import Bounds, Metric, PerAxis, SpaceOptions
from flashkernels.kde.functional import leave_one_out

__all__ = ["KernelDensity"]

_SUPPORTED = "'euclidean' and 'haversine' are supported"


class KernelDensity(Estimator):
    """A kernel density estimator with the interface of `sklearn.neighbors.KernelDensity`.

    Pass `precision="float32"` to use the tensor cores on float64 arrays.

    Args:
        bandwidth: A number, one number for each feature, the kernel's (d, d) covariance matrix, or
            a rule. "scott" and "silverman" are scikit-learn's, which ignore the data's scale and
            weights. The other rules are `kde.select_bandwidth`'s.
        kernel: "gaussian", "tophat", "epanechnikov", "exponential", "linear" or "cosine".
        metric: "euclidean", another of its names, or "haversine". Any other metric is refused.
        algorithm, atol, rtol, breadth_first, leaf_size: Accepted and unused.
        metric_params: None, or `{"p": 2}`.
        precision: As for `kde.log_density`: by default "float32" if the samples and the queries
            are float32, and otherwise "float64".
        device: Where to compute. The default is CUDA if there is one.
        method, progress, bounds, period: As for `kde.log_density`.

    Its arrays are read-only, since calls keep what they work out from them. Assign new ones.

    Attributes:
        bandwidth_: The bandwidth in use: a float, or an array of shape (d,) or (d, d).
        samples_: A copy of the samples, (n, d).
        sample_weight_: Their weights, or None.
        n_features_in_: d.
    """

    def __init__(
        self,
        *,
        bandwidth: Bandwidth = 1.0,
        algorithm: str = "auto",
        kernel: Kernel = "gaussian",
        metric: str = "euclidean",
        atol: float = 0,
        rtol: float = 0,
        breadth_first: bool = True,
        leaf_size: int = 40,
        metric_params: dict[str, Any] | None = None,
        precision: Precision | None = None,
        device: Device | None = None,
        method: Method = "auto",
        progress: bool = False,
        bounds: Bounds | None = None,
        period: PerAxis = None,
    ) -> None:
        self.bandwidth = bandwidth
        self.algorithm = algorithm
        self.kernel = kernel
        self.metric = metric
        self.atol = atol
        self.rtol = rtol
        self.breadth_first = breadth_first
        self.leaf_size = leaf_size
        self.metric_params = metric_params
        self.precision = precision
        self.method = method
        self.progress = progress
        self.bounds = bounds
        self.period = period
        self.device = device

    @keeps_subnormals
    def fit(self, X: Array, y: object = None, sample_weight: Array | None = None) -> Self:
        """Choose the bandwidth and store the samples `X`, (n, d). `y` is ignored."""
        require_choice("kernel", self.kernel, KERNELS)
        require_choice("algorithm", self.algorithm, ("auto", "ball_tree", "kd_tree"))
        samples, inputs = self._begin_fit(X, sample_weight)
        (n, d), h = samples.shape, self.bandwidth
        if isinstance(h, str) and h in ("scott", "silverman"):
            h = (n if h == "scott" else n * (d + 2) / 4) ** (-1 / (d + 4))
        self._set_bandwidth(h, inputs, self.kernel)
        self.samples_ = samples
        return self

    def score_samples(self, X: Array) -> Floats:
        """The log-density at each row of `X`, in float64."""
        scores = self._log_density(self._queries(X), Estimate(self.kernel))
        return scores.astype(np.float64, copy=False)

    def score(self, X: Array, y: object = None) -> float:
        """The sum of the log-densities of `X`. `FlashSDKDE` gives the mean."""
        return float(self.score_samples(X).sum())

    def leave_one_out(self) -> Floats:
        """The log-density at each fitted sample of the estimate from all the others."""
        check_is_fitted(self)
        scores = leave_one_out(
            self._samples(), self.bandwidth_, weights=self.sample_weight_, precision=self.precision,
            kernel=self.kernel, bounds=self.bounds, period=self.period, device=self._device(),
            metric=cast(Metric, self._where().metric), method=self.method, progress=self.progress,
        )  # fmt: skip
        return scores.cpu().double().numpy()

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Floats:
        """Random points from the density, (n_samples, d). A seed gives scikit-learn's points.

        Raises:
            NotImplementedError: Unless the kernel is "gaussian" or "tophat", as in scikit-learn.
        """
        check_is_fitted(self)
        if self.kernel not in ("gaussian", "tophat"):
            raise NotImplementedError(
                f"sample needs kernel='gaussian' or 'tophat', not {self.kernel!r}"
            )
        return self._drawn(n_samples, random_state, self.kernel)

    def _where(self) -> SpaceOptions:
        names = ("euclidean", "l2", "minkowski", "p", "haversine")
        if self.metric not in names:
            raise ValueError(f"invalid metric {self.metric!r}: only {_SUPPORTED}")
        if self.metric_params not in (None, {}, {"p": 2}):
            raise ValueError(
                f"invalid metric {self.metric!r} with metric_params={self.metric_params!r}: only "
                f"{_SUPPORTED}"
            )
        metric = "haversine" if self.metric == "haversine" else "euclidean"
        return SpaceOptions(self.bounds, self.period, metric)
