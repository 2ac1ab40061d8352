"""What the two scikit-learn estimators share: checking, scoring and pickling."""

import pickle
import warnings
from numbers import Real
from typing import Any

import numpy as np
import scipy.stats
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from flashkernels._pairs.sums.problem import Method, Precision
from flashkernels._pairs.sums.progress import bar
from flashkernels._pairs.sums.shapes import Kernel
from flashkernels._runtime.arrays import Array, real_tensor
from flashkernels._runtime.devices import Device, is_present
from flashkernels._runtime.estimators import validated, with_remainders
from flashkernels._runtime.integers import Split
from flashkernels._runtime.options import require_known_format
from flashkernels.kde._bandwidth import rules
from flashkernels.kde._bandwidth.forms import Bandwidth, frame_of
from flashkernels.kde._density import Estimate
from flashkernels.kde._fitted import Fitted, frozen
from flashkernels.kde._inputs import (
    Inputs,
    checked_weights,
    read,
    require_same_columns,
)
from flashkernels.kde._spaces.shapes import Bounds, Box, PerAxis, SpaceOptions

Floats = NDArray[np.floating[Any]]

_PICKLE_FORMAT = 3
_READ_ONLY = ("samples_", "sample_weight_", "bandwidth_")
_PLAIN_TYPES = (np.dtype(np.float64), np.dtype(np.float32))


class Estimator(DensityMixin, BaseEstimator):
    """A pickle holds NumPy arrays alone, and so opens on any machine."""

    bandwidth: Bandwidth
    device: Device | None
    precision: Precision | None
    method: Method
    progress: bool
    bounds: Bounds | None
    period: PerAxis
    metric: str
    samples_: NDArray[Any]
    _remainders: Floats | None  # of `samples_`, if they are floats that stand for large integers

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "samples_")

    def __setattr__(self, name: str, value: Any) -> None:
        """Calls keep what they work out from the fit, so any change to it must come this way."""
        if name in _READ_ONLY and (np.ndim(value) or isinstance(value, np.ndarray | torch.Tensor)):
            value = frozen(value)
        if name == "samples_" and self.__sklearn_is_fitted__():
            self._remainders = None  # they belonged to the old ones
        super().__setattr__(name, value)
        self.__dict__.pop("_kept", None)

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: value.detach().cpu() if isinstance(value, torch.Tensor) else value
            for name, value in super().__getstate__().items()
            if name != "_kept"
        }
        return state | {"format": _PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("estimator", state["format"], _PICKLE_FORMAT)
        if state["format"] == 1:
            added = {"method": "auto", "progress": False, "bounds": None, "period": None}
            state = added | {"metric": "euclidean"} | state
        if state["format"] <= 2 and "samples_" in state:
            state = {"_remainders": None} | state
        apart = ("format", *_READ_ONLY)
        super().__setstate__({name: value for name, value in state.items() if name not in apart})
        for name in state.keys() & _READ_ONLY:
            setattr(self, name, state[name])

    def _begin_fit(self, X: Array, sample_weight: Array | None) -> tuple[Floats, Inputs]:
        """Check the data, and set `sample_weight_`."""
        self.__dict__.pop("samples_", None)  # a fit that fails must not leave half of the last one
        require_same_columns(X, None, self._where(), bandwidth=self.bandwidth)
        samples = self._points(X, fitting=True)
        self.sample_weight_: Floats | None = None
        if sample_weight is not None:
            if isinstance(sample_weight, Real):
                sample_weight = np.full(len(samples), sample_weight)
            weights = checked_weights("sample_weight", sample_weight, len(samples))
            self.sample_weight_ = weights.cpu().numpy()
        options = self.sample_weight_, self.precision, self.device, self.method
        points = with_remainders(X, samples)
        self._remainders = points.remainders if isinstance(points, Split) else None
        return samples, read(points, points, *options, where=self._where())

    def _set_bandwidth(self, value: Bandwidth, inputs: Inputs, kernel: Kernel) -> None:
        if isinstance(value, str):
            with bar(self.progress and value == "cv"):
                value = rules.select("bandwidth", value, inputs, kernel)
        frame = frame_of("bandwidth", value, inputs.data)
        if inputs.space is not None:
            frame.require_fits(inputs.space)
        h = real_tensor("bandwidth", value).cpu().double().numpy()
        self.bandwidth_: float | Floats = h if h.ndim else float(h)

    def _queries(self, X: Array) -> Floats | Split:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        if (  # scikit-learn's checks take longer than a small sum, and would pass this as it is
            type(X) is np.ndarray
            and X.dtype in _PLAIN_TYPES
            and X.shape[1:] == self.samples_.shape[1:]
            and not hasattr(self, "feature_names_in_")
            and self.bounds is None
            and np.isfinite(X).all()
        ):
            return X
        return with_remainders(X, self._points(X, fitting=False))

    def _log_density(self, queries: Floats | Split, estimate: Estimate) -> Floats:
        where = self._where()
        version = where.named and pickle.dumps(where)  # a list of bounds can change in place
        kept = self.__dict__.get("_kept")
        if kept is None or kept[0] != version:
            fitted = Fitted(self._samples(), self.bandwidth_, self.sample_weight_, where)
            kept = self.__dict__["_kept"] = version, fitted
        options = self.precision, self._device(), self.method
        with bar(self.progress):
            scores: Floats = kept[1].log_density(queries, estimate, *options).cpu().numpy()
        return scores

    def _samples(self) -> Floats | Split:
        return self.samples_ if self._remainders is None else Split(self.samples_, self._remainders)

    def _points(self, X: Array, fitting: bool) -> Floats:
        points = validated(self, X, fitting)
        if self.bounds is None or points.dtype.kind != "f":
            return points
        wide = real_tensor("X", points)
        box = self._where().space_for(wide)
        assert isinstance(box, Box)
        return box.restored(wide, real_tensor("X", X).dtype).numpy()

    def _device(self) -> torch.device | None:
        """On which to evaluate the fit, here or on a machine without the fit's GPU."""
        device = None if self.device is None else torch.device(self.device)
        if device and not is_present(device):
            message = f"device {self.device!r} is not available here, so the default one is used"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
            return None
        return device

    def _where(self) -> SpaceOptions:
        return SpaceOptions(self.bounds, self.period, self.metric)

    def _drawn(self, count: int, random_state: Any, kernel: Kernel) -> Floats:
        """Samples by their weights, plus the Gaussian or the tophat kernel's noise."""
        check_is_fitted(self)
        if self.metric == "haversine":
            raise NotImplementedError("sample does not go with metric='haversine'")
        random, (n, d) = check_random_state(random_state), self.samples_.shape
        w = np.ones(n) if self.sample_weight_ is None else self.sample_weight_
        ends = (w / w.max()).cumsum()
        rows = ends.searchsorted(ends[-1] * random.random_sample(count), side="right")
        noise = random.standard_normal((count, d))
        if kernel == "tophat":  # the normal's quantile of length becomes the ball's
            length = np.linalg.norm(noise, axis=1, keepdims=True)
            noise *= scipy.stats.chi.cdf(length, d) ** (1 / d) / length
        h = np.asarray(self.bandwidth_)
        noise = noise @ np.linalg.cholesky(h).T if h.ndim == 2 else noise * h
        points = torch.from_numpy(self.samples_[rows] + noise)
        box = self._where().space_for(points)
        return (box.folded(points) if isinstance(box, Box) else points).numpy()
