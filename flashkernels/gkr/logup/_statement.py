"""What the prover and the verifier both know beforehand, checked and put in one order."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from flashkernels._runtime.options import whole_number
from flashkernels.gkr.fields import Field
from flashkernels.gkr.logup._listing import Interactions as Interactions
from flashkernels.gkr.logup._listing import listing_of
from flashkernels.gkr.logup.transcript import Channel, Transcript

Shapes = Sequence[Mapping[str, tuple[int, int]]]

SECTIONS = ("preprocessed", "main")


class Statement:
    """A `Listing` of interactions, some of whose attributes it shares, and a trace's shapes.

    Attributes:
        heights: For each interaction, the height of its table.
        places: Those of the listing's that have rows.
        variables: The coordinates of the point at which the columns are evaluated.
    """

    def __init__(self, shapes: Shapes, interactions: Interactions, field: Field) -> None:
        self.shapes, self.field = _checked_shapes(shapes), field
        self.listing = listing = listing_of(interactions, field.p)
        self.tables, self.interactions = listing.tables, listing.interactions
        self.owners, self.label = listing.owners, listing.label
        self.longest_tuple = listing.longest_tuple
        table_heights = np.array([self._height(name) for name in self.tables], np.int64)
        self.heights = table_heights[self.owners]
        tallest = max(
            h if w else 0 for section in self.shapes for w, h in [(0, 0), *section.values()]
        )
        self.variables = max(max(tallest, int(self.heights.max())) - 1, 3).bit_length()
        self.interaction_variables = (len(self.interactions) - 1).bit_length()
        self._require_columns()
        self.places = listing.places.compress(table_heights[listing.places[1]] > 0, 1)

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
        return Channel(transcript, self.field, [bytes(commitment), header, *self.listing.encoded])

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

    def _require_columns(self) -> None:
        forms, sections, tables, columns, _ = self.listing.reads
        widths = np.array([[x.get(name, (0, 0))[0] for name in self.tables] for x in self.shapes])
        available = widths[sections, tables]
        for term in np.flatnonzero((columns < 0) | (columns >= available))[:1]:
            raise ValueError(
                f"{self.label(forms[term] // 2)} reads {SECTIONS[sections[term]]} column "
                f"{columns[term]}, which does not exist: the table has {available[term]}"
            )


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
