"""Small jobs in a prime field, in plain torch."""

from torch import Tensor

from flashkernels import gkr


def inverse(a: Tensor, field: gkr.Field) -> Tensor:
    """a^(p - 2) in the base field, taking four bits of the exponent at a time."""
    powers = [a.long()]  # the first to the fifteenth
    for _ in range(14):
        powers.append((powers[-1] * powers[0]).remainder_(field.p))
    first, *digits = (int(digit, 16) for digit in f"{field.p - 2:x}")
    result = powers[first - 1].clone()
    for digit in digits:
        for _ in range(4):
            result.mul_(result).remainder_(field.p)
        if digit:
            result.mul_(powers[digit - 1]).remainder_(field.p)
    return result.int()


def checked_copy(table: Tensor, field: gkr.Field) -> Tensor:
    """A (width, height) table's cells, column after column, once all are found in the field."""
    cells = table.flatten()
    low, high = cells.aminmax()
    if (low < 0) | (high >= field.p):
        raise ValueError("a cell is outside the field")
    return cells
