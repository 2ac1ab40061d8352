"""Input that has a plausible wrong reading: integers beyond 2^53, and SciPy's layouts."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import torch

from flashkernels import FlashSDKDE, KernelDensity, kde

STEPS = np.random.default_rng(0).integers(3000, size=(60, 1))
NOW = 1_700_000_000_000_000_077

epochs = pytest.mark.parametrize(
    ("start", "dtype"),
    [(NOW, np.int64), (-NOW, np.int64), (NOW, np.uint64), (2**64 - 4000, np.uint64)],
)


def assert_same(found, expected):
    found, expected = (torch.as_tensor(x).cpu() for x in (found, expected))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def ends(times):
    return {"bounds": (times.min(), times.max())}


@epochs
@pytest.mark.parametrize(
    "call",
    [
        lambda t: kde.log_density(t, t[:9], 30),
        lambda t: kde.log_density(t, t, 30, **ends(t)),
        lambda t: kde.log_density(t, t, 30, bounds=(int(t.min()), None)),
        lambda t: kde.log_density(t, t, 30, period=1000),
        lambda t: kde.leave_one_out(t, "silverman"),
        lambda t: kde.score(t, t[:9], 30),
        lambda t: kde.cdf(t, t[:9], 30),
        lambda t: kde.log_density(t[None], t[None], 30, weights=np.arange(60)[None]),
        lambda t: KernelDensity(bandwidth=30).fit(t).score_samples(t[:9]),
        lambda t: KernelDensity(bandwidth=30, **ends(t)).fit(pd.DataFrame(t)).leave_one_out(),
        lambda t: FlashSDKDE(30, "laplace").fit(t.tolist()).score_samples(t[:9].tolist()),
        lambda t: FlashSDKDE(30, **ends(t)).fit(t).score_samples(t),
        lambda t: pickle.loads(pickle.dumps(FlashSDKDE(30).fit(t))).score_samples(t[:9]),
    ],
)
def test_times_in_nanoseconds_give_what_their_steps_give(start, dtype, call):
    assert_same(call(STEPS.astype(dtype) + dtype(start)), call(STEPS))


def test_integers_beside_floats_and_fill_values():
    grid = float(NOW) + 256.0 * np.arange(9)[:, None]
    expected = kde.log_density(STEPS, grid - float(NOW) + (int(float(NOW)) - NOW), 30)
    assert_same(kde.log_density(STEPS + NOW, grid, 30), expected)
    assert_same(KernelDensity(bandwidth=30).fit(STEPS + NOW).score_samples(grid), expected)
    mostly_missing = np.r_[STEPS[:5] + NOW, np.zeros((20, 1), np.int64)]
    found = kde.log_density(STEPS + NOW, mostly_missing, 30)
    assert_same(found[:5], kde.log_density(STEPS, STEPS[:5], 30))
    np.testing.assert_allclose(kde.debias(STEPS + NOW, 30).cpu(), STEPS + NOW, rtol=1e-15)


def test_a_span_that_float64_cannot_resolve_is_refused():
    years = np.r_[STEPS, STEPS + 10**17] + NOW
    mixed = pd.DataFrame({"level": STEPS[:, 0] / 7, "time": STEPS[:, 0] + NOW})
    for call in (
        lambda: kde.log_density(mixed, mixed, 30),
        lambda: KernelDensity(bandwidth=30).fit(mixed),
        lambda: kde.leave_one_out(years, 30),
        lambda: kde.cdf(years, years, 30),
        lambda: kde.log_density(years[None], years[None], 30),
        lambda: kde.log_density(STEPS + NOW, STEPS, 30, period=1000),
        lambda: FlashSDKDE(30).fit(years),
    ):
        with pytest.raises(ValueError, match="too far for float64 at a bandwidth of 30"):
            call()
    assert_same(
        kde.log_density(years, years[:9], 30) + np.log(2), kde.log_density(STEPS, STEPS[:9], 30)
    )
    assert kde.leave_one_out(years, 1e9).isfinite().all()
    assert KernelDensity(bandwidth=[30, 1e9]).fit(mixed).leave_one_out().max() < 0


def test_a_refusal_has_the_numbers_that_were_given():
    with pytest.raises(
        ValueError, match=f"has {NOW + 9} on axis 0, outside the bounds {NOW} and {NOW + 5}"
    ):
        kde.log_density([NOW, NOW + 9], [NOW], 30, bounds=(NOW, NOW + 5))


def test_scipys_layout_is_named():
    xy = np.random.default_rng(0).normal(size=(2, 500))
    for call in (lambda: kde.log_density(xy, xy, 0.3), lambda: KernelDensity().fit(xy)):
        with pytest.warns(UserWarning, match=r"\(2, 500\).*transpose"):
            call()
    with pytest.raises(ValueError, match="transpose"):
        kde.density(xy, xy[:, :7], 0.3)


@pytest.mark.parametrize("form", [list, lambda x: tuple(map(tuple, x)), np.array])
def test_scipys_bounds_are_named(form):
    bounds, data = (
        form([[0, 1], [2, 3]]),
        np.random.default_rng(0).random((50, 2)) + np.array([0, 2]),
    )
    with pytest.warns(UserWarning, match=r"within 0 to 1, and 2 to 3.*tuple\(zip"):
        kde.density(data, data, 0.3, bounds=bounds)
    with pytest.warns(UserWarning, match="as SciPy takes them"):
        KernelDensity(bounds=bounds).fit(data)
    for pairs in ([[0, 1], [0, 3]], [[0, 3], [1, 4]], [[0, 1], [2, 3], [4, 5]]):
        with pytest.raises(ValueError, match="as SciPy takes them"):
            kde.density(data, data, 0.3, bounds=form(pairs))
    with warnings.catch_warnings(action="error"):
        kde.density(data * [2, 2] - [0, 3], data, 0.3, bounds=bounds)
        kde.density(data, data, 0.3, bounds=form([[0, 2], [1, 3]]))
