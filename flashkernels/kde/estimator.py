"""flash-sd-kde's estimator, on our kernels."""

from __future__ import annotations  # so that help() shows the types by their short names

from typing import Any, Literal, Self, get_args

import numpy as np

from flashkernels._pairs.sums.problem import Method, Precision
from flashkernels._pairs.sums.progress import bar
from flashkernels._runtime.arrays import Array
from flashkernels._runtime.devices import Device
from flashkernels._runtime.options import require_choice
from flashkernels._runtime.subnormals import keeps_subnormals
from flashkernels.kde import _offsets
from flashkernels.kde._bandwidth.forms import Bandwidth, frame_of
from flashkernels.kde._density import Estimate
from flashkernels.kde._estimator_base import Estimator, Floats
from flashkernels.kde._inputs import Inputs
from flashkernels.kde._spaces.shapes import Bounds, Box, Metric, PerAxis

__all__ = ["FlashSDKDE"]

_Mode = Literal["sd_kde", "kde", "laplace"]


class FlashSDKDE(Estimator):
    """A Gaussian kernel density estimator with the interface of flash-sd-kde's.

    Args:
        bandwidth: A number, one number for each feature, the kernel's (d, d) covariance matrix, or
            a rule of `kde.select_bandwidth`. In every mode, "cv" judges the plain estimate.
        mode: "sd_kde" debiases the samples in `fit`, "kde" is the plain estimate, and "laplace" the
            Laplace-corrected one, whose log-density is -inf where it is negative.
        device: Where to compute. The default is CUDA if there is one.
        precision: "float32", "float64" or "fast", as for `kde.log_density`.
        method, progress, bounds, period: As for `kde.log_density`.
        metric: "euclidean", or with `mode="kde"`, "haversine".

    Its arrays are read-only, since calls keep what they work out from them. Assign new ones.

    Attributes:
        bandwidth_: The bandwidth in use: a float, or an array of shape (d,) or (d, d).
        samples_: The points that carry the kernels, (n, d). Debiased samples are kept in float64,
            because float32 would round away their movement far from the origin.
        sample_weight_: Their weights, or None.
        n_features_in_: d.
    """

    def __init__(
        self,
        bandwidth: Bandwidth = "silverman",
        mode: _Mode = "sd_kde",
        device: Device | None = None,
        precision: Precision = "float32",
        method: Method = "auto",
        progress: bool = False,
        bounds: Bounds | None = None,
        period: PerAxis = None,
        metric: Metric = "euclidean",
    ) -> None:
        self.bandwidth = bandwidth
        self.mode = mode
        self.device = device
        self.precision = precision
        self.method = method
        self.progress = progress
        self.bounds = bounds
        self.period = period
        self.metric = metric

    @keeps_subnormals
    def fit(self, X: Array, y: object = None, sample_weight: Array | None = None) -> Self:
        """Choose the bandwidth and store the samples `X`, (n, d). `y` is ignored."""
        require_choice("mode", self.mode, get_args(_Mode))
        if self.metric == "haversine" and self.mode != "kde":
            raise ValueError(f"metric='haversine' needs mode='kde', not {self.mode!r}")
        samples, inputs = self._begin_fit(X, sample_weight)
        self._set_bandwidth(self.bandwidth, inputs, "gaussian")
        if self.mode == "sd_kde":
            samples = self._debiased(inputs)
        self.samples_ = samples
        return self

    def _debiased(self, inputs: Inputs) -> Floats:
        """In float64. It sets their remainders, if they are integers that float64 cannot hold."""
        x, space = inputs.data, inputs.space
        x = space.wrapped(x) if isinstance(space, Box) else x.double()
        frame = frame_of("bandwidth", self.bandwidth_, x)
        with bar(self.progress):
            moved = _offsets.debias(inputs._replace(data=x, queries=x, dtype=x.dtype), frame, frame)
        if inputs.shift is not None:
            moved, rest = inputs.shift.restored(moved)
            self._remainders = rest.cpu().numpy()
        return moved.cpu().numpy()

    def score_samples(self, X: Array) -> Floats:
        """The log-density at each row of `X`: float32 if `X` is, unless precision is "float64"."""
        queries = self._queries(X)
        require_choice("mode", self.mode, get_args(_Mode))
        is_narrow = np.asarray(queries).dtype == np.float32 and self.precision != "float64"
        scores = self._log_density(queries, Estimate(laplace=self.mode == "laplace"))
        return scores.astype(np.float32 if is_narrow else np.float64, copy=False)

    def score(self, X: Array, y: object = None) -> float:
        """The mean log-density of `X`. scikit-learn's `KernelDensity` gives the sum."""
        scores = self.score_samples(X)
        if not len(scores):
            raise ValueError("X is empty, so it has no mean log-density")
        return float(scores.mean(dtype=np.float64))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Floats:
        """Random points from the density, (n_samples, d), in float64.

        Raises:
            NotImplementedError: In the mode "laplace", whose estimate can be negative.
        """
        if self.mode == "laplace":
            raise NotImplementedError("sample does not go with mode='laplace', which is no density")
        return self._drawn(n_samples, random_state, "gaussian")
