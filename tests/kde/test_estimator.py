import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV

from flashkernels import FlashSDKDE, KernelDensity, kde
from flashkernels.kde import reference
from tests.kde.contract import mixture
from tests.kde.operations import Operations


@pytest.mark.parametrize("mode", ["sd_kde", "kde", "laplace"])
def test_modes_match_the_reference(device, mode):
    data, queries = mixture(120, 4), mixture(40, 4)
    estimator = FlashSDKDE(mode=mode, device=device).fit(data.numpy())
    h = estimator.bandwidth_
    assert h == pytest.approx(kde.select_bandwidth(data))
    expected = reference.log_density(
        reference.debias(data, h) if mode == "sd_kde" else data, queries, h
    )
    if mode == "laplace":
        size, sign = reference.laplace(data, queries, h)
        expected = size.where(sign > 0, -torch.inf)
    scores = estimator.score_samples(queries.numpy())
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores, expected, atol=1e-3)
    assert estimator.score(queries.numpy()) == pytest.approx(expected.mean().item(), abs=1e-3)


def test_float32_data_far_from_the_origin_is_debiased_without_loss(device):
    data, queries = mixture(120, 4) + 1e5, 2 * mixture(40, 4) + 1e5
    scores = FlashSDKDE(1.0, device=device).fit(data).score_samples(queries)
    np.testing.assert_allclose(
        scores, reference.log_density(reference.debias(data, 1.0), queries, 1.0), atol=1e-3
    )


@pytest.mark.parametrize("mode", ["sd_kde", "kde"])
def test_a_fit_owns_its_data_and_survives_pickling(mode):
    data, weights, queries = mixture(50, 2).numpy(), np.linspace(0, 1, 50), mixture(5, 2).numpy()
    estimator = FlashSDKDE([0.5, 1.0], mode).fit(data, sample_weight=weights)
    before = estimator.score_samples(queries)
    data[:], weights[:] = 0, 1
    restored = pickle.loads(pickle.dumps(estimator))
    np.testing.assert_array_equal(restored.score_samples(queries), before)
    np.testing.assert_array_equal(restored.bandwidth_, [0.5, 1.0])


@pytest.mark.parametrize("schedule", ["all_pairs", "tree"])
def test_a_second_score_makes_nothing_as_long_as_the_samples(force, schedule):
    force(schedule=schedule)
    data, weights = mixture(5000, 2).numpy(), np.random.default_rng(0).random(5000)
    model = KernelDensity(bandwidth=0.1, device="cpu").fit(data, sample_weight=weights)
    first = model.score_samples(data[:3])
    with Operations() as seen:
        assert np.array_equal(model.score_samples(data[:3]), first)
    assert 0 < seen.most_floats < len(data)


def test_what_a_fit_keeps_follows_every_change(device):
    data, queries = mixture(90, 2).numpy(), mixture(5, 2).numpy()
    model = KernelDensity(bandwidth=0.5, device=device).fit(data)
    size = len(pickle.dumps(model))
    model.score_samples(queries)
    assert len(pickle.dumps(model)) == size
    with pytest.raises(ValueError, match="read-only"):
        model.samples_[0] = 0
    model.samples_, model.bandwidth_ = data[:40], 2.0
    expected = reference.log_density(
        *map(torch.tensor, (data[:40], queries)), 2.0, kernel="exponential"
    )
    found = model.set_params(kernel="exponential").score_samples(queries)
    assert found == pytest.approx(expected.numpy(), abs=1e-3)


def test_assigned_samples_and_bandwidths_stand_alone():
    table = pd.DataFrame({"t": 17 * 10**17 + 37 * np.arange(60), "y": np.linspace(0, 1, 60)})
    model, h = KernelDensity(bandwidth=200.0).fit(table), torch.tensor(300.0)
    model.samples_, model.bandwidth_ = model.samples_[:20], h
    floats = pd.DataFrame(model.samples_, columns=table.columns)
    h *= 2
    expected = KernelDensity(bandwidth=300.0).fit(floats).score_samples(floats)
    np.testing.assert_allclose(model.score_samples(floats), expected)


def test_grid_search_over_a_data_frame():
    frame = pd.DataFrame(mixture(200, 2).numpy(), columns=["a", "b"])
    search = GridSearchCV(FlashSDKDE(), {"bandwidth": [0.01, 0.6, 10]}, cv=2).fit(frame)
    assert search.best_params_ == {"bandwidth": 0.6}


def test_bad_use():
    data = mixture(20, 2).numpy()
    with pytest.raises(NotFittedError):
        FlashSDKDE().score_samples(data)
    with pytest.raises(ValueError, match="mode must be one of 'sd_kde', 'kde', 'laplace'"):
        FlashSDKDE(mode="sd").fit(data)
    with pytest.raises(ValueError, match="X is empty"):
        FlashSDKDE().fit(data[:0])
    with pytest.raises(ValueError, match="X contains NaN"):
        FlashSDKDE().fit(data * np.nan)
    with pytest.raises(ValueError, match="sample_weight must not be negative"):
        FlashSDKDE().fit(data, sample_weight=-np.ones(20))
    with pytest.raises(ValueError, match="X has masked entries"):
        FlashSDKDE().fit(np.ma.masked_less(data, 0))
    fitted = FlashSDKDE().fit(data)
    with pytest.raises(ValueError, match="X has 1 features"):
        fitted.score_samples(data[:, :1])
    assert fitted.score_samples(data[:0]).shape == (0,)
