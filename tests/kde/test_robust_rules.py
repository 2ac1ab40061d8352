"""Every bandwidth rule against noise, steps, popular values, outliers, seams and counts."""

import numpy as np
import pytest
import scipy.stats
import torch

from flashkernels import kde
from tests.kde.operations import Operations

ROBUST = ["silverman", "cv", "isj"]
RULES = [*ROBUST, "scott", "covariance", "covariance_silverman"]


def width(data, rule, **options):
    """For a matrix, the geometric mean of its widths."""
    h = kde.select_bandwidth(data, rule, **options)
    return h if isinstance(h, float) else float(h.det()) ** (0.5 / len(h))


def by_definition(data, rule):
    """For the rules that plain moments define."""
    n, d = (data := data.reshape(len(data), -1)).shape
    if rule == "scott":
        return data.std(0).mean() * n ** (-1 / (d + 4))
    peer = scipy.stats.gaussian_kde(data.T, "scott" if rule == "covariance" else "silverman")
    return np.linalg.det(peer.covariance) ** (0.5 / d)


def normal(seed, *shape):
    return 5 + np.random.default_rng(seed).normal(size=shape)


def after_a_start(x, dtype=np.float64):
    start = (np.random.default_rng(9).integers(10_000, size=x.shape) / 10).astype(dtype)
    return (start + x.astype(dtype)) - start


def with_copies(x, share, value):
    return np.r_[x, np.full((round(len(x) * share / (1 - share)), *x.shape[1:]), value)]


def within(factor, found, expected):
    return 1 / factor <= found / expected <= factor


