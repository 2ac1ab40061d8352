"""What the two scikit-learn estimators share: checking, scoring and pickling."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from flashkernels._runtime.arrays import Array, real_tensor, require_finite, require_unmasked
from flashkernels._runtime.columns import Names, column_names, require_same_order
from flashkernels._runtime.devices import Device, is_present
from flashkernels.kde import _rules
from flashkernels.kde._bandwidth import Bandwidth, frame_of
from flashkernels.kde._inputs import Inputs, checked_weights, read, require_same_columns
from flashkernels.kde._kernels import Kernel
from flashkernels.kde._problem import Precision

Floats = NDArray[np.floating[Any]]

_PICKLE_FORMAT = 1


class Estimator(DensityMixin, BaseEstimator):
    """A fit holds NumPy arrays alone, so its pickle opens on any machine."""

    bandwidth: Bandwidth
    device: Device | None
    precision: Precision | None
    samples_: Floats
    _column_names: Names | None = None  # scikit-learn checks them only if they are strings

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "samples_")

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: value.detach().cpu() if isinstance(value, torch.Tensor) else value
            for name, value in super().__getstate__().items()
        }
        return state | {"format": _PICKLE_FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise ValueError(
                f"this estimator was pickled in format {state['format']}, "
                f"and this release reads format {_PICKLE_FORMAT}: upgrade flashkernels"
            )
        super().__setstate__({name: value for name, value in state.items() if name != "format"})

    def _begin_fit(self, X: Array, sample_weight: Array | None) -> tuple[Floats, Inputs]:
        """Check the data, and set `sample_weight_`. The samples returned are a copy."""
        self.__dict__.pop("samples_", None)  # a fit that fails must not leave half of the last one
        require_same_columns(X, bandwidth=self.bandwidth)
        samples = self._validated(X, fitting=True).copy()
        self.sample_weight_: Floats | None = None
        if sample_weight is not None:
            if isinstance(sample_weight, Real):
                sample_weight = np.full(len(samples), sample_weight)
            weights = checked_weights("sample_weight", sample_weight, len(samples))
            self.sample_weight_ = weights.cpu().numpy().copy()
        return samples, read(samples, samples, self.sample_weight_, self.precision, self.device)

    def _set_bandwidth(self, value: Bandwidth, inputs: Inputs, kernel: Kernel) -> None:
        if isinstance(value, str):
            value = _rules.select("bandwidth", value, inputs, kernel)
        frame_of("bandwidth", value, inputs.data)
        h = real_tensor("bandwidth", value).cpu().double().numpy()
        self.bandwidth_: float | Floats = h.copy() if h.ndim else float(h)

    def _queries(self, X: Array) -> Floats:
        check_is_fitted(self)
        return self._validated(X, fitting=False)

    def _options(self) -> dict[str, Any]:
        """For a function that evaluates the fit, here or on a machine without the fit's GPU."""
        device = None if self.device is None else torch.device(self.device)
        if device and not is_present(device):
            message = f"device {self.device!r} is not available here, so the default one is used"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
            device = None
        return {"weights": self.sample_weight_, "precision": self.precision, "device": device}

    def _validated(self, X: Array, fitting: bool) -> Floats:
        require_unmasked("X", X)
        if _holds_times(X):
            raise ValueError("X holds dates or durations: convert them to numbers in one unit")
        names = column_names(X)
        if isinstance(X, torch.Tensor):
            X = real_tensor("X", X).cpu()
            X = (X.float() if X.dtype == torch.bfloat16 else X).numpy()
        points = validate_data(
            self,
            X,
            reset=fitting,
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
            ensure_min_samples=0,
        )
        if fitting:
            self._column_names = names
        require_same_order("X", names, "the fitted data", self._column_names)
        if fitting and not len(points):
            raise ValueError(f"X is empty: its shape is {points.shape}")
        require_finite("X", real_tensor("X", points))
        return points


def _holds_times(X: Any) -> bool:
    """scikit-learn would read them as counts of whatever unit they have, and NaT as -9e18."""
    dtypes = [X.dtype] if hasattr(type(X), "dtype") else getattr(X, "dtypes", [])
    return any(getattr(dtype, "kind", None) in ("m", "M") for dtype in dtypes)
