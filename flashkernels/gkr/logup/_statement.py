"""What the prover and the verifier both know beforehand, checked and put in one order."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flashkernels._runtime.options import whole_number
from flashkernels.gkr.fields import Field
from flashkernels.gkr.logup.interactions import CONSTANT, Interaction
from flashkernels.gkr.logup.transcript import Channel, Transcript

Shapes = Sequence[Mapping[str, tuple[int, int]]]
Interactions = Mapping[str, Sequence[Interaction]]

SECTIONS = ("preprocessed", "main")


class Statement:
    """Interactions are numbered by their tables' names, and then as they were listed.

    Attributes:
        tables: The names of the tables that have interactions.
        owners, heights: For each interaction, the index of its table, and that table's height.
        terms: Five rows: each term's interaction, slot, source, column and weight.
        places: Three rows: the section, the table's index and the column, in that order, of each
            column that a term reads, if it has rows.
        variables: The coordinates of the point at which the columns are evaluated.
    """

    def __init__(self, shapes: Shapes, interactions: Interactions, field: Field) -> None:
        self.shapes, self.field = _checked_shapes(shapes), field
        listed = _checked_interactions(interactions)
        self.tables = list(listed)
        self.interactions = [x for own in listed.values() for x in own]
        self.owners = np.repeat(np.arange(len(listed)), [len(own) for own in listed.values()])
        self.heights = np.array([self._height(name) for name in listed], np.int64)[self.owners]
        tallest = max(
            h if w else 0 for section in self.shapes for w, h in [(0, 0), *section.values()]
        )
        self.variables = max(max(tallest, int(self.heights.max())) - 1, 3).bit_length()
        self.interaction_variables = (len(self.interactions) - 1).bit_length()
        self.longest_tuple = self._longest_tuple()

        encoded = [x._encoded for x in self.interactions]
        self._bytes = b"".join(encoded)
        self._term_counts = np.array(list(map(len, encoded)), "<i8") // 32
        numbers = np.repeat(np.arange(len(encoded)), self._term_counts)
        self.terms = np.vstack([numbers, np.frombuffer(self._bytes, "<i8").reshape(-1, 4).T])
        self.places = self._columns_read()

    @cached_property
    def read(self) -> list[tuple[int, str, int]]:
        """`places` as (section, the table's name, column)."""
        places = zip(*self.places.tolist(), strict=True)
        return [(section, self.tables[table], column) for section, table, column in places]

    def channel(self, commitment: bytes, transcript: Transcript | None) -> Channel:
        """The transcript, once it has absorbed the commitment and all of this statement."""
        if not isinstance(commitment, (bytes, bytearray, memoryview)):
            raise ValueError(f"commitment must be bytes, not {type(commitment).__name__}")
        header = json.dumps([self.field.p, self.field.w, self.shapes, self.tables]).encode()
        lengths = [len(x.values) for x in self.interactions]
        counts = np.array([self.owners, lengths, self._term_counts], "<i8").tobytes()
        return Channel(transcript, self.field, [bytes(commitment), header, counts, self._bytes])

    def label(self, number: int) -> str:
        owner = self.owners[number]
        first = self.owners.searchsorted(owner)
        return f"interaction {number - first} of table {self.tables[owner]!r}"

    def _height(self, name: str) -> int:
        parts = [section[name] for section in self.shapes if name in section]
        if not parts:
            raise ValueError(f"interactions names the table {name!r}, which the trace lacks")
        heights = [height for width, height in parts if width] or [parts[-1][1]]
        if heights[0] != heights[-1]:
            raise ValueError(
                f"table {name!r} has {heights[0]} preprocessed rows and {heights[1]} main ones, "
                "and its interactions need the two to be equal"
            )
        return heights[0]

    def _longest_tuple(self) -> int:
        """Within a kind, lengths must agree, or (x) could be received as (x, 0)."""
        lengths: dict[int, int] = {}
        for number, x in enumerate(self.interactions):
            if not 0 <= x.kind < self.field.p:
                raise ValueError(f"{self.label(number)} has kind {x.kind}, outside 0 to p - 1")
            if lengths.setdefault(x.kind, len(x.values)) != len(x.values):
                raise ValueError(
                    f"{self.label(number)} has {len(x.values)} values, where another of kind "
                    f"{x.kind} has {lengths[x.kind]}"
                )
        return max(lengths.values())

    def _columns_read(self) -> NDArray[Any]:
        numbers, _, sections, columns, _ = self.terms.compress(self.terms[2] != CONSTANT, 1)
        widths = np.array([[x.get(name, (0, 0))[0] for name in self.tables] for x in self.shapes])
        available = widths[sections, self.owners[numbers]]
        for term in np.flatnonzero((columns < 0) | (columns >= available))[:1]:
            raise ValueError(
                f"{self.label(numbers[term])} reads {SECTIONS[sections[term]]} column "
                f"{columns[term]}, which does not exist: the table has {available[term]}"
            )
        shape = (*widths.shape, int(columns.max(initial=0)) + 1)
        keys = np.ravel_multi_index((sections, self.owners[numbers], columns), shape)
        keys = np.sort(keys[self.heights[numbers] > 0])
        return np.array(np.unravel_index(keys[np.diff(keys, prepend=-1) > 0], shape))


def _checked_shapes(shapes: Shapes) -> list[dict[str, tuple[int, int]]]:
    try:
        preprocessed, main = (
            {
                name: (whole_number("a width", width), whole_number("a height", height))
                for name, (width, height) in sorted(section.items())
            }
            for section in shapes
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise ValueError(
            f"shapes must be two dicts from a name to (width, height), as trace.shapes is: {error}"
        ) from None
    if any(size >> 48 for shape in (*preprocessed.values(), *main.values()) for size in shape):
        raise ValueError("shapes has a width or a height of 2^48 or more")
    return [preprocessed, main]


def _checked_interactions(interactions: Interactions) -> dict[str, Sequence[Interaction]]:
    if not isinstance(interactions, Mapping) or not all(isinstance(x, str) for x in interactions):
        raise ValueError("interactions must be a dict from a table's name to a list")
    for name, own in interactions.items():
        if not isinstance(own, Sequence) or not all(isinstance(x, Interaction) for x in own):
            raise ValueError(f"the interactions of {name!r} must be a list of sends and receives")
    if not any(interactions.values()):
        raise ValueError("there are no interactions to prove")
    return {name: interactions[name] for name in sorted(interactions) if interactions[name]}
