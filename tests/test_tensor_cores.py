"""The model of the tensor cores: against worked examples, the constants, and a real GPU."""

import numpy as np
import pytest
import torch

from flashkernels._pairs import tensor_cores
from flashkernels._pairs.tensor_cores import AMPERE, HOPPER
from tests.conftest import HAS_GPU
from tests.tensor_cores import PUBLISHED, multiply_add

triton = pytest.importorskip("triton")
tl = triton.language


def one_sum(left, right, cores, total=0):
    pair = (np.pad(np.float16(x), (0, 16 - len(x))) for x in (left, right))
    return multiply_add(next(pair)[None], next(pair)[:, None], np.float32([[total]]), *cores).item()


def test_worked_examples():
    quarter_bits = [1] + [2**-12] * 4, [1] + [2**-13] * 4
    assert (one_sum(*quarter_bits, HOPPER), one_sum(*quarter_bits, AMPERE)) == (1 + 2**-23, 1)
    assert one_sum([2**-12] * 3, [2**-13] * 3, HOPPER, total=1) == 1  # cut off, and not rounded
    # 1.5 * 1.5 is aligned by the exponent 0, so the terms of 2^-25 survive beside it.
    assert one_sum([1.5] + [2**-12] * 8, [1.5] + [2**-13] * 8, HOPPER) == 2.25 + 2**-22
    # The subnormal 2^-24 counts as 2^-14, and pushes the other term out.
    assert one_sum([2**-24, 2**-14], [2**12, 2**-14], HOPPER) == 2**-12


@pytest.mark.parametrize("cores", [AMPERE, HOPPER])
def test_an_instruction_can_nearly_reach_its_bound(cores):
    rng, errors = np.random.default_rng(0), []
    for _ in range(200):
        small = (rng.integers(1, 4, 15) * 2 - 0.01) * cores.term_error * 2**12
        left, right = np.float16([1, *small]), np.float16([1] + [2**-12] * 15)
        exact = left.astype(float) @ right
        errors.append((exact - one_sum(left, right, cores)) / exact / cores.step_error)
    assert 0.75 < max(errors) <= 1


@pytest.mark.parametrize("capability", [*PUBLISHED, (8, 6), (12, 0), (99, 0)])
def test_a_device_gets_its_own_constants_or_the_worst(monkeypatch, capability):
    monkeypatch.setattr(tensor_cores, "capability", lambda device: capability)
    assert tensor_cores.tensor_cores_of(None) == PUBLISHED.get(capability, (8, 1))


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("lowest_exponent", [0, -8, -24])
def test_this_gpu_follows_the_model(lowest_exponent):
    if (published := PUBLISHED.get(torch.cuda.get_device_capability())) is None:
        pytest.skip("this GPU's rounding is not published")

    @triton.jit
    def product(left, right, total):
        at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
        tl.store(total + at, tl.dot(tl.load(left + at), tl.load(right + at), tl.load(total + at)))

    left, right, total = torch.randn(3, 64, 64) * 2.0 ** torch.randint(
        lowest_exponent, 4, (3, 64, 64)
    )
    left, right, found = left.half(), right.half(), total.cuda()
    product[(1,)](left.cuda(), right.cuda(), found)
    expected = multiply_add(left.numpy(), right.numpy(), total.numpy(), *published)
    np.testing.assert_array_equal(found.cpu(), expected)
