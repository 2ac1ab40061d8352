"""Which of the GPU's arithmetics serves which data, and what each passes on."""

import pytest
import torch

from flashkernels import kde
from flashkernels._pairs import tensor_cores
from flashkernels._pairs.sums.problem import Tiles
from flashkernels.kde import reference
from flashkernels.kde._explain import explained
from tests.conftest import HAS_GPU
from tests.kde.contract import (
    assert_within,
    check_kernel,
    check_laplace,
    check_log_density,
    check_score,
    mixture,
    stages_of,
)

pytestmark = pytest.mark.own_tiers
densities = pytest.mark.parametrize("check", [check_log_density, check_laplace])


@pytest.fixture
def _on_hopper(monkeypatch):
    """How far the products reach depends on the tensor cores."""
    if HAS_GPU and tensor_cores.tensor_cores_of(torch.device("cuda")) != tensor_cores.HOPPER:
        pytest.skip("these tensor cores round more coarsely")
    if not HAS_GPU:
        monkeypatch.setattr(tensor_cores, "capability", lambda device: (9, 0))


def arithmetics(stages):
    return [stage.arithmetic for stage in stages]


def debiasing(data):
    """Its stages, once the result is checked."""
    found = explained(lambda: kde.debias(data, 1.0))
    expected = reference.debias(data, 1.0)
    torch.testing.assert_close(found.result.double(), expected, atol=1.4e-4, rtol=0)
    return found.stages


@densities
@pytest.mark.parametrize(("n", "d"), [(1, 1), (600, 1), (70, 3), (100, 16)])
def test_a_small_call_takes_one_stage_at_any_distance_from_the_origin(triton_device, check, n, d):
    data, queries = mixture(n, d, triton_device) + 3e4, 9 * mixture(7, d, triton_device) + 3e4
    stages = stages_of(check, data, queries, torch.linspace(0.5, 1, d).tolist(), "float32")
    assert arithmetics(stages) == ["float32"]


@pytest.mark.parametrize(("shift", "dtype"), [(0, torch.float32), (1e4, torch.float64)])
def test_a_small_call_debiases_in_float32(triton_device, shift, dtype):
    data = mixture(70, 5, triton_device) + shift
    found = explained(lambda: kde.debias(data, 0.8))
    assert (found.result.dtype, set(arithmetics(found.stages))) == (dtype, {"float32"})
    assert_within(found.result, reference.debias(data, 0.8), 1e-5)


@pytest.mark.parametrize("side", [0, 1])
def test_what_float32_cannot_square(triton_device, side):
    points = [mixture(n, 2, triton_device) for n in (9, 5)]
    points[side][-1] = 3e38
    found, expected = kde.explain(*points, 1e-3), reference.log_density(*points, 1e-3)
    torch.testing.assert_close(found.result, expected.float(), rtol=1e-5, atol=0)
    assert side == 0 or found.stages[-1][1:3] == ("float64", 1)
    for fault in (torch.nan, torch.inf):
        points[side][-1] = fault
        with pytest.raises(ValueError, match=f"{('data', 'queries')[side]} contains"):
            kde.log_density(*points, 1.0)


@densities
@pytest.mark.parametrize("d", [50, 200])
def test_products_in_many_dimensions(triton_device, force, check, d):
    force(arithmetic="products")
    data, weights = mixture(140, d, triton_device), torch.rand(140, device=triton_device) + 0.1
    stages = stages_of(check, data, data[:9] + 0.1, 0.25 * d**0.5, "float32", weights)
    assert arithmetics(stages) == ["products"]


@pytest.mark.parametrize("m", [9, 300])
def test_a_sweep_may_take_two_tiles_of_queries_at_a_time(triton_device, force, m):
    force(arithmetic="products", tiles=Tiles(256, 64, 8, 2))
    data, queries = (torch.randn(rows, 64, device=triton_device) for rows in (100, m))
    assert arithmetics(stages_of(check_log_density, data, queries, 2.0, "float32")) == ["products"]


@pytest.mark.parametrize("check", [check_log_density, check_laplace, check_score])
def test_far_clusters_in_many_dimensions_stay_on_the_tensor_cores(triton_device, force, check):
    force(schedule="tree", arithmetic="products")
    centres = 1e4 + 30 * torch.randn(2, 50)
    data, queries = (
        (torch.randn(2 * n, 50) + centres.repeat(n, 1)).to(triton_device) for n in (40, 128)
    )
    stages = stages_of(check, data, queries, 2.0, "float32")
    assert arithmetics(stages) == ["products", "local products"]


def test_local_products_leave_one_out_and_pass_on_what_they_cannot_hold(triton_device, force):
    force(arithmetic="local products")
    data = torch.randn(60, 20) + 30
    data[0], data[7] = 3e38, -1e3
    found = explained(lambda: kde.leave_one_out(data.to(triton_device), 2.0))
    expected = reference.leave_one_out(data, 2.0).float()
    torch.testing.assert_close(found.result.cpu(), expected, rtol=1e-5, atol=1e-3)
    assert arithmetics(found.stages) == ["local products", "float32", "float64"]


def test_products_on_the_tree_with_another_kernel_and_one_left_out(triton_device, force):
    force(schedule="tree", arithmetic="products")
    data = mixture(140, 50, triton_device)
    check_kernel(data, data[:9] + 0.1, 12.0, "cosine", "float32")
    assert_within(kde.leave_one_out(data, 1.5), reference.leave_one_out(data, 1.5), 1e-3)


def test_two_clusters_are_debiased_about_one_centre(triton_device, force):
    """Each is too far from the other's middle for that, and two points lie far out."""
    force(schedule="tree", arithmetic="products")
    data = 0.3 * torch.randn(384, 4) + 4.2 * torch.tensor([1.0] * 200 + [-1.0] * 184)[:, None]
    data[:2] = 9.5
    assert debiasing(data.to(triton_device))[0].kept == len(data) - 2


@pytest.mark.usefixtures("_on_hopper")
def test_clusters_in_many_dimensions_are_debiased_about_one_centre(triton_device, force):
    """Samples with neighbours would be too far from the centre, but these have none."""
    force(arithmetic="products")
    data = 2 * torch.randn(200, 40) + torch.tensor([2.2, -2.2]).repeat(100)[:, None]
    assert set(arithmetics(debiasing(data.to(triton_device)))) == {"products"}


@pytest.mark.usefixtures("_on_hopper")
def test_products_keep_queries_whose_samples_are_near_the_centre(triton_device, force):
    """So far out, the rows are kept only if the samples' own distance from it is known."""
    force(arithmetic="products")
    data, queries = torch.randn(230, 64).to(triton_device).split([150, 80])
    stages = stages_of(check_log_density, data, queries, 0.3, "float32")
    assert arithmetics(stages) == ["products"]


def test_local_products_visit_only_their_own_cluster(triton_device, force):
    """The clusters are too far apart for one centre."""
    force(arithmetic="local products")
    sides = torch.tensor([50.0] * 128 + [-50.0] * 128)[torch.randperm(256), None]
    data = (0.3 * torch.randn(256, 20) + sides).to(triton_device)
    assert {stage[1:] for stage in debiasing(data)} == {("local products", 256, 256, 2 * 128**2)}
    stages = stages_of(check_log_density, data, data + 0.1, 1.0, "float32")
    assert arithmetics(stages) == ["local products"]
