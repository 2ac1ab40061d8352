"""Fast kernels with stated error bounds, in Triton on CUDA and Numba on the CPU."""

from typing import TYPE_CHECKING

from flashkernels import gkr, jagged, kde, matching
from flashkernels._runtime.lazy import lazy_names as _lazy_names
from flashkernels.jagged import JaggedTensor, KeyedJaggedTensor
from flashkernels.matching import DictionaryMatcher

if TYPE_CHECKING:
    from flashkernels.kde.estimator import FlashSDKDE
    from flashkernels.kde.kernel_density import KernelDensity

__all__ = [
    "DictionaryMatcher",
    "FlashSDKDE",
    "JaggedTensor",
    "KernelDensity",
    "KeyedJaggedTensor",
    "gkr",
    "jagged",
    "kde",
    "matching",
]
__version__ = "0.2.0"

__getattr__ = _lazy_names(
    __name__,
    FlashSDKDE="flashkernels.kde.estimator",
    KernelDensity="flashkernels.kde.kernel_density",
)
