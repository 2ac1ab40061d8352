"""The searches on a CPU: screens in float32 vectors, and scores in float64."""

from flashkernels._pairs.search.cpu import shortlist
from flashkernels._pairs.search.cpu.exhaustive import ExhaustiveSearch
from flashkernels._pairs.search.cpu.grouped import GroupedSearch

__all__ = ["ExhaustiveSearch", "GroupedSearch", "shortlist"]
