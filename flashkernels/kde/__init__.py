"""Kernel density estimation: plain, score-debiased and Laplace-corrected."""

from typing import TYPE_CHECKING

from flashkernels._runtime.lazy import lazy_names as _lazy_names
from flashkernels.kde import compat, reference
from flashkernels.kde._explain import explain
from flashkernels.kde.functional import (
    cdf,
    debias,
    density,
    leave_one_out,
    log_density,
    score,
    select_bandwidth,
)
from flashkernels.kde.regression import regress

if TYPE_CHECKING:
    from flashkernels.kde.estimator import FlashSDKDE
    from flashkernels.kde.kernel_density import KernelDensity
    from flashkernels.kde.scipy_like import gaussian_kde

__all__ = [
    "FlashSDKDE",
    "KernelDensity",
    "cdf",
    "compat",
    "debias",
    "density",
    "explain",
    "gaussian_kde",
    "leave_one_out",
    "log_density",
    "reference",
    "regress",
    "score",
    "select_bandwidth",
]

__getattr__ = _lazy_names(
    __name__,
    FlashSDKDE="flashkernels.kde.estimator",
    KernelDensity="flashkernels.kde.kernel_density",
    gaussian_kde="flashkernels.kde.scipy_like",
)
