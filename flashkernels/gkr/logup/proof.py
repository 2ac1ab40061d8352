"""A proof, and what is left to show once it is accepted. Both hold plain lists of integers."""

from typing import NamedTuple

Element = list[int]  # of the extension: four canonical coefficients, the constant first


class InvalidProof(ValueError):
    """The verifier rejects the proof. The message names the check that failed."""


class Layer(NamedTuple):
    """The sumcheck that leads from a claim about one layer to a claim about the one below."""

    rounds: list[list[Element]]  # the constant and the leading coefficient of each quadratic
    ends: list[Element]  # n0, d0, n1 and d1 at the point that the rounds chose


class Proof(NamedTuple):
    outputs: list[list[Element]]  # n0, d0, n1 and d1: each interaction's last two fractions
    layers: list[Layer]  # from the outputs down to the trace
    columns: list[Element]  # the values of the columns that an interaction reads


class Opening(NamedTuple):
    """A commitment scheme must still show that these columns have these values at this point.

    Each dict leads from a table's name and a column's index to the value, as `evaluate_tables`
    defines it. They hold the columns that an interaction reads, in tables that have rows.
    """

    point: list[Element]
    preprocessed: dict[str, dict[int, Element]]
    main: dict[str, dict[int, Element]]
