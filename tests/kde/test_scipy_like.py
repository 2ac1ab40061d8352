"""`gaussian_kde` beside SciPy's, and what it adds."""

import copy
import pickle

import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch
from numpy.testing import assert_allclose, assert_array_equal

from flashkernels import gaussian_kde, kde


def draw(d, n=200):
    rng = np.random.default_rng(d)
    mixing = np.eye(d) + rng.normal(size=(d, d)) / 3
    return 5 + mixing @ rng.normal(size=(d, n)), 5 + rng.normal(size=(d, 30)), rng.random(n)


def halved(estimate):
    return estimate.scotts_factor() / 2


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("bw_method", [None, "silverman", 0.3, halved])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_attributes_and_methods_are_scipys(d, bw_method, is_weighted):
    x, q, w = draw(d)
    arguments = x, bw_method, w if is_weighted else None
    ours, theirs = gaussian_kde(*arguments), scipy.stats.gaussian_kde(*arguments)
    for name in [
        "dataset",
        "d",
        "n",
        "neff",
        "weights",
        "factor",
        "covariance",
        "inv_cov",
        "cho_cov",
        "log_det",
    ]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-11, err_msg=name)
    other = scipy.stats.gaussian_kde(q)
    for ask in (
        lambda k: k(q),
        lambda k: k.pdf(q[:, 0]),
        lambda k: k.logpdf(100 * q),
        lambda k: k.integrate_gaussian(q[:, 0], np.cov(q)),
        lambda k: k.integrate_kde(other),
        lambda k: k.marginal(-1).integrate_box_1d(4, np.inf),
        lambda k: k.marginal(np.arange(d)[::-1])(q),
        lambda k: k.resample(7, seed=1),
        lambda k: k.resample(7, seed=np.random.default_rng(1)),
    ):
        found, expected = ask(ours), ask(theirs)
        assert type(found) is type(expected)
        assert_allclose(found, expected, rtol=1e-9, strict=True)


def test_it_has_every_public_name_of_scipys():
    x = draw(2)[0]
    names = {name for name in dir(scipy.stats.gaussian_kde(x)) if not name.startswith("_")}
    assert names <= set(dir(gaussian_kde(x)))
    assert kde.gaussian_kde is gaussian_kde


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-9), ("float32", 1e-3)])
def test_both_back_ends_keep_the_precision(device, precision, tolerance):
    x, q, w = draw(2)
    ours = gaussian_kde(torch.tensor(x, device=device), None, w, precision=precision, device=device)
    expected = scipy.stats.gaussian_kde(x, weights=w).logpdf(q)
    assert_allclose(ours.logpdf(q), expected, rtol=0, atol=tolerance, strict=True)


def test_a_box_in_three_dimensions_holds_its_share_of_the_draws():
    estimate, low, high = gaussian_kde(draw(3, 10)[0]), [4, -np.inf, 3], [6, 5, np.inf]
    points = estimate.resample(200_000, seed=0).T
    share = ((points > low) & (points < high)).all(1).mean()
    assert estimate.integrate_box(low, high, rng=0) == pytest.approx(share, abs=4e-3)


def test_an_upper_tail_keeps_its_digits():
    x = draw(1)[0][0]
    estimate = gaussian_kde(x)
    expected = scipy.stats.norm.sf(12, x, estimate.covariance.item() ** 0.5).mean()
    assert 0 < expected < 1e-20
    assert_allclose(estimate.integrate_box_1d(12, np.inf), expected, rtol=1e-9)
    assert estimate.integrate_box_1d(-np.inf, np.inf) == pytest.approx(1)


def test_an_origin_far_away_costs_no_digits():
    x, q, _ = (np.round(1000 * x) for x in draw(2))
    expected = gaussian_kde(x)(q)
    assert_allclose(gaussian_kde(x + 2.0**50)(q + 2.0**50), expected, rtol=1e-9)
    if np.finfo(np.longdouble).nmant > 60:
        far = (points.astype(np.int64) + 2**62 for points in (x, q))
        assert_allclose(gaussian_kde(next(far))(next(far)), expected, rtol=1e-9)


def test_no_points_and_points_beyond_all_range():
    estimate = gaussian_kde(draw(2)[0] / 1000)
    assert estimate(np.empty((2, 0))).shape == (0,)
    assert_array_equal(estimate([[1e308, 1e200], [-1e308, 0]]), [0, 0])


def test_results_follow_what_is_assigned_and_nothing_else():
    x, q, _ = draw(2)
    estimate = gaussian_kde(given := x.copy())
    before = estimate(q)
    given += 1
    assert_array_equal(estimate(q), before)
    for array in (estimate.dataset, estimate.covariance):
        with pytest.raises(ValueError, match="read-only"):
            array += 1
    estimate.covariance = np.eye(2) / 4
    expected = kde.reference.log_density(torch.tensor(x.T), torch.tensor(q.T), 0.5)
    assert_allclose(estimate.logpdf(q), expected, rtol=1e-9)
    estimate.dataset = q
    estimate.set_bandwidth()
    assert_allclose(estimate(x), scipy.stats.gaussian_kde(q)(x), rtol=1e-9)


