"""The CUDA back end, in Triton."""

from flashkernels.gkr.gpu.chunks import in_field, list_chunks
from flashkernels.gkr.gpu.elements import elementwise
from flashkernels.gkr.gpu.eq import eq_table, eq_tables
from flashkernels.gkr.gpu.folding import fold
from flashkernels.gkr.gpu.fractions import GROUP, add_pairs, leaves, sum_round
from flashkernels.gkr.gpu.products import dot
from flashkernels.gkr.gpu.transcript import exchange
from flashkernels.gkr.gpu.transposing import transpose

play_rounds = sum_round

__all__ = [
    "GROUP",
    "add_pairs",
    "dot",
    "elementwise",
    "eq_table",
    "eq_tables",
    "exchange",
    "fold",
    "in_field",
    "leaves",
    "list_chunks",
    "play_rounds",
    "sum_round",
    "transpose",
]
