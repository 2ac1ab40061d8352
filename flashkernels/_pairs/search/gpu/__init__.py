"""The searches on a GPU: screens on the tensor cores, and scores in float64."""

from flashkernels._pairs.search.gpu import shortlist, walk
from flashkernels._pairs.search.gpu.exhaustive import ExhaustiveSearch
from flashkernels._pairs.search.gpu.grouped import GroupedSearch

__all__ = ["ExhaustiveSearch", "GroupedSearch", "shortlist", "walk"]
