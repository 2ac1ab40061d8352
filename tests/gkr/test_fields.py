"""Field arithmetic on both back ends, against Python's integers."""

import numpy as np
import pytest
import torch

from flashkernels._runtime import devices
from flashkernels.gkr import KOALABEAR
from tests.gkr import definition
from tests.gkr.definition import draw, fields

P = KOALABEAR.p


def expected(operation, a, b, field):
    a, b = ([*x, 0, 0, 0][:4] for x in (a, b))
    if operation == "multiply":
        return definition.times(a, b, field)
    return [(x + (y if operation == "add" else -y)) % field.p for x, y in zip(a, b, strict=True)]


@fields
@pytest.mark.parametrize("widths", [(4, 4), (4, 1), (1, 4), (1, 1)])
@pytest.mark.parametrize("operation", ["add", "subtract", "multiply"])
def test_base_and_extension_elements(device, field, operation, widths):
    a, b = (draw(field, 600, width).int() for width in widths)
    result = getattr(field, operation)(a.to(device), b.to(device))
    assert (result.dtype, result.device.type) == (torch.int32, device)
    pairs = zip(a.tolist(), b.tolist(), strict=True)
    assert result.tolist() == [expected(operation, *x, field)[: max(widths)] for x in pairs]


def test_broadcasting_and_views(device):
    a, b = draw(KOALABEAR, 3, 1, 4).to(device), draw(KOALABEAR, 21).int().to(device)[1:].view(5, 4)
    products = [[definition.times(x, y, KOALABEAR) for y in b.tolist()] for (x,) in a.tolist()]
    assert KOALABEAR.multiply(a, b).tolist() == products
    assert KOALABEAR.multiply(a[0, 0], b).tolist() == products[0]
    assert KOALABEAR.multiply(b.T.contiguous().T[::2], a[1]).tolist() == products[1][::2]
    assert KOALABEAR.subtract(1, a[0, 0]).tolist() == expected(
        "subtract", [1], a[0, 0].tolist(), KOALABEAR
    )
    assert KOALABEAR.add(b[:0], a[0]).shape == (0, 4)


def test_plain_arrays_of_the_base_field(device):
    a, b = draw(KOALABEAR, 2, 6, 4).to(device)
    assert torch.equal(KOALABEAR.multiply(a, b, base=True).long(), a * b % P)
    assert torch.equal(KOALABEAR.add(a, 7, base=True).long(), (a + 7) % P)
    assert torch.equal(KOALABEAR.subtract(a.T, b.T, base=True).long(), (a - b).T % P)
    assert KOALABEAR.multiply(P - 1, np.uint32(2)).tolist() == P - 2


@fields
def test_inverses(device, field):
    a = draw(field, 200, 4)
    a = torch.cat([a[a.any(1)], torch.eye(4, dtype=torch.int64)])
    pairs = zip(a.tolist(), field.inverse(a.to(device)).tolist(), strict=True)
    assert [definition.times(*x, field) for x in pairs] == [[1, 0, 0, 0]] * len(a)
    cells = a[a > 0]
    inverses = field.inverse(cells.to(device), base=True)
    assert inverses.tolist() == [pow(x, -1, field.p) for x in cells.tolist()]


def test_arrays_stay_on_the_cpu_where_there_is_a_gpu(monkeypatch):
    monkeypatch.setattr(devices, "cuda_is_usable", lambda: True)
    assert KOALABEAR.multiply([2, 0, 0, 0], np.arange(4)).numpy().tolist() == [0, 2, 4, 6]


def test_sums(device):
    a = draw(KOALABEAR, 3, 5000, 4)
    exact = a.numpy().astype(object)
    assert KOALABEAR.sum(a.int().to(device), -2).tolist() == (exact.sum(1) % P).tolist()
    assert KOALABEAR.sum(a.to(device), 2, base=True).tolist() == (exact.sum(2) % P).tolist()
    assert KOALABEAR.sum(a[:, :0], 1).tolist() == [[0] * 4] * 3


@pytest.mark.parametrize("value", [P, -1, 2**32 + 5])
def test_an_operand_outside_the_field(device, value):
    good = torch.ones(700, 4, dtype=torch.int32, device=device)
    bad = good.clone() if value < 2**32 else good.long()
    bad[699, 2] = value
    with pytest.raises(ValueError, match=rf"b has {value} .*at index \[699, 2\]"):
        KOALABEAR.add(good, bad)
    with pytest.raises(ValueError, match=rf"a has {value} "):
        KOALABEAR.inverse(bad)
    assert KOALABEAR.add(good, good).eq(2).all()


def test_zero_has_no_inverse(device):
    a = torch.ones(2, 3, 4, dtype=torch.int32, device=device)
    a[0, 0, 0] = a[1, 2] = 0
    with pytest.raises(ValueError, match=r"a is zero at index \[1, 2\], and has no inverse"):
        KOALABEAR.inverse(a)
    with pytest.raises(ValueError, match=r"zero at index \[0, 0, 0\]"):
        KOALABEAR.inverse(a, base=True)
    with pytest.raises(ValueError, match="a is zero, and"):
        KOALABEAR.inverse(a[1, 2])


ROWS = torch.ones(3, 4, dtype=torch.int32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: KOALABEAR.multiply(ROWS.T, ROWS.T), r"not \(4, 3\).* pass base=True"),
        (lambda: KOALABEAR.add(ROWS.T, 1), "pass base=True"),
        (lambda: KOALABEAR.add(ROWS, ROWS[:2]), r"do not broadcast: .* \(3, 4\) and \(2, 4\)"),
        (lambda: KOALABEAR.add(ROWS, 0.5), "b must hold integers"),
        (lambda: KOALABEAR.sum(ROWS, 1), "holds the coefficients"),
        (lambda: KOALABEAR.sum(ROWS, 2), "no axis 2"),
        (lambda: KOALABEAR.sum(-ROWS, 0), "outside the field"),
        (lambda: KOALABEAR.add(ROWS[0].expand(1 << 20, 1, 4), ROWS[0].expand(1 << 20, 4)), "GiB"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call()
