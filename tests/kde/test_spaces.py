"""Bounds, periods and the sphere."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import sklearn.neighbors
import torch

from flashkernels import FlashSDKDE, KernelDensity, kde
from flashkernels._pairs.sums.shapes import KERNELS
from flashkernels.kde import reference
from flashkernels.kde._spaces import images
from tests.kde.contract import assert_within, tolerance

INF = math.inf
# The first axis wraps, the second has two ends, and the third one.
BOX = {"period": [2, None, None], "bounds": ([None, -1, 0], [None, 0.5, None])}
AXES = [(0, 0, 2, True), (1, -1, 0.5, False), (2, 0, INF, False)]


@pytest.fixture(autouse=True, params=["unsifted", "sifted"])
def _either_way(request, monkeypatch):
    if request.param == "sifted":
        monkeypatch.setattr(images, "_MOST_UNSIFTED", 0)


def inside(n):
    """Crowded towards the ends, and some of them on one."""
    unit = (torch.rand(n, 3, dtype=torch.float64) * 1.2 - 0.1).clamp(0, 1)
    return unit * torch.tensor([2, 1.5, 3]) + torch.tensor([0, -1, 0])


def unfolded(data, cells):
    points = data
    for axis in AXES:
        points = reference.images(points, *axis, cells)
    return points, len(points) // len(data)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_box(device, precision):
    data, queries, weights = (
        inside(30).to(device),
        inside(12).to(device),
        torch.rand(30).to(device) ** 6,
    )
    turned = data + torch.tensor([6.0, 0, 0], device=device)
    found = kde.log_density(turned, queries, 0.15, weights=weights, precision=precision, **BOX)
    points, k = unfolded(data, 2)
    expected = reference.log_density(points, queries, 0.15, weights.repeat(k)) + math.log(k)
    assert_within(found, expected, tolerance(points, queries, 0.15, precision))


@pytest.mark.parametrize("h", [0.02, 0.4, 2.5, 3.7])
def test_every_result_in_a_box(h):
    data, queries, values = inside(6), inside(5), torch.randn(6, 2).double()
    points, k = unfolded(data, 21)
    close = lambda a, b: torch.testing.assert_close(a, b, rtol=1e-8, atol=1e-8)  # noqa: E731
    close(
        kde.log_density(data, queries, h, **BOX),
        reference.log_density(points, queries, h) + math.log(k),
    )
    size, sign = reference.laplace(points, queries, h)
    close(kde.density(data, queries, h, laplace=True, **BOX), k * sign * size.exp())
    close(kde.score(data, queries, h, **BOX), reference.score(points, queries, h))
    close(
        kde.regress(data, values, queries, h, **BOX),
        reference.regress(points, values.repeat(k, 1), queries, h),
    )
    turns = (kde.debias(data, h, **BOX) - data - h * h / 2 * reference.score(points, data, h)) / 2
    close(turns, turns.round() * torch.tensor([1, 0, 0]))
    close(kde.leave_one_out(data, h, **BOX)[:1], kde.log_density(data[1:], data[:1], h, **BOX))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("h", [0.05, 0.9, 7])
@pytest.mark.parametrize("where", [{"bounds": (0, 1)}, {"period": 1}])
def test_the_density_integrates_to_one(kernel, h, where):
    grid = (torch.arange(2000).double() + 0.5) / 2000
    density = kde.density([0.0, 0.01, 0.6, 1.0], grid, h, kernel=kernel, **where)
    assert float(density.mean()) == pytest.approx(1, abs=1e-4)


def test_outside_the_bounds_and_huge_bandwidths():
    assert kde.density([0.5], [-1e-9, 0, 4, 4.1], 1e9, bounds=(0, 4)).tolist() == pytest.approx(
        [0, 0.25, 0.25, 0]
    )
    assert kde.log_density([1.0], [-1, 1e200], 1, bounds=(0, None)).tolist() == [-INF, -INF]
    edge = torch.tensor([0.1])
    assert kde.density(edge, edge, 0.01, bounds=(0, 0.1)).item() == pytest.approx(79.79, abs=0.1)
    times = np.array([0, 1024]) + 2**60
    assert kde.density(times, times, 1e6, bounds=(2**60, 2**60 + 2048)).tolist() == pytest.approx(
        [2**-11] * 2
    )
    assert kde.density([0.5], [], 1, period=1).shape == (0,)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_bound_holds_what_it_rounds_to(dtype):
    """Each type rounds one of these four ends outwards, at least."""
    bounds = ([0.1, -0.3], [0.7, 0.9])
    ends = torch.tensor(bounds, dtype=torch.float64)
    expected = math.log(0.5 * 4 / (math.tau * 0.03**2))  # half the weight, and four images
    estimator = KernelDensity(bandwidth=0.03, bounds=bounds).fit(ends.to(dtype))
    for found in (
        kde.log_density(ends.to(dtype), ends.to(dtype), 0.03, bounds=bounds),
        estimator.score_samples(ends.to(dtype)),
    ):
        assert found.tolist() == pytest.approx([expected] * 2, abs=1e-2)
    beyond = (ends + torch.tensor([[-0.01], [0.01]])).to(dtype)
    assert estimator.score_samples(beyond).tolist() == [-INF, -INF]
    with pytest.raises(ValueError, match="outside the bounds"):
        kde.log_density(ends.to(dtype).double(), ends, 0.03, bounds=bounds)
    with pytest.raises(ValueError, match="inf"):
        kde.log_density(torch.tensor([INF], dtype=dtype), [0], 1, bounds=(0, 1e6))


def test_images_are_made_a_few_queries_at_a_time(monkeypatch):
    data, queries = inside(20), inside(50)
    whole = kde.log_density(data, queries, 0.3, **BOX)
    monkeypatch.setattr(images, "_ENTRIES", 100)
    torch.testing.assert_close(
        kde.log_density(data, queries, 0.3, **BOX), whole, rtol=0, atol=1e-10
    )


def places(n, spread=1.0):
    """About a pole and across the date line."""
    latitude = (1.4 + spread * torch.randn(n, dtype=torch.float64)).sin().asin()
    return torch.stack([latitude, (spread * torch.randn(n).double()) % math.tau - math.pi], 1)


@pytest.mark.parametrize(
    ("kernel", "h"), [("gaussian", 0.01), ("gaussian", 5.0), *((x, 0.7) for x in KERNELS)]
)
def test_the_sphere(device, kernel, h):
    data, queries, weights = places(40), places(20), torch.rand(40)
    found = kde.log_density(
        data, queries, h, weights=weights, kernel=kernel, metric="haversine", device=device
    )
    expected = reference.haversine(data, queries, h, weights, kernel)
    torch.testing.assert_close(found.cpu(), expected, rtol=1e-11, atol=1e-9)


def test_the_tree_on_the_sphere(force, device):
    force(schedule="tree")
    data = torch.cat([places(200, 0.01), places(100)])
    found = kde.log_density(data, -data[::3], 0.002, metric="haversine", device=device)
    torch.testing.assert_close(
        found.cpu(), reference.haversine(data, -data[::3], 0.002), rtol=1e-11, atol=1e-9
    )


@pytest.mark.parametrize("h", [0.2, 3.0])
def test_the_sphere_integrates_to_one_and_follows_scikit_learn(h):
    heights, shares = np.polynomial.legendre.leggauss(100)
    mesh = np.stack(np.meshgrid(np.arcsin(heights), np.arange(100) * math.tau / 100), 2).reshape(
        -1, 2
    )
    data, options = places(10).numpy(), {"bandwidth": h, "metric": "haversine"}
    model = pickle.loads(pickle.dumps(KernelDensity(**options).fit(data)))
    assert np.exp(model.score_samples(mesh)) @ np.tile(
        shares, 100
    ) * math.tau / 100 == pytest.approx(1, 1e-4)
    theirs = sklearn.neighbors.KernelDensity(**options).fit(data).score_samples(data)
    assert np.ptp(model.score_samples(data) - theirs) < 1e-9  # theirs has the plane's constant
    ours = FlashSDKDE(h, "kde", metric="haversine").fit(data).score_samples(data)
    np.testing.assert_allclose(ours, model.score_samples(data))


@pytest.mark.parametrize("make", [KernelDensity, FlashSDKDE])
@pytest.mark.parametrize("where", [{}, {"bounds": (0, None)}, {"bounds": (0, 3)}, {"period": 3}])
def test_an_estimators_points_follow_its_density(make, where):
    data = np.array([[0.0], [0.3], [0.4], [2.9]])
    model = make(bandwidth=0.8, **where).fit(data, sample_weight=[1, 2, 1, 3])
    edges = (
        np.linspace(0, 3, 601)
        if where.get("bounds", (0, 3))[1] and where
        else np.linspace(-9, 9, 3601)
    )
    shares = np.exp(model.score_samples((edges[1:, None] + edges[:-1, None]) / 2)) * 0.005
    assert shares.sum() == pytest.approx(1, abs=1e-3)
    drawn = model.sample(5000, random_state=0)[:, 0]
    assert (
        scipy.stats.kstest(drawn, lambda x: np.interp(x, edges[1:], shares.cumsum())).pvalue > 0.01
    )


def test_cv_sees_the_space():
    hours = np.random.default_rng(0).normal(0, 1, 300)
    assert kde.select_bandwidth(hours % 24, "cv", period=24) == pytest.approx(
        kde.select_bandwidth(hours, "cv"), 0.01
    )
    towns = np.radians(np.random.default_rng(0).normal(0, 1, (300, 2)))
    flat = kde.select_bandwidth(towns, "cv")
    assert kde.select_bandwidth(towns, "cv", metric="haversine") == pytest.approx(flat, 0.01)


def test_rules_do_not_depend_on_the_seam():
    angles = np.random.default_rng(0).normal(0, 5, 500)
    for rule in ("scott", "isj"):
        widths = [kde.select_bandwidth(angles + shift, rule, period=360) for shift in (0, 180)]
        assert widths == pytest.approx([kde.select_bandwidth(angles, rule)] * 2, 1e-6)


def test_cv_passes_over_widths_with_too_many_images(monkeypatch):
    shares = np.random.default_rng(0).beta(2, 5, (100, 2))
    h = kde.select_bandwidth(shares, "cv", bounds=(0, 1))
    monkeypatch.setattr(images, "MOST_IMAGES", 16)
    assert kde.select_bandwidth(shares, "cv", bounds=(0, 1)) == pytest.approx(h, 0.01)


X, SPHERE = torch.rand(5, 2), {"metric": "haversine"}
TABLE = pd.DataFrame(X.numpy(), columns=["a", "b"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: kde.density([1, -2], [1], 1, bounds=(0, None)),
            "row 1 of data has -2.0 on axis 0",
        ),
        (lambda: KernelDensity(bounds=(0, 1)).fit([[2.0]]), "outside the bounds 0.0 and 1.0"),
        (lambda: kde.score([1], [-1], 1, bounds=(0, None)), "row 0 of queries"),
        (lambda: kde.density([1], [np.nan], 1, period=3), "queries contains NaN"),
        (lambda: kde.density(X, X, 1, bounds=[(0, 1), (2, 3)]), "as SciPy takes them"),
        (lambda: kde.density(X, X, 1, bounds=(1, 0)), "low under high"),
        (
            lambda: kde.density(TABLE, TABLE, 1, period=pd.Series({"b": 1, "a": 2})),
            "columns of period",
        ),
        (lambda: kde.density(X, X, 1, bounds=0), r"\(low, high\)"),
        (lambda: kde.density(X, X, 1, period=[1, 2, 3]), "each of the 2"),
        (lambda: kde.density(X, X, 1, period=0), "must be positive"),
        (lambda: kde.density(X, X, 1, period=1, bounds=(0, 1)), "both bounds and a period"),
        (lambda: kde.density(X, X, [[2, 1], [1, 2]], period=1), "no bandwidth matrix"),
        (lambda: kde.density(X, X, 1e6, period=1, kernel="tophat"), "over 32,768 images"),
        (lambda: kde.density(X + 50, X, 1, **SPHERE), "latitude 50.* np.radians"),
        (
            lambda: kde.density(X, X + torch.tensor([0, 9]), 1, **SPHERE),
            "queries has the longitude",
        ),
        (lambda: kde.density(X[:, 0], X[:, 0], 1, **SPHERE), "latitude and longitude"),
        (lambda: kde.density(X, X, [1, 2], **SPHERE), "one bandwidth"),
        (lambda: kde.density(X, X, "scott", **SPHERE), "does not suit"),
        (lambda: kde.density(X, X, 1, laplace=True, **SPHERE), "no score, debiasing or Laplace"),
        (lambda: kde.density(X, X, 1, period=1, **SPHERE), "do not go together"),
        (lambda: kde.density(X, X, 1, metric="manhattan"), "metric must be one of"),
        (lambda: FlashSDKDE(1, **SPHERE).fit(X), "needs mode='kde'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: kde.density(X.clone().requires_grad_(), X, 1, period=1),
            "no gradients with period",
        ),
        (lambda: KernelDensity(**SPHERE).fit(X).sample(), "haversine"),
        (lambda: FlashSDKDE(mode="laplace").fit(X).sample(), "laplace"),
    ],
)
def test_what_is_not_implemented(call, message):
    with pytest.raises(NotImplementedError, match=message):
        call()
