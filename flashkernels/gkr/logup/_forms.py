"""Interactions as linear forms in the trace's cells, once the challenges are known."""

import numpy as np
import torch

from flashkernels.gkr._layers import Forms
from flashkernels.gkr.logup._integers import ONE
from flashkernels.gkr.logup._statement import Statement
from flashkernels.gkr.logup.interactions import CONSTANT, MULTIPLICITY
from flashkernels.gkr.logup.proof import Element
from flashkernels.gkr.trace import JaggedTrace


def linear_forms(
    trace: JaggedTrace, statement: Statement, alpha: Element, betas: list[Element]
) -> Forms:
    """On the host. A term's weight is its integer times the challenge of its slot."""
    p, count = trace.field.p, len(statement.interactions)
    numbers, slots, sources, columns, integers = statement.terms
    forms = 2 * numbers + (slots != MULTIPLICITY)
    weights = np.array([ONE, *betas], np.int64).take(slots, 0) * (integers % p)[:, None] % p

    reads = sources != CONSTANT
    constants = np.zeros((2 * count, 4), np.int64)
    constants[1::2] = alpha
    np.add.at(constants, forms[~reads], weights[~reads])

    firsts = [[x[name][0] if name in x else 0 for name in statement.tables] for x in trace._layout]
    offsets = np.array(firsts, np.int64)[sources[reads], statement.owners[numbers[reads]]]
    offsets += columns[reads] * statement.heights[numbers[reads]]
    bounds = forms[reads].searchsorted(np.arange(2 * count + 1))
    parts = (statement.heights, bounds, constants % p, offsets, weights.compress(reads, 0))
    return Forms(*map(torch.from_numpy, parts))
