"""Small jobs in a prime field, in plain torch."""

from collections.abc import Callable

from torch import Tensor
from torch.nn.functional import pad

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


def sum_of_terms(a: Tensor, b: Tensor, c: Tensor, field: gkr.Field) -> Tensor:
    """The sum over the rows of a + b - c, which fits in int64 and is reduced once."""
    return a.long().add_(b).sub_(c).sum(0).remainder_(field.p).int()


def eq_table(point: Tensor, field: gkr.Field, multiply: Callable[..., Tensor]) -> Tensor:
    """Doubled in place for each coordinate. `multiply` takes (n, 4), (1, 4) and the field."""
    table = point.new_zeros(1 << len(point), 4)
    table[:1, :1] = 1
    for done, z in enumerate(point.flip(0).split(1)):
        low, high = table[: 2 << done].chunk(2)
        low.sub_(high.copy_(multiply(low, z, field))).remainder_(field.p)
    return table


def fix_last_variable(table: Tensor, z: Tensor, field: gkr.Field) -> Tensor:
    """Of cells in the base field, (width, height)."""
    even, odd = pad(table, (0, table.shape[1] % 2)).unflatten(1, (-1, 2)).unbind(2)
    folded = (odd - even)[..., None] * z.long()
    folded[..., 0].add_(even)
    return folded.remainder_(field.p).int()


def checked_copy(table: Tensor, field: gkr.Field) -> Tensor:
    """A (width, height) table's cells, column after column, once all are found in the field."""
    cells = table.flatten()
    low, high = cells.aminmax()
    if (low < 0) | (high >= field.p):
        raise ValueError("a cell is outside the field")
    return cells
