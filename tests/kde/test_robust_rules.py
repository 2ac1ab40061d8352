"""Every bandwidth rule against noise, steps, popular values, outliers, seams and counts."""

import numpy as np
import pytest
import scipy.stats

from flashkernels import kde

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


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("rule", "shape"), CASES)
def test_rounding_noise(rule, shape, noise):
    x = normal(1, *shape).round(1)
    assert width(NOISES[noise](x), rule) == pytest.approx(width(x, rule), 0.03)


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
    widths = [width(hours + 24 * days + x, rule, period=24, **options) for x in (0, 6, 11.3, 12)]
    assert widths == pytest.approx([width(hours, rule, **options)] * 4, 0.02)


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
    assert within(1.25, width(np.r_[x, 1000], "cv"), 0.177)
    assert within(2, width(x.round(1), "cv"), 0.177)


def test_isj_of_prices():
    prices = np.random.default_rng(0).lognormal(3, 0.7, 20_000).round(2)
    for share, value in [(0.01, 9.99), (0.3, 0)]:
        assert within(1.1, width(with_copies(prices, share, value), "isj"), width(prices, "isj"))


@pytest.mark.parametrize("offset", [0, 5, 1013])
@pytest.mark.parametrize("per_unit", [1024, 4096, 65536])
@pytest.mark.parametrize("rule", RULES)
def test_readings_a_power_of_two_apart_are_real(rule, per_unit, offset):
    levels = np.random.default_rng(0).integers(4, size=500)
    found = width(offset + levels / per_unit, rule) * per_unit
    assert found == pytest.approx(width(levels / 1000, rule) * 1000, 0.01)


def test_such_readings_count_beside_another_axis():
    levels = np.random.default_rng(0).integers(4, size=(500, 2))
    assert width(levels / [1024, 1000], "scott") == pytest.approx(
        by_definition(levels / [1024, 1000], "scott")
    )
