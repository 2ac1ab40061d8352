"""Intervals of times and of their ratios, on simulated rounds, and when sampling stops."""

from functools import partial

import numpy as np
import pytest
import scipy.signal
import scipy.stats

from flashkernels.bench import statistics

ROWS, SCATTER = 500, 0.02


def independent(rng, count):
    return np.zeros(count)


def autocorrelated(rng, count, memory=0.9):
    shocks = rng.normal(0, 2 * SCATTER, count)
    shocks[1:] *= np.sqrt(1 - memory**2)
    return scipy.signal.lfilter([1], [1, -memory], shocks)


def stepped(rng, count):
    """About three changes of pace, which mislead as often as a shared CPU's drift does."""
    spell = np.cumsum(rng.random(count) < 3 / count)
    return rng.normal(0, 1.5 * SCATTER, spell[-1] + 1)[spell]


def trending(rng, count):
    return rng.normal(0, 4 * SCATTER) * np.linspace(-1, 1, count)


DRIFTS = [autocorrelated, stepped, trending]


def simulated(drift, seed=0):
    """Rows of 30 to 300 times, whose median in the long run is 1."""
    rng = np.random.default_rng(seed)
    for count in rng.choice([30, 60, 120, 300], ROWS):
        yield np.exp(drift(rng, count) + rng.normal(0, SCATTER, count))


def of_independent_rounds(values):
    return np.median(values), *scipy.stats.quantile_test(values).confidence_interval()


def have_disjoint_halves(interval, *rows):
    half = len(rows[0]) // 2
    _, low, high = interval(*(row[:half] for row in rows))
    _, later_low, later_high = interval(*(row[half:] for row in rows))
    return high < later_low or later_high < low


@pytest.mark.parametrize(
    ("drift", "most"),
    [(independent, 0.01), (autocorrelated, 0.02), (stepped, 0.04), (trending, 0.02)],
)
def test_the_halves_of_a_row_agree(drift, most):
    """Neither half can see a step that lies between them, so steps come close to 3%."""
    rows = list(simulated(drift))
    others = [
        np.resize(x, len(row)) for x, row in zip(simulated(independent, 1), rows, strict=True)
    ]
    times = [have_disjoint_halves(statistics.median, row) for row in rows]
    ratios = list(map(partial(have_disjoint_halves, statistics.paired_ratio), rows, others))
    assert np.mean(times) < most
    assert np.mean(ratios) < most


@pytest.mark.parametrize("drift", DRIFTS)
def test_the_simulated_drift_defeats_an_interval_that_ignores_it(drift):
    rows = list(simulated(drift))[:60]
    assert np.mean([have_disjoint_halves(of_independent_rounds, row) for row in rows]) > 0.15


@pytest.mark.parametrize(
    ("drift", "least"),
    [(independent, 0.95), (autocorrelated, 0.95), (stepped, 0.8), (trending, 0.95)],
)
def test_the_interval_holds_the_long_runs_median(drift, least):
    """A row that lies within one spell cannot know of the others."""
    intervals = map(statistics.median, simulated(drift))
    assert np.mean([low <= 1 <= high for _, low, high in intervals]) >= least


def test_steady_rounds_get_an_interval_narrower_than_their_scatter():
    widths = [(high - low) / 2 for _, low, high in map(statistics.median, simulated(independent))]
    assert np.median(widths) < 0.75 * SCATTER


@pytest.mark.parametrize("count", [6, 9, 15, 30, 31, 300])
def test_the_interval_holds_that_of_independent_rounds(count):
    for values in np.random.default_rng(0).lognormal(size=(10, count)):
        (middle, least, most), found = of_independent_rounds(values), statistics.median(values)
        assert found.value == middle
        assert found.low <= least
        assert most <= found.high


def test_a_few_values_have_students_interval():
    values = [1.0, 1.1, 1.21]
    expected = scipy.stats.ttest_1samp(np.log(values), 0).confidence_interval()
    np.testing.assert_allclose(statistics.median(values), [1.1, *np.exp(expected)])


def test_a_stall_among_a_few_values_leaves_as_much_known_as_one_of_them_would():
    assert statistics.median([15, 16, 400]) == (16, 10, 600)


@pytest.mark.parametrize("count", [3, 30])
def test_times_too_short_for_the_clock_have_their_range(count):
    assert statistics.median(np.resize([0, 0, 1], count)) == (0, 0, 1)


@pytest.mark.parametrize("count", [2, 3, 7, 40])
def test_a_time_and_a_ratio_get_the_same_interval(count):
    samples = list(np.random.default_rng(0).lognormal(size=count))
    columns, ratio = statistics.time_columns(samples), statistics.paired_ratio(samples, [1] * count)
    assert (columns["time_ms"], columns["time_ms_lo"], columns["time_ms_hi"]) == ratio


def test_sampling_stops_on_a_tight_interval_or_the_budget():
    enough = partial(statistics.enough, first_call_ms=5000.0, seconds=1)
    assert enough([1.0] * 30)
    assert enough([1.0, 2.0] * 150)
    assert enough([400.0] * 3)
    assert enough([5000.0])
    assert not enough([5000.0], first_call_ms=200.0)
    assert not enough([])
    assert not enough([4999.0])
    assert not enough([1000.0] * 2)
    assert not enough([10.0, 60_000.0])
    assert not enough([1.0] * 29)
    assert not enough([1.0, 2.0] * 20)


def test_sampling_stops_on_the_interval_that_is_reported():
    rows = [list(row) for row in simulated(trending) if len(row) < statistics.MOST_SAMPLES]
    stops = [statistics.enough(row, first_call_ms=1, seconds=1) for row in rows]
    reported = map(statistics.time_columns, rows)
    widths = [(x["time_ms_hi"] - x["time_ms_lo"]) / 2 / x["time_ms"] for x in reported]
    assert stops == [width <= statistics.TIGHT for width in widths]
    assert set(stops) == {False, True}
