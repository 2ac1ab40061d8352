"""What becomes of a row's summed gradient. Both back ends compile these plain functions.

    GRADIENT   it is stored
    SGD        row -= rate g
    ADAGRAD    first += g^2, and row -= rate g / (sqrt(first) + epsilon)
    ROW_WISE   the same, with one `first` for a row, which gains the mean of g^2
    ADAM       `first` and `second` follow g and g^2,
               and row -= rate first / (sqrt(second) + epsilon)

`first` and `second` are the row's *state*, in float32.
"""

from typing import Any, NamedTuple

from numpy import exp, floor, log, sqrt
from torch import Tensor

GRADIENT, SGD, ADAGRAD, ROW_WISE, ADAM = range(5)


class Rule(NamedTuple):
    """The tensors have an entry for each table."""

    kind: int
    epsilon: float = 0.0
    first_decay: float = 0.0  # Adam's 1 - beta, or Adagrad's decay of the rate
    second_decay: float = 0.0
    rates: Tensor | None = None
    steps: Tensor | None = None  # that have been taken, this one included


def rate_of(rate: Any, steps: Any, first_decay: Any, second_decay: Any, KIND: Any) -> Any:
    """That of one step, in float64. Adam's makes up for a state that started at 0."""
    if KIND == ADAM:
        first, second = exp(steps * log(1 - first_decay)), exp(steps * log(1 - second_decay))
        rate = rate * sqrt(1 - second) / (1 - first)
    else:
        rate = rate / (1 + (steps - 1) * first_decay)
    return rate


def advanced(
    gradient: Any, square: Any, first: Any, second: Any,
    epsilon: Any, first_decay: Any, second_decay: Any, KIND: Any,
) -> Any:  # fmt: skip
    """The direction of an entry's step, and its new state. `square` is its share of g^2."""
    if KIND == ADAM:
        first += (gradient - first) * first_decay
        second += (square - second) * second_decay
        gradient = first / (sqrt(second) + epsilon)
    elif KIND != SGD:
        first += square
        gradient = gradient / (sqrt(first) + epsilon)
    return gradient, first, second


def rounded_at_random(value: Any, spacing: Any, row: Any, column: Any, steps: Any) -> Any:
    """To one of the two nearest multiples of `spacing`, so that the mean is the value itself.

    The draw is a hash of the last three, which are 64-bit integers, and so the same in every run.
    """
    bits = ((row << 20) + column) * 0x2545F4914F6CDD1D + steps * 0x5851F42D4C957F2D
    bits = (bits ^ (bits >> 29)) * 0x3C79AC492BA7B653
    bits = (bits ^ (bits >> 32)) * 0x1C69B3F74AC4AE35
    multiples = value / spacing
    whole = floor(multiples)
    return (whole + ((bits >> 40 & 0xFFFFFF) < (multiples - whole) * 0x1000000)) * spacing
