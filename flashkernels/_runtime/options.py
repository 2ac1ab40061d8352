"""Checks of the arguments that are not arrays."""

import operator
from collections.abc import Collection
from typing import Any

import torch


def whole_number(name: str, value: Any, least: int = 0) -> int:
    """`value` as an int of `least` or more. A size that `torch.compile` traces stays a symbol."""
    try:
        number: Any = value if isinstance(value, (int, torch.SymInt)) else operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(number, bool) or number < least:
        wanted = "a positive integer" if least == 1 else f"an integer of {least} or more"
        raise ValueError(f"{name} must be {wanted}, not {value!r}")
    return number


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def require_known_format(what: str, found: int, newest: int) -> None:
    """For the state of a pickle."""
    if found > newest:
        raise ValueError(
            f"this {what} was pickled in format {found}, "
            f"and this release reads format {newest}: upgrade flashkernels"
        )
