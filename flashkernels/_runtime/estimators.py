"""The data that a scikit-learn estimator is given, checked."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import validate_data

from flashkernels._runtime.arrays import (
    Array,
    numeric_array,
    real_tensor,
    require_finite,
    require_unmasked,
)
from flashkernels._runtime.columns import column_names, require_same_order
from flashkernels._runtime.integers import ALL_EXACT, Split, remainders


def validated(estimator: Any, X: Array, fitting: bool) -> NDArray[Any]:
    """Finite rows of float32 or float64, or of 64-bit integers if float64 would round some.

    A fit records the columns that later calls must have.
    """
    require_unmasked("X", X)
    if _holds_times(X):
        raise ValueError("X holds dates or durations: convert them to numbers in one unit")
    names = column_names(X)
    if isinstance(X, torch.Tensor):
        X = real_tensor("X", X).cpu()
        X = (X.float() if X.dtype == torch.bfloat16 else X).numpy()
    points = validate_data(
        estimator,
        X,
        reset=fitting,
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,
        ensure_min_samples=0,
    )
    if fitting:
        estimator._column_names = names  # scikit-learn checks them only if they are strings
    require_same_order("X", names, "the fitted data", getattr(estimator, "_column_names", None))
    if fitting and not len(points):
        raise ValueError(f"X is empty: its shape is {points.shape}")
    require_finite("X", real_tensor("X", points))
    if points.size and max(points.max(), -points.min()) >= ALL_EXACT:
        given = numeric_array("X", X, real=True)
        return given if given.dtype.kind in "iu" else points
    return points


def with_remainders(X: Array, points: NDArray[Any]) -> NDArray[Any] | Split:
    """What `validated` gave, with what it rounded off large integers that stood beside floats."""
    rest = remainders(X, points) if points.dtype.kind == "f" else None
    return points if rest is None else Split(points, rest.numpy())


def _holds_times(X: Any) -> bool:
    """scikit-learn would read them as counts of whatever unit they have, and NaT as -9e18."""
    dtypes = [X.dtype] if hasattr(type(X), "dtype") else getattr(X, "dtypes", [])
    return any(getattr(dtype, "kind", None) in ("m", "M") for dtype in dtypes)
