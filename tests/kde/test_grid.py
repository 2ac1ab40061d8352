"""The linear-time method, forced on small inputs and by default on large ones."""

import math

import numpy as np
import pytest
import torch

from flashkernels import kde
from flashkernels._pairs.sums import grid
from flashkernels.kde import reference
from flashkernels.kde._explain import explained
from tests.conftest import skip_in_the_interpreter
from tests.kde.contract import (
    assert_within,
    check_laplace,
    check_log_density,
    check_score,
    mixture,
    stages_of,
    tolerance,
)

on_a_grid = pytest.mark.usefixtures("_on_a_grid")


@pytest.fixture
def _on_a_grid(force):
    force(schedule="grid")


def check_sd_kde(data, queries, h, precision, weights=None, **options):
    moved = kde.debias(data.double(), h, weights=weights, precision=precision, **options)
    result = kde.log_density(moved, queries, h, weights=weights, precision=precision, **options)
    moved = reference.debias(data, h, weights)
    expected = reference.log_density(moved, queries, h, weights)
    assert_within(result, expected, tolerance(moved, queries, h, precision, weights))


checks = pytest.mark.parametrize(
    "check", [check_log_density, check_laplace, check_score, check_sd_kde]
)


def leftovers(stages):
    """The number of queries in each stage that is no grid."""
    return [stage.queries for stage in stages if stage.schedule != "grid"]


def test_the_constants_bound_every_distance_and_phase():
    x, t = np.linspace(0, grid.STEP, 41)[:, None, None], np.linspace(-14, 14, 2801)[:, None]
    q, window = x - t, np.arange(grid.WINDOW) - (grid.WINDOW // 2 - 1)
    nodes = np.floor(q / grid.STEP) + window
    reached = np.abs(nodes - np.floor(x / grid.STEP) - 0.5) < grid.WINDOW / 2
    g = nodes * grid.STEP
    terms = reached * np.exp(-((g - q) ** 2) - (g - x) ** 2) * grid.STEP * math.sqrt(2 / math.pi)
    kernel = np.exp(-(t**2) / 2)
    moments = [(1, 1), (2 * (g - q), t), (2 * (g - q) ** 2 - 0.5, t**2 / 2)]
    for order, (factor, exact) in enumerate(moments):
        error = np.abs((terms * factor).sum(2, keepdims=True) - kernel * exact)
        used = (error / (grid.ALIASING[order] * kernel + grid.TRUNCATION[order])).max()
        assert 0.5 < used <= 1


@checks
@pytest.mark.parametrize("d", [1, 2, 3])
@on_a_grid
def test_the_grid_alone_serves_the_benchmark(device, check, d):
    data, weights = mixture(21, d, device).double() + 1.7e9, 0.1 + torch.rand(21, device=device)
    h = [0.6, 1.0, 0.8][:d]
    stages = stages_of(check, data, data[:9] + 0.4, h, "float32", weights if d != 2 else None)
    assert {stage.schedule for stage in stages} == {"grid"}


@checks
@pytest.mark.parametrize("d", [1, 2, 3])
@on_a_grid
def test_tails_and_outliers(request, device, check, d):
    if d == 3:
        skip_in_the_interpreter(request)
    data = 0.1 * mixture(40, d, device).double()
    data[0], data[1, 0], data[2] = 1e12, -3e4, 30
    directions = torch.nn.functional.normalize(torch.randn(40, d, device=device))
    queries = directions * torch.linspace(0, 13, 40, device=device)[:, None]
    stages = stages_of(check, data, queries, 1.0, "float32")
    stages += stages_of(check, data, torch.cat([queries, data[:3] + 0.5]), 1.0, "float32")
    assert 0 < max(leftovers(stages)) < 30


@checks
@on_a_grid
def test_a_light_sample_beside_a_heavy_one(device, check):
    data, queries = torch.tensor([[0.0], [10.8]]), torch.linspace(-3, 14, 60)[:, None]
    for light in (1e-5, 1e-9, 1e-12, 1e-30):
        weights = torch.tensor([1, light], device=device)
        check(data.to(device), queries.to(device), 1.0, "float32", weights)


@on_a_grid
def test_values_that_are_not_finite(device):
    data = mixture(50, 2, device)
    with pytest.raises(ValueError, match=r"queries contains NaN, first at index \[49, 0\]"):
        kde.log_density(data, data.index_fill(0, torch.tensor(49, device=device), torch.nan), 1.0)


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("spread", [1e3, 1e308])
@on_a_grid
def test_the_grid_is_bounded_whatever_the_extent(monkeypatch, d, spread):
    run, sizes = grid.run, []
    monkeypatch.setattr(grid, "run", lambda *x: sizes.append(math.prod(x[1].shape)) or run(*x))
    data = (2 * torch.rand(30, d).double() - 1) * spread
    result = kde.log_density(data, data, 1e-3, precision="float32")
    assert result.tolist() == pytest.approx([-math.log(30 * (1e-3 * math.tau**0.5) ** d)] * 30)
    assert sizes
    assert max(sizes) <= grid.MOST_NODES


@pytest.mark.parametrize("d", [1, 2, 3])
def test_large_inputs_take_grids_by_default(request, device, d):
    """Two crowds that no one grid can hold, with heavy tails."""
    skip_in_the_interpreter(request)
    n = 600_000 if device == "cuda" else 150_000 if d == 3 else 40_000
    data = torch.distributions.StudentT(5).sample((n, d)).double().to(device)
    data[::3] += 1e9
    rows = torch.cat(
        [torch.arange(20, device=device), data[1::3].norm(dim=1).topk(10).indices * 3 + 1]
    )
    explanation = explained(lambda: kde.debias(data, 0.3, precision="float32"))
    moved = explanation.result
    assert max(leftovers(explanation.stages), default=0) < n / 50
    expected = data[rows] + reference.score(data, data[rows], 0.3) * 0.3**2 / 2
    assert (moved[rows] - expected).norm(dim=1).max() < 1e-4 * 0.3
    if d < 3:
        assert torch.equal(moved, kde.debias(data, 0.3, precision="float32"))


def test_a_mesh_takes_one_grid(monkeypatch):
    run, shapes = grid.run, []
    monkeypatch.setattr(grid, "run", lambda *x: shapes.append(x[1].shape) or run(*x))
    mesh = torch.cartesian_prod(*[torch.linspace(-1, 1, 511)] * 2)
    kde.log_density(2 * torch.rand(20_000, 2) - 1, mesh, 0.01)
    assert len(shapes) == 1


def test_many_small_crowds_and_a_huge_constant():
    data = torch.full((120_000, 2), 1.7e18, dtype=torch.float64)
    data[:, 0] = torch.randn(120_000).double() + 1e5 * (torch.arange(120_000) % 30)
    found = kde.explain(data, data, 0.1, precision="float32")
    assert sum(stage.pairs for stage in found.stages) < len(data) ** 2 / 10
    assert_within(found.result[:40], reference.log_density(data, data[:40], 0.1), 1e-3)


def test_threads_do_not_change_the_result(monkeypatch):
    data, results = mixture(30_000, 2), []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append(kde.debias(data, 0.1))
    assert torch.equal(*results)
