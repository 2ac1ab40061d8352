"""The searches on a CPU: screens in vectors of 16 or 32 bits, and scores in float64."""

from flashkernels._pairs.search.cpu import shortlist, walk
from flashkernels._pairs.search.cpu.exhaustive import ExhaustiveSearch
from flashkernels._pairs.search.cpu.grouped import GroupedSearch

__all__ = ["ExhaustiveSearch", "GroupedSearch", "shortlist", "walk"]
