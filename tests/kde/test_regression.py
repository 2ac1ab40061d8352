"""Regression and the distribution function."""

import numpy as np
import pytest
import scipy.stats
import torch

from flashkernels import kde
from flashkernels.kde import reference
from tests.conftest import skip_in_the_interpreter
from tests.kde.contract import assert_within, mixture, tolerance


def check(data, values, queries, h, precision, weights=None, **options):
    found = kde.regress(data, values, queries, h, weights=weights, precision=precision, **options)
    allowed = tolerance(data, queries, h, precision, weights)
    ranges = values.amax(0) - values.amin(0)
    allowed = allowed[:, None] * ranges if values.ndim == 2 else allowed * ranges
    assert_within(found, reference.regress(data, values, queries, h, weights), allowed)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(
    ("d", "columns"), [(1, ()), (3, (2,)), (16, (16,)), (5, (70,)), (20, (1,))]
)
def test_shapes_weights_and_tails(device, precision, d, columns):
    data, queries = mixture(140, d, device), mixture(20, d, device)
    queries[0], queries[1] = 12, -3000
    values = (1000 * torch.randint(2, columns) + torch.randn(140, *columns)).to(device)
    check(data, values, queries, 0.4 * d**0.4, precision, torch.rand(140, device=device) ** 4)


@pytest.mark.parametrize("d", [2, 6])
def test_the_tree(force, device, d):
    force(schedule="tree")
    data = (torch.randn(300, d) + 90 * torch.randint(3, (300, 1))).to(device)
    values = data[:, :2].sin() * torch.tensor([1e-30, 1e30], device=device)
    check(data, values, data[::5] + 0.2, 0.5, "float32")


@pytest.mark.parametrize(("d", "h"), [(2, 0.05), (16, 1.0), (100, 0.2)])
def test_large_inputs(request, device, d, h):
    skip_in_the_interpreter(request)
    data = mixture(30_000, d, device)
    values, queries = data[:, :2].sin(), mixture(3000, d, device)
    found = kde.regress(data, values, queries, h)[:8]
    allowed = 2 * tolerance(data, queries[:8], h, "float32")[:, None]
    assert_within(found, reference.regress(data, values, queries[:8], h), allowed)


def test_known_values():
    found = kde.regress([0, 1], [10, 20], [0.5, -1e6, 1e6, 0], 1)
    assert found.tolist() == pytest.approx([15, 10, 20, 10 + 10 / (1 + np.exp(0.5))], abs=1e-2)
    assert kde.regress([0.0, 1], [[7, 1], [7, 1]], [3.0], 1).tolist() == [[7, 1]]
    assert kde.regress(
        [0.0, 1, 2], [1, 2, 1e300], [0.5], 1, weights=[1, 1, 0]
    ).item() == pytest.approx(1.5)
    assert kde.regress([0.0, 1], [[1], [2]], [], 1).shape == (0, 1)


@pytest.mark.parametrize("d", [1, 3])
def test_the_cdf_is_accurate_far_into_its_tail(device, d):
    data, h = mixture(300, d, device), 0.2 + torch.rand(d, device=device)
    line = torch.linspace(-4, 10, 60, device=device)[:, None] * torch.ones(d, device=device)
    queries = torch.cat([line, mixture(9, d, device), data.amin(0, keepdim=True) - 30 / d * h])
    weights = torch.rand(300, device=device)
    expected = reference.cdf(data, queries, h, weights)
    assert 0 < expected.min() < 1e-50
    torch.testing.assert_close(
        kde.cdf(data, queries, h, weights=weights), expected, rtol=1e-11, atol=0
    )


def test_the_cdf_is_scipys():
    data = np.random.default_rng(0).lognormal(size=200)
    theirs = scipy.stats.gaussian_kde(data)
    expected = [theirs.integrate_box_1d(-np.inf, x) for x in (0, 1, 5)]
    assert kde.cdf(data, [0, 1, 5], "covariance").tolist() == pytest.approx(expected, rel=1e-9)
    assert kde.cdf(data, [-np.inf, np.inf], 1).tolist() == pytest.approx([0, 1], abs=1e-15)
    assert kde.cdf(data, [], 1).shape == (0,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kde.regress([0, 1], [1], [0], 1), r"values must have shape \(2,\)"),
        (lambda: kde.regress([0, 1], [1, np.nan], [0], 1), "values contains NaN"),
        (lambda: kde.regress([0, 1], [1, 2], [1e300], 1e-9), "query 0 lies too far"),
        (lambda: kde.cdf([0, 1], [np.nan], 1), "queries contains NaN"),
        (lambda: kde.cdf([[0, 1]], [[0, 1]], [[2, 1], [1, 2]]), "no bandwidth matrix"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_no_gradients():
    with pytest.raises(NotImplementedError, match="regress has no gradients"):
        kde.regress([0, 1], torch.ones(2, requires_grad=True), [0], 1)
