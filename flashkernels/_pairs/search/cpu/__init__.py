"""The CPU back end: a float32 screen with vector lanes over queries, settled in float64."""

from flashkernels._pairs.search.cpu.exhaustive import ExhaustiveSearch
from flashkernels._pairs.search.cpu.grouped import GroupedSearch

__all__ = ["ExhaustiveSearch", "GroupedSearch"]
