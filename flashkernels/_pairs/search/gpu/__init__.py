"""The CUDA back end: a screen on the tensor cores, settled in float64."""

from flashkernels._pairs.search.gpu.exhaustive import ExhaustiveSearch
from flashkernels._pairs.search.gpu.grouped import GroupedSearch

__all__ = ["ExhaustiveSearch", "GroupedSearch"]
