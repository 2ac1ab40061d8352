"""Bandwidth matrices, and the rules that SciPy and cross-validation give."""

import numpy as np
import pytest
import scipy.stats
import torch

from flashkernels import FlashSDKDE, KernelDensity, kde
from flashkernels.kde import reference
from tests.kde.contract import check_laplace, check_log_density, check_sd_kde, mixture


def skewed(d, device="cpu"):
    """Correlated samples and queries, far from the origin, and a matrix that suits them."""
    mixing = (torch.randn(d, d) + 2 * torch.eye(d)).double() * torch.logspace(-2, 2, d)
    data, queries = (mixture(n, d).double() @ mixing + 1e3 for n in (90, 30))
    return data.to(device), queries.to(device), (mixing.T @ mixing / 2).to(device)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize(
    ("rule", "theirs"), [("covariance", "scott"), ("covariance_silverman", "silverman")]
)
def test_covariance_rules_are_scipys(rule, theirs, d, weighted):
    data, queries, _ = (x.numpy() for x in skewed(d))
    weights = np.linspace(0.01, 1, len(data)) if weighted else None
    peer = scipy.stats.gaussian_kde(data.T, theirs, weights)
    np.testing.assert_allclose(kde.select_bandwidth(data, rule, weights=weights), peer.covariance)
    expected = peer.logpdf(queries.T)
    np.testing.assert_allclose(
        kde.log_density(data, queries, rule, weights=weights).cpu(), expected, rtol=1e-8
    )
    fitted = KernelDensity(bandwidth=rule).fit(data, sample_weight=weights)
    np.testing.assert_allclose(fitted.score_samples(queries), expected, rtol=1e-8)


def test_the_reference_takes_a_matrix_as_a_covariance():
    data, queries, matrix = skewed(3)
    normal = scipy.stats.multivariate_normal(data[0], matrix)
    np.testing.assert_allclose(
        reference.log_density(data[:1], queries, matrix), normal.logpdf(queries)
    )
    torch.testing.assert_close(
        reference.score(data[:1], queries, matrix), (data[0] - queries) @ matrix.inverse()
    )


@pytest.mark.parametrize("check", [check_log_density, check_laplace, check_sd_kde])
@pytest.mark.parametrize(("d", "precision"), [(2, "float32"), (3, "float64"), (5, "float32")])
def test_a_matrix_keeps_the_contract(device, check, d, precision):
    check(*skewed(d, device), precision)


def test_scores_and_pilot_bandwidths_with_a_matrix(device):
    data, queries, matrix = skewed(4, device)
    torch.testing.assert_close(
        kde.score(data, queries, matrix), reference.score(data, queries, matrix)
    )
    for h, pilot in [(matrix, 2 * matrix), (0.1, matrix), (matrix / 100, matrix.diag().sqrt())]:
        torch.testing.assert_close(
            kde.debias(data, h, score_bandwidth=pilot) - data,
            reference.debias(data, h, score_bandwidth=pilot) - data,
        )


def test_a_diagonal_matrix_holds_squared_widths():
    data, queries = mixture(50, 2), mixture(9, 2)
    assert torch.equal(
        kde.log_density(data, queries, [[4, 0], [0, 0.25]]),
        kde.log_density(data, queries, [2, 0.5]),
    )


@pytest.mark.parametrize(
    ("kernel", "d", "weighted"),
    [("gaussian", 1, False), ("gaussian", 5, True), ("exponential", 2, False), ("cosine", 2, True)],
)
def test_cv_finds_the_best_width_of_a_fine_grid(kernel, d, weighted):
    data = mixture(60, d).double() * 1e4
    weights = (torch.rand(60).double() - 0.1).clamp(min=0) if weighted else torch.ones(60).double()

    def likelihood(h):
        scores = reference.leave_one_out(data, h, weights, kernel)
        return scores[weights > 0] @ weights[weights > 0] / weights.sum()

    chosen = kde.select_bandwidth(data, "cv", weights=weights if weighted else None, kernel=kernel)
    assert likelihood(chosen) >= max(map(likelihood, np.geomspace(1e3, 1e5, 40))) - 1e-5


def test_cv_of_two_samples_is_their_distance():
    assert kde.select_bandwidth([0, 3], "cv") == pytest.approx(3, rel=5e-3)


def test_cv_passes_over_the_spike_that_rounding_makes():
    data = torch.randn(500, 1).double()
    rounded = data.round(decimals=2).repeat_interleave(1 + (torch.arange(500) % 9 == 0), 0)
    assert kde.select_bandwidth(rounded, "cv") > 0.1


def test_cv_warns_where_it_has_fitted_the_rounding():
    with pytest.warns(RuntimeWarning, match="finer than the data's rounding"):
        kde.select_bandwidth([*[0, 1, 2, 3] * 100, 4], "cv")


def test_the_covariance_rule_sees_dependence_through_float32_rounding():
    x, y = torch.randn(2, 100)
    with pytest.raises(ValueError, match="span all 3 axes"):
        kde.select_bandwidth(torch.stack([x, y, x + y], 1) + 100, "covariance")


@pytest.mark.parametrize("estimator", [FlashSDKDE, KernelDensity])
def test_estimators_take_cv(estimator):
    data = mixture(80, 2).numpy()
    assert estimator(bandwidth="cv").fit(data).bandwidth_ == kde.select_bandwidth(data, "cv")