NOISES = {
    "a difference": after_a_start,
    "a difference in float32": lambda x: after_a_start(x, np.float32),
    "a change of unit": lambda x: after_a_start(x) * 3.6 / 3.6,
    "a long computation": lambda x: x + 1e-12 * normal(9, *x.shape),
}
# Each change, and the factor by which it may move "silverman", "cv" and "isj".
CHANGES = {
    "tenths": (lambda x: x.round(1), (1.1, 2, 1.2)),
    "hundredths": (lambda x: x.round(2), (1.1, 2, 1.2)),
    "30% far zeros": (lambda x: with_copies(x, 0.3, 0), (1.05, 1.1, 1.05)),
    "tenths and zeros": (lambda x: with_copies(x.round(1), 0.3, 0), (1.1, 2, 1.2)),
    "80% far zeros": (lambda x: with_copies(x, 0.8, 0), (1.05, 1.1, 1.05)),
    "45% at the peak": (lambda x: with_copies(x, 0.45, 5), (1.05, 1.1, 1.05)),
    "1% off the peak": (lambda x: with_copies(x, 0.01, 5.5), (1.05, 1.25, 1.05)),
    "two codes": (lambda x: with_copies(with_copies(x, 0.2, -9), 0.2, -99), (1.1, 1.1, 1.05)),
    "an outlier": (lambda x: np.r_[x, x[:1] + 1e3], (1.1, 1.1, 1.05)),
    "a near outlier": (lambda x: np.r_[x, x[:1] + 10], (1.1, 1.1, 1.05)),
    "2% of outliers": (lambda x: np.r_[x, 1e3 * (x[: len(x) // 50] - 5)], (1.1, 1.25, 1.05)),
    "all at once": (
        lambda x: after_a_start(np.r_[with_copies(x.round(1), 0.6, 5), x[:1] + 1e3]),
        (1.15, 2, 1.2),
    ),
}
CASES = [(rule, (1000,)) for rule in RULES] + [(rule, (400, 2)) for rule in RULES if rule != "isj"]


@pytest.mark.parametrize(("rule", "shape"), CASES)
def test_rounding_noise(rule, shape):
    x = normal(1, *shape).round(1)
    clean = width(x, rule)
    for name, noise in NOISES.items():
        assert width(noise(x), rule) == pytest.approx(clean, 0.03), name


@pytest.mark.parametrize(("rule", "shape"), CASES)
def test_steps_popular_values_and_outliers(rule, shape):
    x = normal(2, *shape)
    clean = width(x, rule)
    for name, (change, factors) in CHANGES.items():
        found = width(change(x), rule)
        if rule in ROBUST:
            assert within(factors[ROBUST.index(rule)], found, clean), name
        else:
            assert found == pytest.approx(by_definition(change(x), rule)), name


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("form", ["rows", "weights", "counts", "days", "two peaks"])
def test_the_seam(rule, form):
    hours, options = (normal(3, 600) + 7).round(1), {}
    if form == "two peaks":  # opposite each other, so they have no circular mean
        hours = np.r_[hours - 6, hours + 6]
    if form in ("weights", "counts"):
        counts = np.bincount((10 * hours).round().astype(int), minlength=240)
        hours, options = np.arange(240) / 10, {"weights": counts + 1e-9}
        options["sample_size"] = 600 if form == "counts" else None
    days = np.arange(len(hours)) * (form == "days")
    widths = [width(hours + 24 * days + x, rule, period=24, **options) for x in (0, 11.3)]
    assert widths == pytest.approx([width(hours, rule, **options)] * 2, 0.02)


@pytest.mark.parametrize("rule", ROBUST)
def test_a_popular_value_opposite_the_peak(rule):
    x = normal(4, 500)
    assert within(1.1, width(with_copies(x, 0.7, 17), rule, period=24), width(x, rule))


@pytest.mark.parametrize("period", [None, 24])
@pytest.mark.parametrize("rule", RULES)
def test_rows_of_weight_0(rule, period):
    x = normal(5, 300)
    padded, weights = np.r_[x, x[:50], x + 12, 1e9], np.r_[np.ones(300), np.zeros(351)]
    assert width(padded, rule, weights=weights, period=period) == pytest.approx(
        width(x, rule), 0.01
    )


@pytest.mark.parametrize("change", ["tenths", "30% far zeros", "all at once"])
@pytest.mark.parametrize(("rule", "shape"), CASES)
def test_counts_give_what_the_repeated_values_give(rule, shape, change):
    x = CHANGES[change][0](normal(6, *shape))
    values, counts = np.unique(x, axis=0, return_counts=True)
    found = width(values, rule, weights=counts, sample_size=counts.sum())
    assert found == pytest.approx(width(x, rule), 0.005 if rule == "cv" else 1e-6)


@pytest.mark.parametrize("size", [1, -5, np.nan, np.inf, True, "many", [10, 20]])
def test_a_bad_sample_size(size):
    with pytest.raises((ValueError, TypeError), match="sample_size"):
        kde.select_bandwidth([0, 1, 3], sample_size=size)


@pytest.mark.parametrize("rule", ["silverman", "cv"])
def test_ties_on_one_axis_of_two(rule):
    x = normal(7, 600, 2)
    clean, is_zero = width(x, rule), np.arange(600) < 180
    for axis in (x[:, 0].round(), np.where(is_zero, 0, x[:, 0]), np.where(is_zero, 5, x[:, 0])):
        assert within(1.5, width(np.c_[axis, x[:, 1]], rule), clean)


def test_cv_passes_over_a_constant_axis():
    x = normal(7, 300)
    assert width(np.c_[x, 0 * x], "cv") == pytest.approx(width(x, "cv"), 0.01)


@pytest.mark.filterwarnings("error:data has the shape")
def test_each_problem_of_a_batch_is_thinned_alone():
    batch = normal(8, 60, 10, 1)
    batch[::2, :6] = 0
    widths = np.array([width(x, "silverman") for x in batch])[:, None, None]
    np.testing.assert_allclose(
        *(kde.log_density(batch, batch, h).cpu() for h in ("silverman", widths))
    )


@pytest.mark.parametrize("kernel", ["exponential", "epanechnikov"])
def test_cv_with_other_kernels(kernel):
    x = normal(2, 500)
    found = width(CHANGES["all at once"][0](x), "cv", kernel=kernel)
    assert within(2, found, width(x, "cv", kernel=kernel))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("rule", ROBUST)
def test_any_unit(rule, scale):
    x = np.r_[with_copies(normal(2, 500).round(1), 0.6, 0), 1e3]
    assert width(x * scale, rule) / scale == pytest.approx(width(x, rule), 0.02)


def test_cv_of_a_normal_density_beside_an_outlier():
    x = np.random.default_rng(0).normal(size=2000)
    for outliers in ([1000], [100, -100]):
        assert within(1.25, width(np.r_[x, outliers], "cv"), 0.177)
    assert within(2, width(x.round(1), "cv"), 0.177)


def test_isj_of_prices():
    prices = np.random.default_rng(0).lognormal(3, 0.7, 20_000).round(2)
    for share, value in [(0.01, 9.99), (0.3, 0)]:
        assert within(1.1, width(with_copies(prices, share, value), "isj"), width(prices, "isj"))


@pytest.mark.parametrize(
    ("per_unit", "offsets"),
    [(1024, [0]), (4096, [1013]), (65536, [5]), (1024, [0, 1]), (4096, [5, 6, 9])],
)
@pytest.mark.parametrize("rule", RULES)
def test_readings_a_power_of_two_apart_are_real(rule, per_unit, offsets):
    levels = np.random.default_rng(0).integers(4, size=500) + per_unit * np.resize(offsets, 500)
    assert width(levels / per_unit, rule) * per_unit == pytest.approx(width(levels, rule), 0.01)


def test_such_readings_count_beside_another_axis():
    levels = np.random.default_rng(0).integers(4, size=(500, 2))
    assert width(levels / [1024, 1000], "scott") == pytest.approx(
        by_definition(levels / [1024, 1000], "scott")
    )


def poisson(mean):
    return np.random.default_rng(0).poisson(mean, 2000).astype(float)


def textbook(x):
    return 0.9 * min(x.std(), scipy.stats.iqr(x) / 1.34) * len(x) ** -0.2


@pytest.mark.parametrize(
    ("rounded", "step", "unrounded"),
    [(normal(0, 2000).round(1), 0.1, k) for k in (100, 800)]
    + [(poisson(mean), 1, k) for mean, k in [(3, 20), (1, 200), (0.3, 20)]],
)
def test_some_values_that_escaped_the_rounding(rounded, step, unrounded):
    mixed = rounded.copy()
    mixed[:unrounded] += step * np.random.default_rng(1).random(unrounded)
    assert width(mixed, "silverman") == pytest.approx(textbook(mixed))
    assert width(mixed, "isj") == pytest.approx(width(rounded, "isj"), 0.1)
    assert within(2, width(mixed, "cv"), width(rounded, "cv"))


def test_silverman_is_the_textbooks_unless_the_quartiles_are_distorted():
    rng, x = np.random.default_rng(0), normal(0, 2000)
    for data in (
        *(rng.geometric(p, 2000) for p in (0.1, 0.2, 0.5)),
        *(np.r_[x[:k], x[k:].round(1)] for k in (100, 1000, 1900)),
        np.r_[x[:200].round(1), x[200:].round()],
        rng.binomial(1, 0.3, 2000),
        with_copies(x, 0.05, 5),
    ):
        assert kde.select_bandwidth(data) == pytest.approx(textbook(data))
    beside_a_constant = textbook(x) / 2 * len(x) ** (1 / 5 - 1 / 6)
    assert kde.select_bandwidth(np.c_[x, 0 * x]) == pytest.approx(beside_a_constant)


@pytest.mark.parametrize(("share", "fill"), [(0.8, 1e20), (0.9, 1e12), (0.99, -1e30)])
@pytest.mark.parametrize("rule", ROBUST)
def test_a_fill_in_most_rows(rule, share, fill):
    x = normal(0, 200)
    assert within(1.2, width(with_copies(x, share, fill), rule), width(x, rule))


def test_cv_predicts_a_long_tail():
    """Nearly as well as the width that is best for the held-out samples themselves."""
    x, held_out = np.random.default_rng(2).exponential(size=(2, 1000))
    scores = [kde.log_density(x, held_out, h).mean() for h in (width(x, "cv"), 0.05, 0.1, 0.2)]
    assert scores[0] > max(scores) - 0.15


def test_cv_of_sparse_columns_in_seven_dimensions_and_eight():
    x = (normal(0, 300, 8) - 5) * (np.random.default_rng(1).random((300, 8)) < 0.2)
    assert within(1.2, width(x, "cv"), width(x[:, :7], "cv"))


@pytest.mark.parametrize(
    ("rule", "scale", "on_a_cpu", "on_a_gpu"),
    [("silverman", 1, 10, 10), ("scott", 1, 10, 10), ("silverman", 1e-3, 24, 25)],
)
def test_a_rule_of_thumb_takes_few_operations_for_data_without_ties(
    device, rule, scale, on_a_cpu, on_a_gpu
):
    """A GPU takes more, since it sorts in torch and copies its findings to the host."""
    samples = scale * np.random.default_rng(0).normal(size=(2001, 3))
    points = torch.tensor(samples, device=device)
    spread = samples.std(0)
    if rule == "silverman":
        spread = 0.9 * np.minimum(spread, scipy.stats.iqr(samples, 0) / 1.34)
    assert kde.select_bandwidth(points, rule) == pytest.approx(spread.mean() * 2001 ** (-1 / 7))
    with Operations() as seen:
        kde.select_bandwidth(points, rule)
    assert len(seen.names) <= (on_a_gpu if points.is_cuda else on_a_cpu)
    assert not seen.waits
