"""The tensor-core method on emulated hardware, with inputs made to lose what they can."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from flashkernels._pairs.sums import bounds
from flashkernels._pairs.sums.problem import LogDensity, Problem, Reduction, Tiles
from flashkernels._pairs.sums.shapes import SCALE
from flashkernels._pairs.tensor_cores import HOPPER, tensor_cores_of
from flashkernels.kde._inputs import read
from tests.kde import contract
from tests.tensor_cores import NAMES, PUBLISHED, emulate

pytestmark = pytest.mark.usefixtures("triton_device")
RNG = np.random.default_rng


def excess(products, packed, *roundings):
    """The worst error in u as a share of each bound, over all pairs of these points and minus them.

    `packed` is (32, d), in the kernels' own units. The centre of the 64 points is 0.
    """
    from flashkernels._pairs.sums.gpu import products as on_tensor_cores

    x, d = torch.from_numpy(np.r_[packed, -packed] / SCALE), packed.shape[1]
    weights = read(x, x, None, None, None).weights
    problem = Problem(x, x, (1.0,) * d, weights, Reduction(), LogDensity(x.dtype))
    on_tensor_cores.run(problem, None, True, Tiles(64, 64, 4, 2))
    assert len(products) == math.ceil(d / 16)
    found = -torch.from_numpy(np.cumsum(products, 0, np.float32)[-1]).double() * math.log(2)
    r, radius = (x[:, None] - x).norm(dim=2), x.norm(dim=1, keepdim=True)
    u, mean_square = r**2 / 2, (radius**2 + radius.T**2) / 2
    bounds = (
        b.product * mean_square + b.displacement(radius) * r + b.relative * u + b.floor
        for b in roundings
    )
    return [float(((found - u).abs() / bound).max()) for bound in bounds]


@pytest.mark.parametrize("name", NAMES)
def test_products_that_are_cut_off_beside_a_large_one(monkeypatch, name):
    products, (_, extra_bits) = emulate(monkeypatch, name), PUBLISHED[NAMES[name]]
    # The first axis has the largest low half. Each other's product is just under a whole unit.
    units = RNG(0).integers(1, 5, (32, 15)) - 0.01
    packed = 8 * np.c_[np.full(32, 1 + 0.999 * 2**-11), np.sqrt(units * 2.0 ** (-23 - extra_bits))]
    own, hoppers = (bounds.product_rounding(16, x) for x in (tensor_cores_of(None), HOPPER))
    within_own, within_hoppers = excess(products, packed, own, hoppers)
    assert 0.7 < within_own <= 1
    assert (within_hoppers > 1) == (name in ("A100", "Ada"))


@pytest.mark.parametrize("name", ["A100", "H100"])
def test_subnormal_halves_at_a_compact_kernels_edge(monkeypatch, name):
    products, d = emulate(monkeypatch, name), 1024
    # A point is a bandwidth from its opposite, and every low half is rounded the same way.
    steps = round(SCALE / 2 / math.sqrt(d) * 2**24) + RNG(0).integers(-999, 999, (32, 1))
    own = bounds.product_rounding(d, tensor_cores_of(None))
    packed = np.tile((steps + 0.499) * 2**-24, d)
    within_own, without = excess(products, packed, own, replace(own, grain=0, floor=0))
    assert 0.6 < within_own <= 1 < without


@pytest.mark.parametrize("name", ["A100", "H100"])
@pytest.mark.parametrize(("d", "size"), [(5, 1e-3), (16, 0.3), (40, 9)])
def test_points_of_any_size(monkeypatch, name, d, size):
    products, rng = emulate(monkeypatch, name), RNG(d)
    packed = size * (
        rng.normal(size=d) + rng.normal(size=(32, d)) * np.logspace(-4, 0, 32)[:, None]
    )
    assert 0 < excess(products, packed, bounds.product_rounding(d, tensor_cores_of(None)))[0] <= 1


@pytest.mark.own_tiers
@pytest.mark.parametrize("name", ["A100", "H100"])
@pytest.mark.parametrize("check", contract.CHECKS)
def test_the_contract_on_both_sides_of_what_is_trusted(monkeypatch, name, check):
    """Small clusters lie along one axis, out to 32 bandwidths from the centre."""
    products = emulate(monkeypatch, name)
    monkeypatch.setattr("flashkernels._pairs.sums.gpu.one_launch.MOST_PAIRS", 0)
    centres = torch.tensor([4.0, 8, 9.43, 13, 18.85, 32]).repeat(8)
    points = torch.randn(2, 96, 16) * torch.tensor([0.3, 0.003]).repeat(8)
    points[:, :, 0] += torch.cat([centres, -centres])
    check(points[0], points[1, :64], 1.0, "float32")
    assert products
