"""The GPU's tiers for small calls and for many axes."""

import numpy as np
import pytest
import torch

from flashkernels import kde
from flashkernels._pairs import tile_tree
from flashkernels._pairs.sums import all_pairs, bounds, gpu
from flashkernels._pairs.sums.gpu import (
    crowds,
    differences,
    local_products,
    one_launch,
    products,
    sorting,
)
from flashkernels._pairs.sums.problem import LogDensity, Problem, Reduction, Tuning
from flashkernels._pairs.sums.shapes import SCALE
from flashkernels._pairs.tensor_cores import tensor_cores_of
from flashkernels.kde import reference
from flashkernels.kde._inputs import read
from tests.kde.contract import (
    assert_within,
    check_kernel,
    check_laplace,
    check_log_density,
    mixture,
)
from tests.tensor_cores import emulate

pytestmark = pytest.mark.own_tiers
densities = pytest.mark.parametrize("check", [check_log_density, check_laplace])


@pytest.fixture
def used(monkeypatch, triton_device):
    """The module of each tier that a sum over all pairs came to."""
    names, sums = [], all_pairs.sums

    def watched(problem, tiers):
        names.append(getattr(tiers[0].run, "func", tiers[0].run).__module__.rpartition(".")[2])
        return sums(problem, tiers)

    monkeypatch.setattr(all_pairs, "sums", watched)
    monkeypatch.setattr("flashkernels._pairs.sums.gpu.wide_products.FEWEST_PAIRS", 0)
    return names


@densities
@pytest.mark.parametrize(("n", "d"), [(1, 1), (1100, 1), (70, 3), (200, 16)])
def test_one_launch_at_any_distance_from_the_origin(triton_device, used, check, n, d):
    data, queries = mixture(n, d, triton_device) + 3e4, 9 * mixture(7, d, triton_device) + 3e4
    check(data, queries, torch.linspace(0.5, 1, d).tolist(), "float32")
    assert used == ["one_launch"]


@pytest.mark.parametrize(("shift", "dtype"), [(0, torch.float32), (1e4, torch.float64)])
def test_one_launch_debiases(triton_device, used, shift, dtype):
    data = mixture(70, 5, triton_device) + shift
    moved = kde.debias(data, 0.8)
    assert (moved.dtype, set(used)) == (dtype, {"one_launch"})
    assert_within(moved, reference.debias(data, 0.8), 1e-5)


@pytest.mark.parametrize("side", [0, 1])
def test_one_launch_hands_on_what_float32_cannot_square(triton_device, used, side):
    points = [mixture(n, 2, triton_device) for n in (9, 5)]
    points[side][-1] = 3e38
    result, expected = kde.log_density(*points, 1e-3), reference.log_density(*points, 1e-3)
    torch.testing.assert_close(result, expected.float(), rtol=1e-5, atol=0)
    assert "differences" in used
    for fault in (torch.nan, torch.inf):
        points[side][-1] = fault
        with pytest.raises(ValueError, match=f"{('data', 'queries')[side]} contains"):
            kde.log_density(*points, 1.0)


@densities
@pytest.mark.parametrize(
    ("h", "tiers"), [(1.5, ["wide_products"]), (0.3, ["wide_products", "crowds"])]
)
def test_wide_products(triton_device, used, check, h, tiers):
    data, weights = mixture(140, 50, triton_device), torch.rand(140, device=triton_device) + 0.1
    check(data, data[:9] + 0.1, h, "float32", weights)
    assert used[:2] == tiers


@densities
def test_clusters_in_many_dimensions_stay_on_the_tensor_cores(
    triton_device, used, monkeypatch, check
):
    monkeypatch.setattr(crowds, "QUERIES_IN_A_CROWD", 2)
    points = torch.randn(90, 50) + 1e4 + 30 * torch.randn(3, 50).repeat(30, 1)
    check(*points.to(triton_device).split([70, 20]), 2.0, "float32")
    assert used == ["wide_products", "crowds"]


def test_crowds_leave_one_out_and_hand_on_what_they_cannot_hold(triton_device, used, monkeypatch):
    monkeypatch.setattr(crowds, "QUERIES_IN_A_CROWD", 6)
    data = torch.randn(60, 50) + 30 * torch.randn(2, 50).repeat(30, 1)
    data[0], data[7] = 3e38, -1e3
    result, expected = (
        kde.leave_one_out(data.to(triton_device), 2.0),
        reference.leave_one_out(data, 2.0),
    )
    torch.testing.assert_close(result.cpu(), expected.float(), rtol=1e-5, atol=1e-3)
    assert used[:3] == ["wide_products", "crowds", "differences"]


def test_wide_products_with_lists_another_kernel_and_one_left_out(triton_device, used):
    data = mixture(140, 50, triton_device)
    check_kernel(data, data[:9] + 0.1, 12.0, "cosine", "float32")
    result = kde.leave_one_out(data, 1.5, _tuning=Tuning(schedule="near_tiles"))
    assert_within(result, reference.leave_one_out(data, 1.5), 1e-3)


