"""The definition in Python's own integers, which shares no arithmetic with the library."""

import pytest
import torch

from flashkernels.gkr import BABYBEAR, KOALABEAR

fields = pytest.mark.parametrize("field", [KOALABEAR, BABYBEAR], ids=lambda field: field.name)


def draw(field, *shape):
    """Elements, of which about a quarter are 0 and a quarter p - 1."""
    values, kind = torch.randint(field.p, shape), torch.randint(4, shape)
    return values.masked_fill(kind == 0, 0).masked_fill(kind == 1, field.p - 1)


def times(a, b, field):
    product = [0] * 7
    for i, x in enumerate(a):
        for j, y in enumerate(b):
            product[i + j] += x * y
    return [
        (low + field.w * high) % field.p
        for low, high in zip(product, [*product[4:], 0], strict=False)
    ]


def eq(point, row, field):
    value = [1, 0, 0, 0]
    for k, z in enumerate(point):
        is_set = row >> (len(point) - 1 - k) & 1
        value = times(value, z if is_set else [1 - z[0], -z[1], -z[2], -z[3]], field)
    return value


def evaluate(tables, point, field):
    """Every column of these (width, height) tensors that has rows."""
    point, tables = point.tolist(), [table for table in tables if table.numel()]
    weights = [eq(point, row, field) for row in range(max(table.shape[1] for table in tables))]
    return [
        [sum(x * w[c] for x, w in zip(column, weights, strict=False)) % field.p for c in range(4)]
        for table in tables
        for column in table.tolist()
    ]
