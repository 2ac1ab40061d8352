"""The tensor-core method on emulated hardware, with inputs made to lose what they can."""

import math

import numpy as np
import pytest
import torch

from flashkernels._pairs.sums import bounds, certify
from flashkernels._pairs.sums.problem import LogDensity, Mean, Problem, Reduction, Tiles
from flashkernels._pairs.sums.shapes import SCALE
from flashkernels._pairs.tensor_cores import HOPPER, tensor_cores_of
from flashkernels._runtime.devices import back_end
from flashkernels.kde._inputs import read
from tests.conftest import HAS_GPU
from tests.kde import contract
from tests.tensor_cores import emulate

pytestmark = [pytest.mark.usefixtures("triton_device"), pytest.mark.own_tiers]
arithmetics = pytest.mark.parametrize("arithmetic", bounds.PRODUCTS)
RNG = np.random.default_rng
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
# The rounding of a lone term itself, which `certify.SUMMATION` covers.
OF_A_TERM = {"gaussian": 2.0**-21, "epanechnikov": 2.0**-24}


@pytest.fixture(params=["this GPU"] if HAS_GPU else ["A100", "H100"])
def cores(request, monkeypatch):
    if not HAS_GPU:
        emulate(monkeypatch, request.param)
    return tensor_cores_of(DEVICE)


def swept(arithmetic, samples, weights, queries, reduction):
    """A sweep's values, kept or not. Points are in the kernels' own units.

    Minus each point joins them, with no weight, so that every centre is 0.
    """
    x, q = (torch.from_numpy(np.r_[z, -z] / SCALE).to(DEVICE) for z in (samples, queries))
    weights = read(x, q, np.r_[weights, 0 * weights], None, None).weights
    moment = reduction.moment
    finish = (LogDensity if moment == "none" else Mean)(x.dtype)
    problem = Problem(x, q, (1.0,) * x.shape[1], weights, reduction, finish)
    tiles = Tiles(128, bounds.WEIGHED_AT_ONCE, 8, 2) if moment == "offset" else None
    value = back_end("_pairs.sums", DEVICE).sweep(problem, arithmetic, None, tiles).value
    return (value + problem.log_constant if moment == "none" else value), x, q


def excess(arithmetic, sample, queries, *roundings, kernel="gaussian"):
    """The worst error in u over each bound, from one sample to 64 queries and their negatives."""
    log_sum, (x, _), q = swept(arithmetic, sample[None], np.ones(1), queries, Reduction(kernel))
    r, u = (q - x).norm(dim=1), -log_sum if kernel == "gaussian" else -log_sum.expm1() / 2
    error = ((u - r**2 / 2).abs() - OF_A_TERM[kernel]).clamp(min=0)
    limits = (certify.error_in_u(c, q.norm(dim=1), r, x.norm()) for c in roundings)
    return [float((error / limit).max()) for limit in limits]


def rounding(arithmetic, d, cores):
    return bounds.product_rounding(d, cores, is_local=arithmetic == "local products")


@arithmetics
@pytest.mark.parametrize("d", [16, 64, 200])
def test_products_that_are_cut_off_beside_a_large_one(cores, arithmetic, d):
    """A chunk's first axis has the largest low half. Each other's product is just under a unit."""
    sample = np.full(d, 8 * math.sqrt(cores.term_error))
    queries = sample * (RNG(0).integers(1, 5, (64, d)) - 0.01)
    sample[:: bounds.MOST_DEPTH] = queries[:, :: bounds.MOST_DEPTH] = 8 * (1 + 0.999 * 2**-11)
    own, hoppers = (rounding(arithmetic, d, x) for x in (cores, HOPPER))
    within_own, within_hoppers = excess(arithmetic, sample, queries, own, hoppers)
    assert 0.5 < within_own <= 1
    assert cores == HOPPER or arithmetic != "products" or within_hoppers > 1


@arithmetics
def test_subnormal_halves(cores, arithmetic):
    """Every low half is rounded the same way, which a compact kernel's precision can show."""
    d = 256
    steps = round(0.1 * SCALE / math.sqrt(d) * 2**24) + RNG(0).integers(-999, 999, (64, 1))
    queries = np.tile((steps + 0.499) * 2**-24, d)
    own = rounding(arithmetic, d, cores)
    within_own, without = excess(
        arithmetic, queries[0], queries, own, own._replace(grain=0), kernel="epanechnikov"
    )
    print(within_own, without)
    assert 0.3 < within_own <= 1 < without


@arithmetics
@pytest.mark.parametrize(("d", "size"), [(5, 0.1), (16, 1), (40, 3)])
def test_points_of_any_size(cores, arithmetic, d, size):
    rng = RNG(d)
    sample = size * rng.normal(size=d)
    queries = sample + size * rng.normal(size=(64, d)) * np.logspace(-4, 0, 64)[:, None]
    assert excess(arithmetic, sample, queries, rounding(arithmetic, d, cores))[0] <= 1


@arithmetics
def test_terms_that_are_cut_off_beside_a_heavy_one(cores, arithmetic):
    """All the points are at one place, so the whole of a mean offset is the error of weighing."""
    weights = np.r_[1, np.full(bounds.WEIGHED_AT_ONCE - 1, 15.98 * cores.term_error)]
    points = np.tile(8.0 * (np.arange(16) == 0), (len(weights), 1))
    mean, x, _ = swept(arithmetic, points, weights, points[:64], Reduction(moment="offset"))
    used = mean[:64].norm(dim=1).max() / (rounding(arithmetic, 16, cores).weighing * x[0].norm())
    assert 0.3 < used <= 1


@pytest.mark.parametrize("check", contract.CHECKS)
def test_the_contract_on_both_sides_of_what_is_trusted(cores, force, check):
    """Small clusters lie along one axis, out to 32 bandwidths from the centre."""
    force(arithmetic="products")
    centres = torch.tensor([4.0, 8, 9.43, 13, 18.85, 32]).repeat(8)
    points = torch.randn(2, 96, 16) * torch.tensor([0.3, 0.003]).repeat(8)
    points[:, :, 0] += torch.cat([centres, -centres])
    data, queries = points[0].to(DEVICE), points[1, :64].to(DEVICE)
    first = contract.stages_of(check, data, queries, 1.0, "float32")[0]
    assert first.arithmetic == "products"
    assert 0 < first.kept < first.queries