@pytest.mark.parametrize("name", ["A100", "H100"])
def test_the_wide_products_error_on_emulated_tensor_cores(monkeypatch, triton_device, name):
    """Beside one large product in each chunk, every other is just under what is cut off."""
    from flashkernels._pairs.sums.gpu import wide_products

    emulate(monkeypatch, name)
    cores = tensor_cores_of(None)
    chunk = 8 * np.r_[1 + 0.999 * 2**-11, np.full(31, np.sqrt(0.99 * cores.term_error))]
    point = torch.from_numpy(np.tile(chunk, 2) / SCALE)
    x = torch.stack([point, -point])
    problem = Problem(
        x, x, (1.0,) * 64, read(x, x, None, None, None).weights, Reduction(), LogDensity(x.dtype)
    )
    error = wide_products.run(problem, None, torch.inf).log_sum.abs().max()
    assert (
        0.3 < error / (bounds.wide_product_rounding(64, cores).product * point.square().sum()) <= 1
    )


@pytest.mark.parametrize("lean", [0, 2.5])
def test_two_clusters_stay_on_the_fastest_tier(triton_device, monkeypatch, lean):
    """Each is too far from the other's middle for that tier, and two points lie far out.

    The survey's centre, from random samples, may lean towards either.
    """
    axes = tile_tree.principal_axes
    leaning = lambda *x: axes(*x)._replace(centre=axes(*x).centre + lean)  # noqa: E731
    monkeypatch.setattr(tile_tree, "principal_axes", leaning)
    data = 0.3 * torch.randn(768, 4) + 4.5 * torch.tensor([1.0] * 400 + [-1.0] * 368)[:, None]
    data[:2] = 9.5
    data, run, queries = data.to(triton_device), products.run, []

    def counted(problem, *arguments, **options):
        queries.append(len(problem.queries))
        return run(problem, *arguments, **options)

    monkeypatch.setattr(products, "run", counted)
    monkeypatch.setattr(local_products, "run", None)
    monkeypatch.setattr(one_launch, "MOST_PAIRS", 0)
    monkeypatch.setattr(gpu, "_usual_tiers", gpu._usual_tiers.__wrapped__)
    moved = kde.debias(data, 1.0, _tuning=Tuning(schedule="near_tiles"))
    tries = 2 if data.is_cuda else 1  # a small call on a GPU first tries float32
    assert queries == [768, 2] * tries
    torch.testing.assert_close(moved.double(), reference.debias(data, 1.0), atol=1.4e-4, rtol=0)


def test_clusters_in_many_dimensions_are_debiased_on_the_tensor_cores(triton_device, monkeypatch):
    """Samples with neighbours would be too far from the centre, but these have none."""
    monkeypatch.setattr(crowds, "run", None)
    data = (2 * torch.randn(200, 40) + torch.tensor([3.0, -3.0]).repeat(100)[:, None]).to(
        triton_device
    )
    moved = kde.debias(data, 1.0, _tuning=Tuning(schedule="near_tiles"))
    torch.testing.assert_close(moved.double(), reference.debias(data, 1.0), atol=1.4e-4, rtol=0)


def test_crowds_keep_what_one_centre_would(triton_device, monkeypatch):
    """So far out, most rows are trusted only if the samples' extent is known."""
    monkeypatch.setattr(crowds, "QUERIES_IN_A_CROWD", 20)
    x, q = torch.randn(230, 64).to(triton_device).split([150, 80])
    weights = read(x, q, None, None, None).weights
    problem = Problem(x, q, (0.22,) * 64, weights, Reduction(), LogDensity(x.dtype))
    rounding, found = (
        bounds.product_rounding(64, tensor_cores_of(x.device)),
        crowds.run(problem, None),
    )
    assert bounds.trusted(rounding, problem, found).all()
    assert not bounds.trusted(rounding, problem, found._replace(farthest=torch.inf)).all()


def test_each_crowd_keeps_the_lists_of_its_tiles(triton_device, monkeypatch):
    """The clusters are too far apart for one centre."""
    monkeypatch.setattr(crowds, "QUERIES_IN_A_CROWD", 60)
    monkeypatch.setattr(differences, "run_locally", None)
    monkeypatch.setattr(all_pairs, "sums", None)
    sides = torch.tensor([50.0] * 128 + [-50.0] * 128)[torch.randperm(256), None]
    data = (0.3 * torch.randn(256, 20) + sides).to(triton_device)
    near = Tuning(schedule="near_tiles")
    moved = kde.debias(data, 1.0, _tuning=near)
    torch.testing.assert_close(moved.double(), reference.debias(data, 1.0), atol=1.4e-4, rtol=0)
    found = kde.log_density(data, data + 0.1, 1.0, _tuning=near)
    assert_within(found, reference.log_density(data, data + 0.1, 1.0), 1e-3)


def test_a_few_points_across_a_cut_do_not_each_widen_a_tile(triton_device, monkeypatch):
    monkeypatch.setattr(sorting, "LARGE_NODE", 4 * sorting.TILE)
    for side in (1, -1):
        points = torch.randn(2048, 16, dtype=torch.float64)
        points[:, 3] *= 0.6
        points[torch.randperm(2048)[:1010], 3] += 15 * side
        order = sorting.sort(points.to(triton_device)).cpu()
        assert order.sort().values.equal(torch.arange(2048))
        along = points[order, 3].view(-1, sorting.TILE)
        assert int((along.amax(1) - along.amin(1) > 9).sum()) == 1
