"""A prover's GKR stage, exactly: field arithmetic, LogUp, and its trace's columns at a point."""

from flashkernels.gkr import logup, reference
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
    "logup",
    "reference",
]