@pytest.mark.parametrize("bw_method", [None, "silverman", 0.3, halved])
@pytest.mark.parametrize("clone", [copy.copy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_whole_and_its_own(bw_method, clone):
    x, q, w = draw(2)
    estimate = gaussian_kde(x, bw_method, w, precision="float32")
    expected, twin = estimate(q), clone(estimate)
    estimate.set_bandwidth(2.0)
    assert_array_equal(twin(q), expected)
    twin.set_bandwidth()
    assert_array_equal(twin(q), expected)


def test_a_pickle_of_format_1_opens_anywhere_and_a_later_one_is_refused():
    x, q, _ = draw(2)
    state = {"format": 1, "_dataset": x, "_covariance": np.cov(x) / 4, "factor": 0.5}
    state |= {"_bw_method": 0.5, "covariance_factor": None}
    state |= {"precision": "float64", "device": "cuda:99", "method": "auto"}
    assert gaussian_kde(x, 0.5).__getstate__().keys() == state.keys()
    estimate = gaussian_kde.__new__(gaussian_kde)
    with pytest.warns(UserWarning, match="cuda:99"):
        estimate.__setstate__(state)
    assert_allclose(estimate(q), scipy.stats.gaussian_kde(x, 0.5)(q), rtol=1e-9)
    with pytest.raises(ValueError, match="upgrade"):
        estimate.__setstate__(state | {"format": 2})


X, Q, W = draw(2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: gaussian_kde(X.T), "transpose"),
        (lambda: gaussian_kde([1.0]), "two samples"),
        (lambda: gaussian_kde([1, np.nan, 2]), "dataset contains NaN"),
        (lambda: gaussian_kde(np.ma.masked_less(X, 5)), "dataset has masked"),
        (lambda: gaussian_kde(X + 1j), "dataset must hold real"),
        (lambda: gaussian_kde(X * 1e200), "rescale"),
        (lambda: gaussian_kde(X, "cv"), "bw_method"),
        (lambda: gaussian_kde(X, -1), "bw_method"),
        (lambda: gaussian_kde(X, [0.1, 0.2]), "bw_method"),
        (lambda: gaussian_kde(X, lambda k: np.nan), "covariance_factor"),
        (lambda: gaussian_kde(X, weights=-W), "weights must not be negative"),
        (lambda: gaussian_kde(X, weights=W[1:]), "weights must have shape"),
        (lambda: gaussian_kde(X, precision="float16"), "precision"),
        (lambda: gaussian_kde(X)(Q.T), "each column is a point"),
        (lambda: gaussian_kde(X)([np.inf, 0]), "points contains infinity"),
        (lambda: gaussian_kde(X).integrate_box_1d(0, 1), "one dimension"),
        (lambda: gaussian_kde(X).integrate_box([0, np.nan], [1, 1]), "low_bounds contains NaN"),
        (lambda: gaussian_kde(X).integrate_gaussian([0, 0], [[1, 0], [1, 1]]), "symmetric"),
        (lambda: gaussian_kde(X).integrate_kde(gaussian_kde(W)), "other has 1"),
        (lambda: gaussian_kde(X).marginal([1, -1]), "twice"),
        (lambda: gaussian_kde(X).resample(seed="a"), "seed"),
    ],
)
def test_bad_input_is_refused_by_name(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize(
    "arguments", [([0.1] * 7,), ([X[0], 3 * X[0]],), (X, None, np.arange(200) == 3)]
)
def test_samples_in_a_subspace_raise_scipys_type_of_error(arguments):
    with pytest.raises(np.linalg.LinAlgError, match="subspace"):
        gaussian_kde(*arguments)


@pytest.mark.parametrize("fills", [1, 300])
@pytest.mark.parametrize("fill", [1e9, 1e20])
def test_fill_values_cost_the_other_samples_no_digits(fill, fills):
    x = np.r_[np.full(fills, fill), np.random.default_rng(0).normal(size=200)]
    queries, ours = np.array([-1, 0, 2, fill]), gaussian_kde(x)
    ours.covariance = [[0.09]]
    terms = scipy.stats.norm.logpdf(queries[:, None] - x, scale=0.3)
    assert_allclose(ours.logpdf(queries), scipy.special.logsumexp(terms, 1, 1 / len(x)), atol=1e-9)


def test_new_samples_need_new_weights():
    x, q, w = draw(2)
    ours = gaussian_kde(x, weights=w)
    ours.dataset = x[:, :50]
    with pytest.raises(ValueError, match="assign as many weights"):
        ours.set_bandwidth()
    ours.weights = w[:50]
    ours.set_bandwidth()
    assert_allclose(ours(q), scipy.stats.gaussian_kde(x[:, :50], weights=w[:50])(q), rtol=1e-9)
    assert not gaussian_kde(x).weights.flags.writeable
