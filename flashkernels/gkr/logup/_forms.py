"""Interactions as linear forms in the trace's cells, once the challenges are known."""

import numpy as np
import torch

from flashkernels.gkr._layers import Forms
from flashkernels.gkr.logup._integers import ONE
from flashkernels.gkr.logup._statement import Statement
from flashkernels.gkr.logup.proof import Element
from flashkernels.gkr.trace import JaggedTrace


def linear_forms(
    trace: JaggedTrace, statement: Statement, alpha: Element, betas: list[Element]
) -> Forms:
    """On the host. A term's weight is its integer times the challenge of its slot."""
    p, listing = trace.field.p, statement.listing
    weights = np.array([ONE, *betas], np.int64)[listing.slots] * listing.integers[:, None] % p

    constants = np.zeros((2 * len(listing.interactions), 4), np.int64)
    constants[1::2] = alpha
    for sums, added in zip(constants.T, weights.take(listing.constants.weights, 0).T, strict=True):
        np.add.at(sums, listing.constants.forms, added)

    reads, heights = listing.reads, statement.heights
    firsts = [[x[name][0] if name in x else 0 for name in listing.tables] for x in trace._layout]
    offsets = np.array(firsts, np.int64)[reads.sections, reads.tables]
    offsets += reads.columns * heights[reads.forms >> 1]
    parts = (heights, listing.bounds, constants % p, offsets, weights.take(reads.weights, 0))
    return Forms(*map(torch.from_numpy, parts))
