"""The CPU back end, in Numba."""

from flashkernels.gkr.cpu.chunks import in_field, list_chunks
from flashkernels.gkr.cpu.elements import elementwise
from flashkernels.gkr.cpu.eq import eq_table, eq_tables
from flashkernels.gkr.cpu.folding import fold
from flashkernels.gkr.cpu.fractions import GROUP, add_pairs, leaves, sum_round
from flashkernels.gkr.cpu.products import dot
from flashkernels.gkr.cpu.transposing import transpose

exchange = play_rounds = None  # the host runs every transcript, with nothing to wait for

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
