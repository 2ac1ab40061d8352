"""The improved Sheather-Jones rule."""

import numpy as np
import pytest

from flashkernels import kde


def draw(name, n):
    rng = np.random.default_rng(0)
    normal = rng.normal(size=n)
    return {
        "normal": normal,
        "skewed": np.exp(normal / 2),
        "peaks": normal + 9 * rng.integers(2, size=n),
    }[name]


def isj(samples, **options):
    return kde.select_bandwidth(samples, "isj", **options)


@pytest.mark.parametrize("name", ["normal", "skewed", "peaks"])
def test_it_is_kdepys(name):
    """KDEpy's grid is twice the data's range, and it multiplies its answer by the range alone."""
    theirs, samples = pytest.importorskip("KDEpy.bw_selection"), 10 * draw(name, 3000)
    assert isj(samples) == pytest.approx(2 * theirs.improved_sheather_jones(samples[:, None]), 0.02)


def test_it_tends_to_the_best_width_for_a_normal_density():
    assert isj(draw("normal", 10**6)) == pytest.approx((4 / 3e6) ** 0.2, 0.03)


def test_units_outliers_and_rounding_change_little():
    samples = draw("normal", 5000)
    h = isj(samples)
    assert isj(1e9 + 1e3 * samples) == pytest.approx(1e3 * h, 1e-6)
    assert isj(np.append(samples, 1e12)) == pytest.approx(h, 0.01)
    assert isj(samples.round(1)) == pytest.approx(h, 0.05)
    weights = np.repeat([1.0, 0.0], 5000)
    assert isj(np.append(samples, samples + 3), weights=weights) == pytest.approx(h)


def test_far_clusters_codes_and_copies():
    samples = draw("normal", 5000)
    near = isj(np.append(samples, samples[:1000] + 30))
    assert isj(np.append(samples, samples[:1000] + 1e9)) == pytest.approx(near, 0.02)
    assert isj(np.append(samples, [-999999] * 300)) == pytest.approx(isj(samples), 0.02)
    assert isj(samples[:500].repeat(10)) == pytest.approx(isj(samples[:500]), 0.01)


@pytest.mark.parametrize("levels", [2, 3, 4, 5, 10])
def test_counts_get_half_of_their_step_or_more(levels):
    assert 0.5 <= isj(np.random.default_rng(0).integers(levels, size=5000)) < 1


@pytest.mark.parametrize("events", [[1], [1] * 5, [1] * 10, [1, 1, 1, 2]])
def test_rare_events_get_half_of_their_step(events):
    assert isj(np.r_[np.zeros(2000), events]) == pytest.approx(0.5)


@pytest.mark.filterwarnings("error")
def test_the_largest_floats():
    samples = draw("normal", 2000)
    for x in (samples, samples.round(1)):
        assert isj(4e307 * x) == pytest.approx(4e307 * isj(x), 1e-3)


def test_refusals():
    with pytest.raises(ValueError, match="needs one dimension, and the data has 2"):
        isj(np.random.default_rng(0).normal(size=(50, 2)))
    with pytest.raises(ValueError, match="use 'silverman'"):
        isj([0.0, 1.0, 2.0])
