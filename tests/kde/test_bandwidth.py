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

    data, w = data[weights > 0], weights[weights > 0] / weights.sum()
    chosen = kde.select_bandwidth(data, "cv", weights=w if weighted else None, kernel=kernel)

    def scores(h):
        """A sample that is left out still counts in the total weight."""
        return reference.leave_one_out(data, h, w, kernel) + (1 - w).log()

    decile = np.quantile(scores(chosen), 0.1, weights=w, method="inverted_cdf")
    background = float(decile) + 3 * (w @ w).log()

    def likelihood(h):
        return scores(h).logaddexp(background) @ w

    assert likelihood(chosen) >= max(map(likelihood, np.geomspace(1e3, 1e5, 40))) - 2e-4


def test_cv_of_two_samples_is_their_distance():
    assert kde.select_bandwidth([0, 3], "cv") == pytest.approx(3, rel=5e-3)


def test_cv_passes_over_the_spike_that_rounding_makes():
    data = torch.randn(500, 1).double()
    rounded = data.round(decimals=2).repeat_interleave(1 + (torch.arange(500) % 9 == 0), 0)
    assert kde.select_bandwidth(rounded, "cv") > 0.1


def test_cv_leaves_copies_out_together():
    rng = np.random.default_rng(0)
    x, held_out = rng.normal(size=(2, 1000, 4))
    data = np.r_[x, x[:950]]
    h = kde.select_bandwidth(data, "cv")
    assert h == pytest.approx(kde.select_bandwidth(x, "cv"), rel=0.03)
    assert h == pytest.approx(0.49, abs=0.02)
    assert kde.log_density(data, held_out, h).mean() > -5.9
    assert h == pytest.approx(kde.select_bandwidth(x, "cv", weights=[2] * 950 + [1] * 50), rel=1e-4)
    for copies in (x.astype(np.float32), x + 273.15 - 273.15):
        assert kde.select_bandwidth(np.r_[x, copies[:950]], "cv") == pytest.approx(h, rel=0.01)
    assert kde.select_bandwidth(data + 1e9, "cv") == pytest.approx(h, rel=0.01)
    assert kde.select_bandwidth([0, 3] * 50, "cv") == pytest.approx(1.5)  # half of the step


def intervals(start=0, dtype=np.float64, step=0.1):
    """Between times a step apart, of which a fifth are missing."""
    times = (start + np.arange(3000) * step).astype(dtype)
    return np.diff(times[np.random.default_rng(0).random(3000) > 0.2])[:, None]


@pytest.mark.parametrize("rule", ["silverman", "scott", "cv", "covariance"])
@pytest.mark.parametrize(
    "noisy",
    [
        intervals(),
        intervals(1.7e9),
        intervals(0, np.float32),
        intervals(1.7e9) - 0.1,
        intervals(1.7e9) * -1e3,
        intervals(1.7e9, step=1e-4),
    ],
)
def test_a_spread_within_the_rounding_counts_as_none(rule, noisy):
    unit = abs(np.ptp(noisy)) / np.ptp(intervals())
    clean = (noisy.astype(float) / unit).round(2) * unit
    np.testing.assert_allclose(*(kde.select_bandwidth(x, rule) for x in (noisy, clean)), rtol=5e-3)


def test_the_default_estimator_on_intervals():
    """Four fifths are 0.1, so the IQR is 0 until those are thinned to twice as many as the 0.2s."""
    x = intervals()[:, 0].round(1)
    x = np.r_[x[x > 0.1], [0.1] * 2 * (x == 0.2).sum()]
    expected = 0.9 * min(x.std(), scipy.stats.iqr(x) / 1.34) * len(x) ** -0.2
    assert FlashSDKDE().fit(intervals()).bandwidth_ == pytest.approx(expected)


