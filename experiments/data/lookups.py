"""Interactions for a shard of random cells, with the statistics of a core shard's."""

import numpy as np
from scipy.optimize import brentq

from experiments.data.shards import Table
from flashkernels.gkr.logup import Interaction, main, receive, send

INTERACTIONS, FRACTIONS = 730, 128e6
_TUPLE_LENGTHS = (4, 4, 9)  # of each kind: two like byte lookups, and one like a memory access


def core_like(tables: list[Table], seed: int) -> dict[str, list[Interaction]]:
    """Each send has a receive of the same tuple, so that any cells balance.

    A prover's work does not depend on what the tuples hold. The multiplicity is a column, and so is
    each value but the first, which joins two.
    """
    rng, interactions = np.random.default_rng(seed), {}
    for table, pairs in zip(tables, _pairs(tables), strict=True):
        own: list[Interaction] = []
        for kind in rng.integers(len(_TUPLE_LENGTHS), size=pairs).tolist():
            drawn = rng.integers(table.main_width, size=_TUPLE_LENGTHS[kind] + 2)
            multiplicity, high, low, *rest = map(main, drawn.tolist())
            own += (f(kind, [65536 * high + low, *rest], multiplicity) for f in (send, receive))
        interactions[table.name] = own
    return interactions


def _pairs(tables: list[Table]) -> list[int]:
    """In proportion to a table's width, times the power of its height that gives the fractions."""
    widths, heights = np.array([(table.main_width, table.height) for table in tables]).T

    def shares(power: float) -> np.ndarray:
        weights = widths * (heights + 32.0) ** power
        return INTERACTIONS / 2 * weights / weights.sum()

    power = brentq(lambda x: 2 * shares(x) @ heights - FRACTIONS, -1, 1)
    return np.diff(shares(power).cumsum().round(), prepend=0).astype(int).tolist()
