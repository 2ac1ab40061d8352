"""What a table's rows send and receive, as affine functions of their cells."""

from __future__ import annotations  # so that help() shows the types by their short names

import operator
import struct
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from flashkernels._runtime.options import whole_number
from flashkernels.gkr.logup import _sums

# The source of a term. The first two are the sections of a trace.
PREPROCESSED, MAIN, CONSTANT = range(3)
# The slot of a term. An interaction's values follow these two.
MULTIPLICITY, KIND = range(2)


@dataclass(frozen=True)
class Affine:
    """A sum of a row's cells times integers, plus an integer.

    Start from `main(i)` and `preprocessed(i)`, and combine them with +, - and *.
    """

    terms: tuple[tuple[int, int, int], ...]  # (source, column, weight), in order

    def __add__(self, other: Affine | int) -> Affine:
        return _combined((1, self), (1, other))

    def __sub__(self, other: Affine | int) -> Affine:
        return _combined((1, self), (-1, other))

    def __rsub__(self, other: int) -> Affine:
        return _combined((-1, self), (1, other))

    def __mul__(self, factor: int) -> Affine:
        if isinstance(factor, Affine):
            raise ValueError("a product of two columns is not affine: give it a column of its own")
        return _combined((_integer("a column's factor", factor), self))

    def __neg__(self) -> Affine:
        return self * -1

    __radd__, __rmul__ = __add__, __mul__

    if not TYPE_CHECKING:  # where it would make every attribute seem to exist

        def __getattr__(self, name: str) -> _sums.Terms:
            """The result of arithmetic holds a `_sum`, and gets its `terms` when they are read."""
            if name != "terms":
                return object.__getattribute__(self, name)
            return vars(self).setdefault(name, _sums.merged(self._sum))

    def __getstate__(self) -> dict[str, _sums.Terms]:
        return {"terms": self.terms}

    def __repr__(self) -> str:
        names = {PREPROCESSED: "preprocessed", MAIN: "main"}
        parts = (
            f"{weight} * " * (weight != 1) + f"{names[source]}({column})"
            if source in names
            else str(weight)
            for source, column, weight in self.terms
        )
        return " + ".join(parts) or "0"


@dataclass(frozen=True)
class Interaction:
    """Each row adds multiplicity / (alpha + beta[0] kind + the sum of beta[i + 1] values[i]).

    Make one with `send`, or with `receive`, which negates the multiplicity.
    """

    kind: int
    values: tuple[Affine, ...]
    multiplicity: Affine

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(self.values))  # a list could change later
        if not all(isinstance(x, Affine) for x in (self.multiplicity, *self.values)):
            raise ValueError("make an Interaction with logup.send or logup.receive")

    @cached_property
    def _encoded(self) -> bytes:
        """(slot, source, column, weight) for each term, as little-endian int64."""
        slots = (self.multiplicity, Affine(((CONSTANT, 0, self.kind),)), *self.values)
        numbers = [
            x for slot, form in enumerate(slots) for term in form.terms for x in (slot, *term)
        ]
        try:
            return struct.pack(f"<{len(numbers)}q", *numbers)
        except struct.error:
            raise ValueError(f"{self} has a number beyond 63 bits: reduce it modulo p") from None


def main(column: int) -> Affine:
    """A row's cell in this column of its table's main part."""
    return Affine(((MAIN, whole_number("column", column), 1),))


def preprocessed(column: int) -> Affine:
    """A row's cell in this column of its table's preprocessed part."""
    return Affine(((PREPROCESSED, whole_number("column", column), 1),))


def send(kind: int, values: Iterable[Affine | int], multiplicity: Affine | int = 1) -> Interaction:
    """Each row sends a tuple of values, `multiplicity` times. Only its own kind can receive it."""
    if not isinstance(values, Iterable) or isinstance(values, (str, bytes, Set, Mapping)):
        raise ValueError(f"values must be a list such as [main(0), main(1) + 4], not {values!r}")
    forms = tuple(_affine("a value", value) for value in values)
    return Interaction(whole_number("kind", kind), forms, _affine("multiplicity", multiplicity))


def receive(
    kind: int, values: Iterable[Affine | int], multiplicity: Affine | int = 1
) -> Interaction:
    """Each row receives a tuple of values, `multiplicity` times."""
    return send(kind, values, -_affine("multiplicity", multiplicity))


def _combined(*parts: tuple[int, Affine | int]) -> Affine:
    """The sum of each part times its factor, with no pass over the terms of a long part."""

    def as_sum(part: Affine | int) -> _sums.Sum:
        held = vars(_affine("a term", part))
        return _sums.of_terms(held["terms"]) if "terms" in held else held["_sum"]

    combined = Affine.__new__(Affine)
    vars(combined)["_sum"] = _sums.of_parts(*((factor, as_sum(part)) for factor, part in parts))
    return combined


def _affine(name: str, value: Affine | int) -> Affine:
    if isinstance(value, Affine):
        return value
    constant = _integer(f"{name} that reads no column", value)
    return Affine(((CONSTANT, 0, constant),) if constant else ())


def _integer(name: str, value: int) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be an integer, not {value!r}") from None