@pytest.mark.parametrize("rule", ["silverman", "scott", "cv", "covariance"])
@pytest.mark.parametrize(
    ("data", "weights"),
    [
        ([0.3, 0.1 + 0.2] * 20, None),
        ([[0.3, 5], [0.1 + 0.2, 5]], None),
        (np.diff(np.arange(10**5) * 0.1), None),
        (np.diff(1.7e9 + np.arange(3000) * 0.1), None),
        (torch.linspace(0, 1, 1000).diff(), None),
        (np.nextafter(np.float32(7), np.float32([0, 7, 9])), None),
        (np.arange(50), [1] + [1e-30] * 49),
    ],
)
def test_data_that_is_constant_but_for_rounding_is_refused(rule, data, weights):
    with pytest.raises(ValueError, match="needs samples that differ"):
        kde.select_bandwidth(data, rule, weights=weights)


NORMAL = np.random.default_rng(0).normal(size=400)


@pytest.mark.parametrize(
    "data",
    [
        np.r_[0, 1.7e9 + 1e-3 * NORMAL],
        np.r_[0, 1.7e12 + NORMAL.round()],
        np.r_[1e30, NORMAL.round(1)],
        np.r_[-9999, (1013 + 0.08 * NORMAL).round(2)],
        np.r_[0, (47.6 + 1e-4 * NORMAL.clip(-1, 1)).round(4)],
        np.r_[0, np.float32(47.6 + 5e-4 * NORMAL).round(4)],
        1.7e9 + 0.0005 + 1e-3 * (4 * NORMAL).round(),
        (9 * NORMAL).round() / 32768,
        np.float32(4.6e6 + 30 * NORMAL),
        1e-200 * NORMAL,
        1e200 * NORMAL,
    ],
)
def test_a_real_spread_counts_however_small_beside_the_values(data):
    exact = data.astype(float)
    spread = min(np.std(exact / exact.max()) * exact.max(), scipy.stats.iqr(exact) / 1.34)
    expected = 0.9 * spread * len(data) ** -0.2
    assert kde.select_bandwidth(data) == pytest.approx(expected, rel=1e-3, abs=0)


def test_scipys_layout_is_refused_at_once():
    """Its covariance would take 320 GB."""
    with pytest.raises(ValueError, match="rows are samples"):
        kde.select_bandwidth(np.random.default_rng(0).normal(size=(2, 200_000)), "covariance")


def test_a_lone_covariance_is_refused():
    x = NORMAL[:20, None]
    h, leaf = np.cov(x[:, 0]), torch.tensor(x, requires_grad=True)
    for call in (
        lambda: kde.log_density(x, x, h),
        lambda: kde.density(leaf, leaf, h),
        lambda: kde.debias(x, 1.0, score_bandwidth=h),
        lambda: kde.compat.emp_score_16d_flash_sd_kde(x, h),
        lambda: KernelDensity(bandwidth=h).fit(x),
    ):
        with pytest.raises(ValueError, match=r"pass \[\[variance\]\] or float\(length\)"):
            call()
    for length in (np.float32(0.5), torch.tensor(0.5), [[0.25]]):
        assert torch.equal(kde.log_density(x, x, length), kde.log_density(x, x, 0.5))


def test_a_numpy_scalar_under_the_compiler():
    torch.compiler.reset()
    x, compiled = torch.randn(9), torch.compile(kde.log_density, backend="eager")
    assert torch.equal(compiled(x, x, np.float64(0.5)), kde.log_density(x, x, 0.5))
    with pytest.raises(ValueError, match="variance or a length"):
        compiled(x, x, np.array(0.5))


def test_the_covariance_rule_sees_dependence_through_float32_rounding():
    x, y = torch.randn(2, 100)
    with pytest.raises(ValueError, match="span all 3 axes"):
        kde.select_bandwidth(torch.stack([x, y, x + y], 1) + 100, "covariance")


@pytest.mark.parametrize("estimator", [FlashSDKDE, KernelDensity])
def test_estimators_take_cv(estimator):
    data = mixture(80, 2).numpy()
    assert estimator(bandwidth="cv").fit(data).bandwidth_ == kde.select_bandwidth(data, "cv")
