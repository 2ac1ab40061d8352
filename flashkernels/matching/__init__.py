"""Dictionary matching that stores no score matrix and picks the atoms that float64 picks."""

from flashkernels.matching import reference
from flashkernels.matching.matcher import DictionaryMatcher
from flashkernels.matching.result import MatchResult
from flashkernels.matching.selection import best_of

__all__ = ["DictionaryMatcher", "MatchResult", "best_of", "reference"]
