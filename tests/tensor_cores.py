"""The model of `flashkernels._pairs.tensor_cores` in NumPy, for Triton's interpreter to use."""

import numpy as np
import pytest

from flashkernels._pairs import tensor_cores
from tests.conftest import HAS_GPU

# By capability: the products in a block, and the extra bits. From Khattak and Mikaitis.
PUBLISHED = {(8, 0): (8, 1), (8, 9): (8, 1), (9, 0): (16, 2), (10, 0): (16, 2)}
NAMES = {"A100": (8, 0), "Ada": (8, 9), "H100": (9, 0), "B200": (10, 0)}


def multiply_add(left, right, total, block, extra_bits):
    """float16 (m, k) @ float16 (k, n) + float32 (m, n), bit for bit as tensor cores find it."""
    left, right, total = (x.astype(np.float64) for x in (left.T[:, :, None], right[:, None], total))
    for first in range(0, len(left), block):
        a, b = left[first : first + block], right[first : first + block]
        top = np.maximum((_exponents(a, -14) + _exponents(b, -14)).max(0), _exponents(total, -126))
        unit = np.exp2(np.maximum(top, -200) - 23 - extra_bits)
        exact = _cut(a * b, unit).sum(0) + _cut(total, unit)
        total = _cut(exact, np.exp2(np.maximum(_exponents(exact, -126), -126) - 23))
    return total.astype(np.float32)


def _exponents(values, subnormal):
    return np.where(values == 0, -np.inf, np.maximum(np.frexp(values)[1] - 1, subnormal))


def _cut(values, unit):
    return np.trunc(values / unit) * unit


def emulate(monkeypatch, name):
    """Have the interpreter and the library take the device for this one.

    Returns a list that gains the result of every product.
    """
    if HAS_GPU:
        pytest.skip("the kernels run on real tensor cores")
    from triton.runtime import interpreter

    results = []

    def dot(builder, left, right, total, *_):
        results.append(multiply_add(left.data, right.data, total.data, *PUBLISHED[NAMES[name]]))
        return interpreter.TensorHandle(results[-1].copy(), total.dtype.scalar)

    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", dot)
    monkeypatch.setattr(tensor_cores, "capability", lambda device: NAMES[name])
    return results
