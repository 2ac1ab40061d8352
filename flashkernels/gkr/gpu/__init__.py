"""The CUDA back end, in Triton."""

from flashkernels.gkr.gpu.chunks import in_field, list_chunks
from flashkernels.gkr.gpu.elements import elementwise
from flashkernels.gkr.gpu.eq import eq_table
from flashkernels.gkr.gpu.folding import fold
from flashkernels.gkr.gpu.fractions import GROUP, add_pairs, leaves, sum_round
from flashkernels.gkr.gpu.products import dot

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
