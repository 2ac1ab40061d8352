"""The multilinear extensions of a prover's trace columns, evaluated exactly at one point."""

from flashkernels.gkr import reference
from flashkernels.gkr.evaluation import evaluate_columns, evaluate_tables
from flashkernels.gkr.fields import BABYBEAR, KOALABEAR, Field
from flashkernels.gkr.multilinear import eq_table, fix_last_variable
from flashkernels.gkr.trace import JaggedTrace, Placement

__all__ = [
    "BABYBEAR",
    "KOALABEAR",
    "Field",
    "JaggedTrace",
    "Placement",
    "eq_table",
    "evaluate_columns",
    "evaluate_tables",
    "fix_last_variable",
    "reference",
]
