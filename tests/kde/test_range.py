"""Results at the ends of what their types can hold are right, or are refused."""

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from flashkernels import FlashSDKDE, kde
from flashkernels._pairs.sums.plan import forced
from flashkernels.kde import compat, reference
from tests.conftest import flushing_subnormals
from tests.kde.contract import assert_within, mixture, tolerance

BEYOND_FLOAT32 = [
    (lambda: 255 * torch.randn(60, 16), 200.0),
    (lambda: 0.01 * torch.randn(60, 64), 0.01),
    (lambda: normalize(torch.randn(60, 384)), 0.1),
]


@pytest.mark.parametrize(("draw", "h"), BEYOND_FLOAT32)
def test_densities_beyond_float32(device, draw, h):
    data, queries = draw().to(device).split([50, 10])
    expected = reference.log_density(data, queries, h)
    found = kde.density(data, queries, h).log()
    assert_within(found, expected, tolerance(data, queries, h, "float32"))
    with pytest.raises(ValueError, match=r"flows float32.* use kde\.log_density"):
        compat.gaussian_kde_triton_nd(data, queries, h, device=device)


@pytest.mark.parametrize(("scale", "fault"), [(0.01, "overflows"), (10, "underflows")])
def test_densities_beyond_float64_are_refused(scale, fault):
    x = scale * torch.randn(9, 400)
    compiled = torch.compile(kde.density, backend="aot_eager", fullgraph=True)
    for call in (
        lambda: kde.density(x, x, scale),
        lambda: kde.density(x, x, scale, laplace=True),
        lambda: kde.density(x.clone().requires_grad_(), x, scale),
        lambda: compiled(x, x, float(scale)),
    ):
        with pytest.raises(ValueError, match=rf"{fault} float64.* use kde\.log_density"):
            call()


def test_densities_that_underflow_for_ordinary_queries_are_refused():
    data, queries = torch.randn(203, 128).split([200, 3])
    with pytest.raises(ValueError, match="underflows float64"):
        kde.density(data, queries, 0.25)
    queries[0] += 100
    found = compat.gaussian_kde_triton_nd(10 * data[:, :16], 10 * queries[:, :16], 8.0)
    assert (found > 0).tolist() == [False, True, True]


def test_a_far_query_still_has_the_density_0():
    assert kde.density([0.0], [1e3], 1.0).item() == 0
    assert compat.gaussian_kde_triton_nd([0.0], [30.0], 1.0).item() == 0
    assert kde.density(np.zeros((1, 400)), np.full((1, 400), 9), 99.0, kernel="tophat").item() == 0


@pytest.mark.parametrize(
    ("h", "options"),
    [
        (2.0, {}),
        (2.0, {"score_bandwidth": 3.0}),
        (2.0, {"schedule": "tree"}),
        (2.0, {"schedule": "grid"}),
        (torch.tensor([[4.0, 1], [1, 4]]), {}),
    ],
)
def test_debiasing_widens_only_where_float32_cannot_hold_the_moves(device, h, options):
    near = 10 * torch.randn(100, 2, device=device)
    far, width = near + torch.tensor([5e5, 4.6e6], device=device), options.get("score_bandwidth")
    with forced(schedule=options.get("schedule")):
        assert kde.debias(near, h, score_bandwidth=width).dtype == torch.float32
        found = kde.debias(far, h, score_bandwidth=width)
    found, moved = kde.log_density(found, far, h), reference.debias(far, h, score_bandwidth=width)
    assert_within(found, reference.log_density(moved, far, h), tolerance(moved, far, h, "float32"))


def test_compat_refuses_moves_that_float32_cannot_hold():
    near = 10 * np.random.default_rng(0).normal(size=100)
    assert compat.empirical_sd_kde_triton_nd(near + 2000, 1.5)[0].dtype == np.float32
    with pytest.raises(ValueError, match=r"use kde\.debias"):
        compat.empirical_sd_kde_triton_nd(near + 4.6e6, 1.5)


def test_compat_refuses_sums_that_overflow():
    with pytest.raises(ValueError, match="overflow float32"):
        compat.emp_score_16d_flash_sd_kde(np.full((9, 16), 1e38, np.float32), 1.0)


def test_offsets_that_overflow_are_refused(device):
    with pytest.raises(ValueError, match="the score of query 1 overflows float64"):
        kde.score([0.0, 1], [0.5, 1e200], 1.0, device=device)
    with pytest.raises(ValueError, match="the score of query 0 overflows float32"):
        kde.score(torch.zeros(1), torch.ones(1), 1e-20, device=device)
    with pytest.raises(ValueError, match="the move of sample 0 overflows float64"):
        kde.debias([-1.7e308, 1.7e308], 1.0, device=device)


def test_subnormals_count_where_the_processor_flushes_them():
    x, w = mixture(40, 2) * 1e-40, torch.rand(40) * 1e-40

    def results():
        return [
            kde.log_density(x, x, 1e-40, weights=w),
            kde.leave_one_out(x, "silverman", weights=w),
            kde.debias(x, 1e-40),
            kde.select_bandwidth(x),
            FlashSDKDE().fit(x, sample_weight=w).score_samples(x),
        ]

    with flushing_subnormals():
        found = results()
    torch.testing.assert_close(found, results(), rtol=0, atol=0)
