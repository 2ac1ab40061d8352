"""The CPU back end, in Numba."""

from flashkernels.gkr.cpu.chunks import in_field, list_chunks
from flashkernels.gkr.cpu.elements import elementwise
from flashkernels.gkr.cpu.eq import eq_table
from flashkernels.gkr.cpu.folding import fold
from flashkernels.gkr.cpu.fractions import GROUP, add_pairs, leaves, sum_round
from flashkernels.gkr.cpu.products import dot

__all__ = [
    "GROUP",
    "add_pairs",
    "dot",
    "elementwise",
    "eq_table",
    "fold",
    "in_field",
    "leaves",
    "list_chunks",
    "sum_round",
]
