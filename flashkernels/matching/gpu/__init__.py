"""The CUDA back end: a screen on the tensor cores, settled in float64."""

from flashkernels.matching.gpu.exhaustive import ExhaustiveSearch
from flashkernels.matching.gpu.grouped import GroupedSearch

__all__ = ["ExhaustiveSearch", "GroupedSearch"]
