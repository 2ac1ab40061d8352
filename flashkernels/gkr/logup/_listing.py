"""The interactions in one order, with all that follows from them whatever a trace's heights.

Every shard of a machine has the same interactions, so recent listings are kept.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flashkernels.gkr.logup.interactions import CONSTANT, MULTIPLICITY, Interaction

Interactions = Mapping[str, Sequence[Interaction]]


class Terms(NamedTuple):
    """In the order of their forms, which are numbered as in `Forms`."""

    forms: NDArray[Any]
    sections: NDArray[Any]
    tables: NDArray[Any]
    columns: NDArray[Any]
    weights: NDArray[Any]  # indices into a listing's `slots` and `integers`


class Listing:
    """Interactions are numbered by their tables' names, and then as they were listed.

    Attributes:
        tables: The names of the tables that have interactions.
        owners: For each interaction, the index of its table.
        encoded: What a transcript absorbs.
        reads, constants: The terms that read a column, and the others.
        bounds: Where each form starts among `reads`, and where the last ends.
        slots, integers: Each pair of a slot and a weight mod p that some term has.
        places: Three rows: the section, the table's index and the column, in that order, of each
            column that a term reads.
    """

    def __init__(self, listed: Interactions, p: int) -> None:
        for name, own in listed.items():
            if not all(isinstance(x, Interaction) for x in own):
                raise _not_a_list(name)
        self.tables = list(listed)
        self.interactions = [x for own in listed.values() for x in own]
        self.owners = np.repeat(np.arange(len(listed)), [len(own) for own in listed.values()])
        self.longest_tuple = self._longest_tuple(p)

        encoded = [x._encoded for x in self.interactions]
        counts = np.array(list(map(len, encoded))) // 32
        lengths = [len(x.values) for x in self.interactions]
        self.encoded = np.array([self.owners, lengths, counts], "<i8").tobytes(), b"".join(encoded)

        numbers = np.repeat(np.arange(len(encoded)), counts)
        slots, sources, columns, integers = np.frombuffer(self.encoded[1], "<i8").reshape(-1, 4).T
        pairs, weights = np.unique(slots * p + integers % p, return_inverse=True)
        self.slots, self.integers = np.divmod(pairs, p)
        forms = 2 * numbers + (slots != MULTIPLICITY)
        terms = np.array([forms, sources, self.owners[numbers], columns, weights])
        self.reads = Terms(*terms.compress(sources != CONSTANT, 1))
        self.constants = Terms(*terms.compress(sources == CONSTANT, 1))
        self.bounds = self.reads.forms.searchsorted(np.arange(2 * len(encoded) + 1))

        places = np.array([self.reads.sections, self.reads.tables, self.reads.columns])
        places = places.take(np.lexsort(places[::-1]), 1)
        self.places = places.compress(np.diff(places, prepend=-1).any(0), 1)

    def label(self, number: int) -> str:
        owner = self.owners[number]
        first = self.owners.searchsorted(owner)
        return f"interaction {number - first} of table {self.tables[owner]!r}"

    def _longest_tuple(self, p: int) -> int:
        """Within a kind, lengths must agree, or (x) could be received as (x, 0)."""
        lengths: dict[int, int] = {}
        for number, x in enumerate(self.interactions):
            if not 0 <= x.kind < p:
                raise ValueError(f"{self.label(number)} has kind {x.kind}, outside 0 to p - 1")
            if lengths.setdefault(x.kind, len(x.values)) != len(x.values):
                raise ValueError(
                    f"{self.label(number)} has {len(x.values)} values, where another of kind "
                    f"{x.kind} has {lengths[x.kind]}"
                )
        return max(lengths.values())


@dataclass(frozen=True)
class _Key:
    """Interactions never change, and a key keeps its own alive, so their ids stand for them."""

    ids: tuple[tuple[object, ...], ...]
    listed: Interactions = field(compare=False)


def listing_of(interactions: Interactions, p: int) -> Listing:
    if not isinstance(interactions, Mapping) or not all(isinstance(x, str) for x in interactions):
        raise ValueError("interactions must be a dict from a table's name to a list")
    for name, own in interactions.items():
        if not isinstance(own, Sequence):
            raise _not_a_list(name)
    listed = {name: tuple(own) for name in sorted(interactions) if (own := interactions[name])}
    if not listed:
        raise ValueError("there are no interactions to prove")
    ids = tuple((name, id(type(name)), *map(id, own)) for name, own in listed.items())
    return _recent(_Key(ids, listed), p)


@lru_cache(16)
def _recent(key: _Key, p: int) -> Listing:
    return Listing(key.listed, p)


def _not_a_list(name: str) -> ValueError:
    return ValueError(f"the interactions of {name!r} must be a list of sends and receives")
